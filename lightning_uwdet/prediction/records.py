"""What `predict` returns."""

from dataclasses import dataclass, field
from pathlib import Path

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.video.times import Gap, missing_seconds


@dataclass
class VideoResult:
    """The totals for a video or stream. Its boxes are only in the files, so that memory does not grow.

    Attributes:
        files: The chapters' names, or the stream's URL without its password.
        rate: The frames a second in which frames are numbered.
        frames: How many were analysed.
        detections: The number of boxes in all of them.
        analysed_seconds: The video that those frames stand for.
        gaps: What was not analysed.
    """

    files: list[str]
    rate: float
    frames: int = 0
    detections: int = 0
    analysed_seconds: float = 0.0
    gaps: list[Gap] = field(default_factory=list)

    @property
    def missing_seconds(self) -> float | None:
        """The gaps' total length, or None if that of any is unknown."""
        return missing_seconds(self.gaps)


@dataclass(frozen=True)
class Prediction:
    """What `predict` did.

    Attributes:
        output: The folder of results.
        found: Each image's detections, by its path below the source.
        failed: Why each other image could not be read, and what is wrong with each video that is not whole.
        videos: Each video's totals, by its name.
    """

    output: Path
    found: dict[str, Detections]
    failed: dict[str, str]
    videos: dict[str, VideoResult] = field(default_factory=dict)
