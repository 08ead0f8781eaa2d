"""The one object through which predictions are made, whatever runs the network."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.letterbox import Letterbox
from lightning_uwdet.core.parallel import ordered_map
from lightning_uwdet.core.pictures import ImageFile, Picture, Pixels
from lightning_uwdet.runtime.backend import Backend
from lightning_uwdet.runtime.selection import select_detections

AnyPicture = TypeVar("AnyPicture", bound=Picture)
Source = str | Path | Image | Picture


class Detector:
    """Finds objects in images.

    Args:
        backend: Runs the network.
        card: Gives the classes, the input size and the thresholds.
        multi_label: Report every class of a box that passes the threshold, as mAP is scored, not only its best.
    """

    def __init__(self, backend: Backend, card: ModelCard, *, multi_label: bool = False) -> None:
        self.backend = backend
        self.card = card
        self.multi_label = multi_label
        self._fast_backend: Backend | None = None

    @property
    def class_names(self) -> list[str]:
        """The name of each class id."""
        return list(self.card.class_names)

    @property
    def lanes(self) -> int:
        """How many calls at once keep the machine busy."""
        return self.backend.lanes

    def __call__(self, image: Source) -> Detections:
        """Detect in an image file or an RGB `uint8 (H, W, 3)` array. Boxes are in its pixels, best first."""
        return self.detect_batch([image])[0]

    def detect_batch(self, images: Sequence[Source]) -> list[Detections]:
        """Detect in several images; those of one shape share a pass through the network."""
        return self._detect([self.prepare(image) for image in images])

    def stream(
        self, pictures: Iterable[AnyPicture], *, on_error: Callable[[AnyPicture, Exception], None] | None = None
    ) -> Iterator[tuple[AnyPicture, Detections]]:
        """Yield each picture with its detections, in order, on every core. Only a few are in memory at a time.

        Args:
            pictures: Iterated in the caller's thread, and decoded in others.
            on_error: Told of each picture that cannot be read, which is then skipped. Without it the error is raised.
        """
        remaining = iter(pictures)
        first_two = list(islice(remaining, 2))
        fast = self.for_throughput() if len(first_two) > 1 else self  # a lone picture gets all the cores
        remaining = chain(first_two, remaining)
        batches = iter(lambda: list(islice(remaining, fast.backend.batch_size)), [])
        for outcomes in ordered_map(fast._attempt, batches, fast.lanes):
            for picture, outcome in outcomes:
                if isinstance(outcome, Detections):
                    yield picture, outcome
                elif on_error is None:
                    raise outcome
                else:
                    on_error(picture, outcome)

    def for_throughput(self) -> "Detector":
        """Return a detector for `lanes` threads to call at once, each call on its share of the cores."""
        self._fast_backend = self._fast_backend or self.backend.for_throughput()
        return Detector(self._fast_backend, self.card, multi_label=self.multi_label)

    def open(self, path: Path) -> ImageFile:
        """Return an image file as a picture that is decoded no larger than this detector needs."""
        return ImageFile(path, self.card.image_size)

    def prepare(self, image: Source) -> tuple[Letterbox, Image]:
        """Return where an image lies on the network's canvas, and that canvas."""
        picture = self._as_picture(image)
        letterbox = Letterbox.fit(*picture.size, self.card.image_size, self.backend.canvas)
        return letterbox, letterbox.apply(picture.pixels(letterbox.scaled))

    def _as_picture(self, image: Source) -> Picture:
        if isinstance(image, str | Path):
            return self.open(existing_path(image, "image"))
        return image if hasattr(image, "pixels") else Pixels(image)  # type: ignore[return-value]

    def _attempt(self, pictures: list[AnyPicture]) -> list[tuple[AnyPicture, Detections | Exception]]:
        prepared, outcomes = {}, dict[int, Detections | Exception]()
        for index, picture in enumerate(pictures):
            try:
                prepared[index] = self.prepare(picture)
            except (UwdetError, OSError) as error:
                outcomes[index] = error
        outcomes.update(zip(prepared, self._detect(list(prepared.values())), strict=True))
        return [(picture, outcomes[index]) for index, picture in enumerate(pictures)]

    def _detect(self, prepared: Sequence[tuple[Letterbox, Image]]) -> list[Detections]:
        found: dict[int, Detections] = {}
        batches = defaultdict(list)
        for index, (_, canvas) in enumerate(prepared):
            batches[index if self.backend.canvas else canvas.shape].append(index)
        for members in batches.values():
            boxes, scores = self.backend(np.stack([prepared[index][1] for index in members]))
            for row, index in enumerate(members):
                found[index] = select_detections(
                    boxes[row],
                    scores[row],
                    prepared[index][0],
                    self.card,
                    nms=self.backend.needs_nms,
                    multi_label=self.multi_label,
                )
        return [found[index] for index in range(len(prepared))]
