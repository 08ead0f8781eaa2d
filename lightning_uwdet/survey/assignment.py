"""The best pairing of rows with columns.

SciPy has this, and the tests compare with it, but importing it takes 40 MB that a small computer needs for the model.
"""

import numpy as np

from lightning_uwdet.core.arrays import Array


def best_pairs(gains: Array) -> list[tuple[int, int]]:
    """Return the rows and columns, each used once at most, whose `gains` have the highest sum. A gain of 0 is no pair.

    >>> best_pairs(np.array([[0.9, 0.8], [0.7, 0.0], [0.0, 0.0]]))
    [(0, 1), (1, 0)]
    """
    rows, columns = np.flatnonzero(gains.any(axis=1)), np.flatnonzero(gains.any(axis=0))
    if not len(rows):
        return []
    if len(rows) > len(columns):
        return sorted((row, column) for column, row in best_pairs(gains.T))
    column_of = columns[_cheapest_columns(-gains[rows][:, columns])]
    return [pair for pair in zip(rows.tolist(), column_of.tolist(), strict=True) if gains[pair] > 0]


def _cheapest_columns(costs: Array) -> Array:
    """Give every row a column by the Hungarian method, in its form with shortest augmenting paths."""
    rows, columns = costs.shape
    row_prices, column_prices = costs.min(axis=1).astype(float), np.zeros(columns)
    column_of, row_of = np.full(rows, -1), np.full(columns, -1)
    # Most rows are alone in wanting their favourite, and need no search.
    for row, favourite in enumerate(costs.argmin(axis=1).tolist()):
        if row_of[favourite] < 0:
            column_of[row], row_of[favourite] = favourite, row
    for start in np.flatnonzero(column_of < 0).tolist():
        distances, reached_from, settled = np.full(columns, np.inf), np.empty(columns, int), np.zeros(columns, bool)
        row, length = start, 0.0
        while row >= 0:  # Dijkstra's search, through taken columns and their rows, for the nearest free column
            through = length + costs[row] - row_prices[row] - column_prices
            shorter = (through < distances) & ~settled
            distances[shorter], reached_from[shorter] = through[shorter], row
            column = int(np.where(settled, np.inf, distances).argmin())
            settled[column], length, row = True, distances[column], row_of[column]
        passed = settled & (row_of >= 0)
        row_prices[start] += length
        row_prices[row_of[passed]] += length - distances[passed]
        column_prices[passed] -= length - distances[passed]
        while column >= 0:
            row = row_of[column] = reached_from[column]
            column_of[row], column = column, column_of[row]
    return column_of
