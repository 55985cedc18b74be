"""An order-preserving thread pool map with bounded memory use."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

_MAX_THREAD_COUNT = 8
_PREFETCHED_CHUNKS_PER_THREAD = 2
_PREFETCHED_LARGE_ITEMS = 1


class _PendingChunk[R](NamedTuple):
    """A submitted chunk whose results have not been yielded yet."""

    future: Future[list[R]]
    is_large: bool


def get_cpu_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


def _iter_chunks[T](
    items: Iterable[T], chunk_size: int, is_large: Callable[[T], bool]
) -> Iterator[tuple[tuple[T, ...], bool]]:
    """Yield consecutive chunks of `items`, each with whether it consists of a single large item."""
    for are_large, group in itertools.groupby(items, is_large):
        for chunk in itertools.batched(group, 1 if are_large else chunk_size):
            yield chunk, are_large


def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    chunk_size: int = 16,
    is_large: Callable[[T], bool] = lambda item: False,
) -> Iterator[R]:
    """Apply `function` to `items` in a thread pool and yield the results in order.

    Threads are sufficient because the decoders release the GIL. Items for which `is_large` is true are processed one
    at a time with a prefetch of one. They all run on one dedicated thread, because each thread's malloc arena retains
    the memory that it has freed. `Executor.map(buffersize=)` has a single limit for all items, so on mixed inputs it
    would either prefetch many large items or serialize the small ones.
    """

    def process_chunk(chunk: tuple[T, ...]) -> list[R]:
        """Apply `function` to each item of `chunk`."""
        return [function(item) for item in chunk]

    thread_count = min(get_cpu_count(), _MAX_THREAD_COUNT)
    max_pending_count = _PREFETCHED_CHUNKS_PER_THREAD * thread_count
    pending: deque[_PendingChunk[R]] = deque()
    with ThreadPoolExecutor(thread_count) as small_item_executor, ThreadPoolExecutor(1) as large_item_executor:
        for chunk, is_large_chunk in _iter_chunks(items, chunk_size, is_large):
            executor = large_item_executor if is_large_chunk else small_item_executor
            pending.append(_PendingChunk(executor.submit(process_chunk, chunk), is_large_chunk))
            while len(pending) > max_pending_count or sum(job.is_large for job in pending) > _PREFETCHED_LARGE_ITEMS:
                yield from pending.popleft().future.result()
        while pending:
            yield from pending.popleft().future.result()
