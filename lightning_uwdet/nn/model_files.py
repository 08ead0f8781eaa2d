"""Model files: this package's `.ckpt`, and Ultralytics' `.pt`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.nn.archives import read_archive, save_archive
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.ultralytics_files import convert_checkpoint, is_ultralytics

CARD_KEY = "model_card"
WEIGHTS_PREFIX = "network."

_NO_CARD = (
    "it does not say what its architecture and classes are. Name a .ckpt that `fit` wrote, or an Ultralytics .pt."
)


@dataclass(frozen=True)
class StoredModel:
    """What a model file holds.

    Attributes:
        card: Describes the network.
        weights: On the CPU, in float32, named as in `Network.state_dict()`.
    """

    card: ModelCard
    weights: dict[str, Tensor]

    def network(self) -> Network:
        """Build the network in evaluation mode. Nothing that the file names is imported."""
        card = self.card
        with torch.random.fork_rng(devices=[]):
            network = build_network(
                card.arch,
                len(card.class_names),
                card.blocks,
                backbone=card.backbone,
                class_towers=card.class_towers,
                allow_import=False,
            )
        try:
            network.load_state_dict(self.weights)
        except RuntimeError as error:
            first_misfit = str(error).splitlines()[1].strip()[:200]
            raise UwdetError(
                f"the model's weights do not fit the {card.arch} that its card describes. Has the code of one of its "
                f"blocks changed since it was trained? {first_misfit}"
            ) from error
        return network.eval()


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Return the whole of a checkpoint that `fit` wrote."""
    checkpoint = read_archive(path)
    if is_ultralytics(checkpoint):
        raise UwdetError(
            f"{str(path)!r} is an Ultralytics model, not the checkpoint of a run. Start from it with --model.weights, "
            "or score it with `evaluate --model`."
        )
    if not _has_card(checkpoint):
        raise UwdetError(f"cannot open {str(path)!r}: {_NO_CARD}")
    return checkpoint


def read_model(path: str | Path) -> StoredModel:
    """Read a `.ckpt` or an Ultralytics `.pt`, which are told apart by their content."""
    checkpoint = read_archive(path)
    try:
        card, weights = convert_checkpoint(checkpoint) if is_ultralytics(checkpoint) else _unpack(checkpoint)
        return StoredModel(card, {name: _at_full_precision(tensor) for name, tensor in weights.items()})
    except UwdetError as error:
        raise UwdetError(f"cannot open {str(path)!r}: {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise UwdetError(f"cannot open {str(path)!r}: it is not laid out as a model is ({error!r}).") from error


def write_model(path: str | Path, stored: StoredModel) -> None:
    """Write a `.ckpt` of the card and the weights alone. It predicts and starts new runs, but cannot be resumed."""
    state = {WEIGHTS_PREFIX + name: tensor for name, tensor in stored.weights.items()}
    save_archive(Path(path), {CARD_KEY: stored.card.to_dict(), "state_dict": state})


def _has_card(checkpoint: Any) -> bool:
    return isinstance(checkpoint, dict) and isinstance(checkpoint.get(CARD_KEY), dict)


def _unpack(checkpoint: Any) -> tuple[ModelCard, dict[str, Tensor]]:
    if not _has_card(checkpoint):
        raise UwdetError(_NO_CARD)
    state = checkpoint["state_dict"]
    weights = {name.removeprefix(WEIGHTS_PREFIX): state[name] for name in state if name.startswith(WEIGHTS_PREFIX)}
    return ModelCard.from_dict(checkpoint[CARD_KEY]), weights


def _at_full_precision(tensor: Tensor) -> Tensor:
    return tensor.detach().float() if tensor.is_floating_point() else tensor
