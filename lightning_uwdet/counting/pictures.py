"""The review folder: one picture of each track, and what the analyst has made of them."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.boxes import clip_boxes
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import is_image
from lightning_uwdet.core.letterbox import resize, scaled_size
from lightning_uwdet.counting.names import file_names, folded

STAMP_LENGTH = 10

# Searched for, because a copy is named "... copy 2.jpg" or "... - Copy.jpg".
_IDENTITY = re.compile(rf"track(\d+)_([0-9a-f]{{{STAMP_LENGTH}}})")
_LITTER_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "@eaDir"}
_LONG_SIDE, _LEAST_CONTEXT, _OUTLINE = 256, 48, (255, 214, 10)


@dataclass(frozen=True)
class Verdicts:
    """What is left in the review folder.

    Attributes:
        class_names: The model's, and then those of new folders.
        kept: By a deployment's stamp, the class id of each track that still has its picture.
    """

    class_names: tuple[str, ...]
    kept: dict[str, dict[int, int]]


def picture_name(track: int, stamp: str) -> str:
    """Return the file name by which a track is known, wherever its picture is moved."""
    return f"track{track:05}_{stamp}.jpg"


def cut_out(image: Image, xyxy: Array) -> Image:
    """Return a box with its surroundings. It is outlined, because the picture may show other animals too."""
    margin = max(float((xyxy[2:] - xyxy[:2]).max()) * 0.3, _LEAST_CONTEXT / 2)
    around = clip_boxes(xyxy[None] + np.array([-1, -1, 1, 1]) * margin, 0, 0, image.shape[1], image.shape[0])
    left, top, right, bottom = around[0].round().astype(int).tolist()
    picture = resize(image[top:bottom, left:right], scaled_size(right - left, bottom - top, _LONG_SIDE)).copy()
    scale = _LONG_SIDE / max(right - left, bottom - top)
    corners = ((xyxy.reshape(2, 2) - (left, top)) * scale).round().astype(int).tolist()
    cv2.rectangle(picture, corners[0], corners[1], _OUTLINE)
    return picture


def read_verdicts(
    review: Path, class_names: Sequence[str], tracks: Mapping[str, int], deployment_folders: Collection[str]
) -> Verdicts:
    """Read each picture's class from the folder that it is in.

    Args:
        review: The folder.
        class_names: The model's.
        tracks: How many there are, by their deployment's stamp.
        deployment_folders: The folders in `review` that are not classes.
    """
    names = list(class_names)
    class_of = {folded(folder): class_id for class_id, folder in enumerate(file_names(names))}
    not_classes = set(map(folded, deployment_folders))
    kept: dict[str, dict[int, int]] = {stamp: {} for stamp in tracks}
    for folder, file in _pictures(review):
        identity = _IDENTITY.search(file)
        if identity is None or not 1 <= int(identity[1]) <= tracks.get(identity[2], 0):
            raise UwdetError(
                f"{review.joinpath(*folder, file)} is not a picture of this count's tracks. If it was renamed, give it "
                "back its name, which tracks.csv has; otherwise take it out."
            )
        if not (len(folder) == 2 or (len(folder) == 1 and folded(folder[0]) not in not_classes)):
            raise UwdetError(
                f"{review.joinpath(*folder, file)} is not in a class's folder. Move it to "
                f"{review / 'DEPLOYMENT' / 'CLASS'}, or delete it."
            )
        class_id = class_of.setdefault(folded(folder[-1]), len(names))
        if class_id == len(names):
            names.append(unicodedata.normalize("NFC", folder[-1]))
        earlier = kept[identity[2]].setdefault(int(identity[1]), class_id)
        if earlier != class_id:
            raise UwdetError(
                f"{review.joinpath(*folder, file)} is in two classes, {names[earlier]!r} and {names[class_id]!r}. A "
                "track has one class: delete one of the copies."
            )
    return Verdicts(tuple(names), kept)


def _pictures(review: Path) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each picture's folders and name. A folder that cannot be listed must not pass for an emptied one."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(review, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _LITTER_FOLDERS)
        parts = Path(parent).relative_to(review).parts
        for name in sorted(files):
            is_offloaded = name.endswith(".icloud")  # macOS's stand-in for a file that is now only in the cloud
            is_shown = not name.startswith(".") and not name.lower().endswith(".lnk")
            if (is_offloaded or is_shown) and (_IDENTITY.search(name) or is_image(Path(name))):
                yield parts, name
