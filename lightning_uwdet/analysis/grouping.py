"""Groups of related images, which must stay in one split."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_uwdet.analysis.leaks import telling_digests
from lightning_uwdet.analysis.provenance import ImageNames
from lightning_uwdet.analysis.similarity import METHOD, copies, signatures
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.formats.array_cache import load_arrays, store_arrays
from lightning_uwdet.formats.image_scan import scan_images


@dataclass(frozen=True, eq=False)
class Groups:
    """For each image, the index of the first image of its group.

    Attributes:
        pictures: `(N,)` groups that chains of copies connect.
        related: `(N,)` wider groups, which also join images of one source photo or one clip.
    """

    pictures: Array
    related: Array


def group_images(images: Sequence[LabelledImage]) -> Groups:
    """Group images by content and by name."""
    paths = [image.path for image in images]
    scan = scan_images(paths)
    digests = telling_digests(images, scan)
    key = scan.digests.tobytes() + repr((list(digests), [path.parts[-3:] for path in paths])).encode()
    if stored := load_arrays(f"groups-{METHOD}", key):
        return Groups(**stored)

    described = signatures(scan.thumbnails)
    pictures = np.arange(len(images))
    for index, earlier, _ in copies(described):
        _join(pictures, np.append(earlier, index))
    _join_equal(pictures, map(digests.get, range(len(images))))
    related, names = pictures.copy(), ImageNames(paths)
    _join_equal(related, names.sources())
    _join_equal(related, names.clips(described))
    store_arrays(f"groups-{METHOD}", key, {"pictures": pictures, "related": related})
    return Groups(pictures, related)


def _join_equal(groups: Array, keys: Iterable[Hashable | None]) -> None:
    members: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        if key is not None:
            members.setdefault(key, []).append(index)
    for indices in members.values():
        if len(indices) > 1:
            _join(groups, np.array(indices))


def _join(groups: Array, members: Array) -> None:
    joined = groups[members]
    first = joined.min()
    for other in np.unique(joined[joined != first]):
        groups[groups == other] = first
