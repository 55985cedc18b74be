"""Connected components of rows that are linked by pairs or by equal keys."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def find_connected_components(row_count: int, *keys: pd.Series, pairs: np.ndarray | None = None) -> pd.Series:
    """Return each row's component index. The (P, 2) `pairs`, and equal values in any of `keys`, connect rows."""
    edge_arrays = [np.empty((0, 2), int) if pairs is None else pairs]
    edge_arrays.extend(_get_key_edges(key) for key in keys)
    sources, targets = np.concatenate(edge_arrays).T
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(row_count, row_count))
    _, components = connected_components(graph, directed=False)
    return pd.Series(components, dtype=np.int64)


def _get_key_edges(key: pd.Series) -> np.ndarray:
    """Return the (E, 2) edges from each row that has a `key` to the first row with the same value."""
    codes, _ = pd.factorize(key)
    row_indices = np.flatnonzero(codes >= 0)
    _, first_positions = np.unique(codes[row_indices], return_index=True)
    first_row_by_code = row_indices[first_positions]
    return np.column_stack([row_indices, first_row_by_code[codes[row_indices]]])
