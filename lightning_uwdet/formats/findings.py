"""What is wrong with a dataset: flaws, which are mended and counted, and faults, which stop a run."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from lightning_uwdet.core.errors import UwdetError

_MAX_LISTED = 200


class Flaw(StrEnum):
    """Something harmless. The value says what it is and what is done about it."""

    BOX_OUTSIDE = "boxes slightly outside the image, clipped"
    EMPTY_BOX = "boxes of zero size, dropped"
    DUPLICATE_BOX = "duplicate boxes, dropped"
    LABEL_WITHOUT_IMAGE = "labels with no image, ignored"
    IMAGE_WITHOUT_LABEL = "images with no label file, taken to hold no objects"
    IMAGE_LISTED_TWICE = "images listed twice in a split, used once"
    IMAGE_IN_NO_SPLIT = "images in no split, ignored"
    LABELS_NOT_UPRIGHT = "images labelled before their EXIF rotation, boxes turned to match"


@dataclass(frozen=True)
class Finding:
    """One thing wrong in one file.

    Attributes:
        path: The file.
        place: Where in it, as in `line 3` or `annotation 17`; empty for the whole file.
        cause: A `Flaw`, or for a fault a sentence.
    """

    path: Path
    place: str
    cause: str

    @property
    def location(self) -> str:
        """The file and the place in it."""
        return f"{self.path}, {self.place}" if self.place else str(self.path)

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"


@dataclass
class Findings:
    """All that the reading of one dataset turned up."""

    flaws: list[Finding] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)

    def flaw(self, kind: Flaw, path: str | Path, place: str = "") -> None:
        """Record a flaw."""
        self.flaws.append(Finding(Path(path), place, kind))

    def fault(self, cause: str, path: str | Path, place: str = "") -> None:
        """Record a fault."""
        self.faults.append(Finding(Path(path), place, cause))

    def flaw_counts(self) -> Counter[Flaw]:
        """Count the flaws of each kind."""
        return Counter(Flaw(flaw.cause) for flaw in self.flaws)

    def error(self, advice: str) -> UwdetError:
        """Build the one error that lists the faults, and ends with `advice`."""
        count = len(self.faults)
        lines = [f"  {fault}" for fault in self.faults[:_MAX_LISTED]]
        if count > _MAX_LISTED:
            lines.append(f"  ... and {count - _MAX_LISTED} more; `uwdet audit` lists them all.")
        return UwdetError("\n".join([f"the dataset has {count} fault{'s' * (count > 1)}:", *lines, advice]))
