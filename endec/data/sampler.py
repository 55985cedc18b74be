"""The batch sampler, whose order depends only on the seed and the epoch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch.utils.data import DistributedSampler

BatchIndex = tuple[np.ndarray, tuple[int, ...]]  # A batch's row indices in the image cache, and its augmentation seed.


@dataclass
class BatchSampler(DistributedSampler[BatchIndex]):
    """A sampler of the batches in one rank's shard of `indices`.

    It subclasses `DistributedSampler` so that Lightning does not shard the indices a second time.

    Attributes:
        indices: The row indices to sample from.
        batch_size: The maximum number of samples per batch.
        rank: The rank of this process.
        num_replicas: The number of processes.
        seed: The seed of the order and of the augmentation.
        next_epoch: A function that returns the number of the epoch to start. With it, the indices are shuffled.
            Without it, each index is yielded exactly once, in order.
        weights: The expected draw count of each index per epoch, which is rounded up or down at random.
    """

    indices: np.ndarray
    batch_size: int
    rank: int = 0
    num_replicas: int = 1
    seed: int = 0
    next_epoch: Callable[[], int] | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        """Return the number of batches per epoch on this rank."""
        return math.ceil(len(self._get_shard(epoch=0)) / self.batch_size)

    def __iter__(self) -> Iterator[BatchIndex]:
        """Yield the row indices and the augmentation seed of each batch of the next epoch."""
        epoch = self.next_epoch() if self.next_epoch else 0
        shard = self._get_shard(epoch)
        for start in range(0, len(shard), self.batch_size):
            yield shard[start : start + self.batch_size], (self.seed, epoch, self.rank, start)

    def _get_shard(self, epoch: int) -> np.ndarray:
        """Return this rank's row indices for `epoch`."""
        if self.next_epoch is None:
            return self.indices[self.rank :: self.num_replicas]
        rng = np.random.default_rng([self.seed, epoch])
        order = rng.permutation(len(self.indices))
        if self.weights is not None:
            # Systematic sampling: evenly spaced points on the cumulative weights of the shuffled indices.
            points = np.arange(round(self.weights.sum())) + rng.random()
            cumulative_weights = self.weights[order].cumsum()
            order = rng.permutation(order[np.searchsorted(cumulative_weights[:-1], points)])
        # All ranks must take the same number of steps, so a few training samples may repeat.
        padded_length = math.ceil(len(order) / self.num_replicas) * self.num_replicas
        return np.resize(self.indices[order], padded_length)[self.rank :: self.num_replicas]
