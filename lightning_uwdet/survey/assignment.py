"""The best pairing of rows with columns."""

import lap  # SciPy has this too, but importing it takes 40 MB that a small computer needs for the model
import numpy as np

from lightning_uwdet.core.arrays import Array


def best_pairs(gains: Array) -> list[tuple[int, int]]:
    """Return the rows and columns, each used once at most, whose `gains` have the highest sum. A gain of 0 is no pair.

    >>> best_pairs(np.array([[0.9, 0.8], [0.7, 0.0], [0.0, 0.0]]))
    [(0, 1), (1, 0)]
    """
    if not gains.any():
        return []
    _, column_of, _ = lap.lapjv(np.negative(gains, dtype=float), extend_cost=True)
    return [(row, column) for row, column in enumerate(column_of.tolist()) if column >= 0 and gains[row, column] > 0]
