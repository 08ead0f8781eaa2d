"""The one type for labels and predictions."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from lightning_uwdet.core.arrays import Array

_DTYPES = {"xyxy": np.float32, "class_ids": np.int64, "scores": np.float32, "track_ids": np.int64}


@dataclass(frozen=True, eq=False)
class Detections:
    """The boxes of one image. Filtering is indexing.

    >>> found = Detections(np.array([[0, 0, 4, 4], [2, 2, 9, 9]]), np.array([0, 1]), np.array([0.9, 0.2]))
    >>> found[found.scores >= 0.33].class_ids
    array([0])

    Attributes:
        xyxy: `(N, 4)` left, top, right and bottom, in the original image's pixels.
        class_ids: `(N,)`, counted from 0.
        scores: `(N,)` confidences; labels have none.
        track_ids: `(N,)` identities over the frames of a video.
    """

    xyxy: Array
    class_ids: Array
    scores: Array | None = None
    track_ids: Array | None = None

    def __post_init__(self) -> None:
        for name, values in self._columns().items():
            column = np.asarray(values, dtype=_DTYPES[name])
            if name == "xyxy" and not column.size:
                column = column.reshape(0, 4)
            expected = (len(self.class_ids), 4) if name == "xyxy" else (len(self.class_ids),)
            if column.shape != expected:
                raise ValueError(f"{name} has shape {column.shape}, but {expected} is needed.")
            object.__setattr__(self, name, column)

    @classmethod
    def empty(cls, *, scored: bool = False) -> Self:
        """Return no boxes: as labels, or as predictions if `scored`."""
        return cls(np.empty((0, 4)), np.empty(0), np.empty(0) if scored else None)

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return type(self)(**{name: column[rows] for name, column in self._columns().items()})

    def _columns(self) -> dict[str, Array]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}
