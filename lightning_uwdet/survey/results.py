"""What a count found, as plain records for tables and pages."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from lightning_uwdet.survey.tallies import ClassCount
from lightning_uwdet.video.times import Gap

Status = Literal["complete", "partial", "failed"]
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class ClassResult:
    """One class in one deployment. A figure is None where missing video leaves it unknown.

    Attributes:
        name: The class.
        count: MaxN, MeanCount and first arrival. Times are seconds into the video.
        tracks: How many confirmed tracks it has. That is not the number of animals.
        crossings: By `LINE_DIRECTION`.
        max_n_tracks: The tracks that make up MaxN.
        evidence: The picture of MaxN's frame, relative to the deployment's folder.
    """

    name: str
    count: ClassCount
    tracks: int | None
    crossings: dict[str, int | None]
    max_n_tracks: tuple[int, ...] = ()
    evidence: str | None = None


@dataclass(frozen=True)
class DeploymentResult:
    """One deployment's counts.

    Attributes:
        name: The deployment.
        folder: Where its files are, relative to the results.
        status: `failed` if nothing was analysed, and `partial` if video is missing, so that counts are lower bounds.
        start: When counting began, in seconds into the video.
        frames: How many were analysed.
        analysed_seconds: The video that those frames stand for.
        missing_seconds: None if it cannot be known.
        gaps: What is missing, and why.
        classes: By class id.
        taxon_max_n: MaxN for each taxon, with all its classes taken together.
        deleted: How many tracks a review deleted.
        moved: How many it gave another class.
        evidence_problem: Why evidence frames could not be made, if so.
    """

    name: str
    folder: str
    status: Status
    start: float
    frames: int
    analysed_seconds: float
    missing_seconds: float | None
    gaps: tuple[Gap, ...]
    classes: tuple[ClassResult, ...]
    taxon_max_n: tuple[int | None, ...] = ()
    deleted: int = 0
    moved: int = 0
    evidence_problem: str | None = None

    @property
    def problem(self) -> str | None:
        """The first gaps, in words."""
        more = [f"and {len(self.gaps) - 3} more"] if len(self.gaps) > 3 else []
        return "; ".join([*map(str, self.gaps[:3]), *more]) or None


def if_known(value: Number | None, status: Status) -> Number | None:
    """Return a count, unless it is a zero from video that is not all there, which shows no absence."""
    return value if value or status == "complete" else None
