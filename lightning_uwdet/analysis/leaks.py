"""Finding the held-out images that a model has already seen in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from lightning_uwdet.analysis.provenance import ImageNames
from lightning_uwdet.analysis.similarity import METHOD, change_between, copies, signatures
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.formats.array_cache import load_arrays, store_arrays
from lightning_uwdet.formats.image_scan import ImageScan, scan_images


class MatchKind(StrEnum):
    """The evidence that two images are related, strongest first."""

    IDENTICAL = "identical bytes"
    PICTURE = "same picture"
    SOURCE = "same source name"
    CLIP = "same clip"

    @property
    def by_content(self) -> bool:
        """Whether the files' content shows it, and not their names."""
        return self in (MatchKind.IDENTICAL, MatchKind.PICTURE)


@dataclass(frozen=True)
class Match:
    """A held-out image and its closest relative among the images seen.

    Attributes:
        held_out: The one.
        seen: The other.
        kind: The evidence.
        similarity: For a match by content, the correlation of the pictures' detail, up to 1.
        change: How the picture was flipped or turned, if it was.
    """

    held_out: LabelledImage
    seen: LabelledImage
    kind: MatchKind
    similarity: float | None = None
    change: str = ""


def leaked_images(train: Split, held_out: Split) -> Array:
    """Return, for each image of `held_out`, whether `train` holds the same picture in any orientation or size."""
    leaked = np.zeros(len(held_out), bool)
    leaked[list(_matches_by_content(train.images, held_out.images))] = True
    return leaked


def find_matches(seen: Sequence[LabelledImage], held_out: Sequence[LabelledImage]) -> list[Match]:
    """Return the strongest match of each held-out image that has one, by content or else by name."""
    matches = _matches_by_content(seen, held_out)
    paths = [image.path for image in (*seen, *held_out)]
    names = ImageNames(paths)
    clips = names.clips(signatures(scan_images(paths).thumbnails))
    for kind, keys in ((MatchKind.SOURCE, names.sources()), (MatchKind.CLIP, clips)):
        for index, relative in _neighbours_seen(keys, names.time_order(), len(seen)):
            matches.setdefault(index, Match(held_out[index], seen[relative], kind))
    return [matches[index] for index in sorted(matches)]


def telling_digests(images: Sequence[LabelledImage], scan: ImageScan) -> dict[int, bytes]:
    """Return the images' digests by index, except for blank images without objects, which are alike by chance."""
    blank = (np.ptp(scan.thumbnails, axis=(1, 2)) <= 2).tolist()
    return {
        index: digest
        for index, digest in enumerate(scan.digests.tolist())
        if index not in scan.faults and (len(images[index].labels) or not blank[index])
    }


def _matches_by_content(seen: Sequence[LabelledImage], held_out: Sequence[LabelledImage]) -> dict[int, Match]:
    references, queries = (scan_images([image.path for image in images]) for images in (seen, held_out))
    key = len(seen).to_bytes(8) + references.digests.tobytes() + queries.digests.tobytes()
    if not (stored := load_arrays(f"copies-{METHOD}", key)):
        stored = {"closest": _closest_pictures(signatures(references.thumbnails), signatures(queries.thumbnails))}
        store_arrays(f"copies-{METHOD}", key, stored)
    matches = {
        index: Match(held_out[index], seen[source], MatchKind.PICTURE, similarity, change)
        for index, source, similarity, change in stored["closest"].tolist()
    }
    by_digest = {digest: index for index, digest in telling_digests(seen, references).items()}
    for index, digest in telling_digests(held_out, queries).items():
        if digest in by_digest:
            matches[index] = Match(held_out[index], seen[by_digest[digest]], MatchKind.IDENTICAL, 1.0)
    return matches


def _closest_pictures(references: Array, queries: Array) -> Array:
    """Return a record for each query that has a copy: its index, the copy's, their similarity and the change."""
    records = []
    for index, sources, similarities in copies(queries, references):
        source = sources[similarities.argmax()]
        records.append((index, source, min(similarities.max(), 1), change_between(queries[index], references[source])))
    return np.array(records, "i8,i8,f8,U24")


def _neighbours_seen(keys: Sequence[str | None], order: list[int], seen_count: int) -> Iterator[tuple[int, int]]:
    """Pair held-out images with the seen ones of their key nearest in `order`. In `keys`, the seen come first."""
    for direction in (order, order[::-1]):
        latest: dict[str, int] = {}
        for index in direction:
            if (key := keys[index]) is None:
                continue
            if index < seen_count:
                latest[key] = index
            elif key in latest:
                yield index - seen_count, latest[key]
