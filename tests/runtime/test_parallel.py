import os

import pytest

from endec.runtime.parallel import map_in_threads


@pytest.mark.parametrize("cpu_count", [2, 16])
def test_map_in_threads_prefetches_one_large_item(monkeypatch, cpu_count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: cpu_count)
    consumed_items = []

    def generate_items():
        for item in range(64):
            consumed_items.append(item)
            yield item

    for index, result in enumerate(map_in_threads(str, generate_items(), is_large=lambda item: True)):
        assert result == str(index)
        assert len(consumed_items) <= index + 2


def test_map_in_threads_preserves_order_of_mixed_items():
    results = map_in_threads(str, range(100), chunk_size=3, is_large=lambda item: item % 7 == 0)
    assert list(results) == [str(item) for item in range(100)]
