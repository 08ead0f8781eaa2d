"""What an exported model says about itself: its card, and the shape that it takes."""

import json
from collections.abc import Mapping, Sequence

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError

INPUT = "images"
OUTPUTS = ("boxes", "scores")

_CARD_KEY, _NMS_KEY = "model_card", "needs_nms"


def to_metadata(card: ModelCard, *, needs_nms: bool) -> dict[str, str]:
    """Return the entries that an export carries. The card's `format_version` covers the whole file."""
    return {_CARD_KEY: json.dumps(card.to_dict()), _NMS_KEY: json.dumps(needs_nms)}


def from_metadata(entries: Mapping[str, str]) -> tuple[ModelCard, bool]:
    """Return an export's card, and whether its boxes need suppression."""
    if _CARD_KEY not in entries:
        raise UwdetError("it has no model card, so `export` did not write it. Export its .ckpt or Ultralytics .pt.")
    try:
        return ModelCard.from_dict(json.loads(entries[_CARD_KEY])), bool(json.loads(entries[_NMS_KEY]))
    except (ValueError, KeyError, AttributeError) as error:
        raise UwdetError(f"its card is damaged ({error!r}).") from error


def fixed_canvas(input_shape: Sequence[object]) -> tuple[int, int] | None:
    """Return the `(width, height)` of a `(B, H, W, 3)` input, or None if those are not numbers."""
    _, height, width, _ = input_shape
    return (width, height) if isinstance(width, int) and isinstance(height, int) else None
