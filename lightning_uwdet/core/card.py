"""The description that travels inside every model file."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.letterbox import PAD_VALUE, STRIDE

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    """All that is needed to rebuild and run a model, in plain JSON values.

    Attributes:
        arch: The architecture's name.
        class_names: Indexed by class id.
        image_size: The long side, in pixels, to which images are resized.
        blocks: The block in each filled slot.
        backbone: The timm backbone that replaces the architecture's own, if any.
        class_towers: `separable` or `dense`, where that differs from the architecture's own.
        category_ids: The training dataset's own id for each class.
        preprocessing: How an image becomes the network's input.
        score_threshold: Detections below it are dropped.
        iou_threshold: Overlap above which non-maximum suppression drops the weaker box.
        max_detections: The most boxes for one image.
        count_threshold: The score at which counts are unbiased; set by `calibrate`.
        provenance: Where the model came from. It holds no local paths.
        format_version: The version of this layout, and of the file around it.
    """

    arch: str
    class_names: tuple[str, ...]
    image_size: int
    blocks: dict[str, str] = field(default_factory=dict)
    backbone: str | None = None
    class_towers: str | None = None
    category_ids: tuple[int, ...] | None = None
    preprocessing: dict[str, Any] = field(
        default_factory=lambda: {"channels": "RGB", "divisor": 255, "pad_value": PAD_VALUE, "stride": STRIDE}
    )
    score_threshold: float = 0.25
    iou_threshold: float = 0.7
    max_detections: int = 300
    count_threshold: float | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    def to_dict(self) -> dict[str, Any]:
        """Return the card as JSON values."""
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Rebuild a card from `to_dict`'s result."""
        if stored.get("format_version") != FORMAT_VERSION:
            raise UwdetError(
                f"the model has format version {stored.get('format_version')}, and this release reads version "
                f"{FORMAT_VERSION}. Upgrade lightning-uwdet."
            )
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        try:
            return cls(**values)
        except TypeError as error:
            raise UwdetError(f"the model's card is damaged: {error}.") from error
