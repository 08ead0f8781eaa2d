"""The settings of training-time augmentation."""

from dataclasses import dataclass, field
from typing import Literal

from lightning_uwdet.core.errors import check_range


@dataclass
class Augmentation:
    """How training pictures are made from the dataset's images.

    Args:
        window: Train on square windows of this many pixels, cut from the scaled images around their objects. `auto`
            sizes them to the dataset's objects. Null trains on whole images, with YOLO's mosaic geometry, as does
            `auto` where objects are large.
        focus: The chance that a window is placed over an object rather than anywhere.
        mosaic: The chance that a picture is made of four images.
        scale: Images are scaled by a factor within 1 plus or minus this.
        translate: Without a window, the picture shifts by up to this share of its size.
        flip_horizontal: The chance of mirroring.
        flip_vertical: The chance of turning upside down.
        hue: The most that the hue turns, as a share of the full circle.
        saturation: Saturation is multiplied by a factor within 1 plus or minus this.
        value: Brightness likewise.
        water: The chance of simulated water: attenuation per colour, backscatter and low contrast.
        mixup: The chance of blending with a second picture.
        cutmix: The chance of pasting a region of a second picture where no object is.
        copy_paste: The chance of pasting a second picture's objects, box by box, where no object is.
        close_mosaic: The closing share of the run that has no mosaic, MixUp, CutMix or copy-paste.
        albumentations: Further transforms by name, with literal keywords, as in `Blur(p=0.01)`.
    """

    window: int | Literal["auto"] | None = "auto"
    focus: float = 0.7
    mosaic: float = 1.0
    scale: float = 0.35
    translate: float = 0.1
    flip_horizontal: float = 0.5
    flip_vertical: float = 0.0
    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4
    water: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    copy_paste: float = 0.0
    close_mosaic: float = 0.1
    albumentations: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("window", "albumentations"):
                check_range(f"augmentation.{name}", value, 0, 0.95 if name == "scale" else 1)
