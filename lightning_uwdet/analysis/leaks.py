"""Finding, from content alone, the held-out images that a model has already seen in training."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from lightning_uwdet.analysis.similarity import METHOD, change_between, copies, signatures
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.formats.array_cache import load_arrays, store_arrays
from lightning_uwdet.formats.image_scan import ImageScan, scan_images


@dataclass(frozen=True, eq=False)
class Copies:
    """The closest copy of each of some images among others. Every attribute has shape `(N,)`.

    Attributes:
        source: Its index, or -1 where there is none.
        similarity: The correlation of the two pictures' detail, up to 1.
        change: `identical bytes`, or else how the picture was flipped or turned, if it was.
    """

    source: Array
    similarity: Array
    change: Array


def leaked_images(train: Split, held_out: Split) -> Array:
    """Return, for each image of `held_out`, whether `train` holds the same picture in any orientation or size."""
    return find_copies(train.images, held_out.images).source >= 0


def find_copies(seen: Sequence[LabelledImage], held_out: Sequence[LabelledImage]) -> Copies:
    """Find the closest copy of each held-out image among those seen."""
    references, queries = (scan_images([image.path for image in images]) for images in (seen, held_out))
    key = len(seen).to_bytes(8) + references.digests.tobytes() + queries.digests.tobytes()
    if stored := load_arrays(f"copies-{METHOD}", key):
        found = Copies(**stored)
    else:
        found = _closest_pictures(signatures(references.thumbnails), signatures(queries.thumbnails))
        store_arrays(f"copies-{METHOD}", key, asdict(found))
    by_digest = {digest: index for index, digest in telling_digests(seen, references).items()}
    for index, digest in telling_digests(held_out, queries).items():
        if digest in by_digest:
            found.source[index], found.similarity[index], found.change[index] = by_digest[digest], 1, "identical bytes"
    return found


def telling_digests(images: Sequence[LabelledImage], scan: ImageScan) -> dict[int, bytes]:
    """Return the images' digests by index, except for blank images without objects, which are alike by chance."""
    blank = (np.ptp(scan.thumbnails, axis=(1, 2)) <= 2).tolist()
    return {
        index: digest
        for index, digest in enumerate(scan.digests.tolist())
        if index not in scan.faults and (len(images[index].labels) or not blank[index])
    }


def _closest_pictures(references: Array, queries: Array) -> Copies:
    found = Copies(np.full(len(queries), -1), np.zeros(len(queries)), np.zeros(len(queries), "U24"))
    for index, sources, similarities in copies(queries, references):
        found.source[index] = source = sources[similarities.argmax()]
        found.similarity[index] = min(similarities.max(), 1)
        found.change[index] = change_between(queries[index], references[source])
    return found
