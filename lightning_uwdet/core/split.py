"""Labelled images, as every label reader returns them."""

from dataclasses import dataclass, field
from pathlib import Path

from lightning_uwdet.core.detections import Detections

NO_IGNORED_REGIONS = Detections.empty()


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image file and what is in it.

    Attributes:
        path: The image file.
        width: In pixels, after EXIF rotation.
        height: In pixels, after EXIF rotation.
        labels: The objects.
        image_id: The id that COCO results use for this image: the dataset's own where it has one.
        ignored: Regions (COCO's `iscrowd`, VOC's `difficult`) in which a detection is neither right nor wrong.
    """

    path: Path
    width: int
    height: int
    labels: Detections
    image_id: int
    ignored: Detections = field(default=NO_IGNORED_REGIONS)


@dataclass(frozen=True, eq=False)
class Split:
    """The images of `train`, `val` or `test`.

    Attributes:
        images: In a fixed order.
        class_names: Indexed by class id.
        category_ids: The dataset's own id for each class, as COCO results need it.
    """

    images: tuple[LabelledImage, ...]
    class_names: tuple[str, ...]
    category_ids: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.images)
