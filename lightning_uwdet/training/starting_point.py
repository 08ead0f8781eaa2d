"""Which network a module holds, and which weights a fresh run starts from."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.nn.architectures import ARCHITECTURES, build_network
from lightning_uwdet.nn.model_files import read_model
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.transfer import loading_table, transfer_weights
from lightning_uwdet.nn.uwdet import UwdetDesign

logger = logging.getLogger(__name__)


def inherit_architecture(card: ModelCard, weights: str | Path) -> ModelCard:
    """Fill in from the file whatever `card` leaves open: the architecture, backbone, towers and other slots."""
    stored = read_model(weights)
    if stored.card.blocks:
        stored.network()  # refuses blocks that only an import named by the file could supply
    return replace(
        card,
        arch=stored.card.arch,
        blocks=stored.card.blocks | card.blocks,
        backbone=card.backbone or stored.card.backbone,
        class_towers=card.class_towers or stored.card.class_towers,
    )


def has_pretrained_backbone(arch: str, pretrained: bool | str) -> bool:
    """Whether the backbone starts from timm's weights."""
    return bool(pretrained) and isinstance(ARCHITECTURES[arch], UwdetDesign)


def load_starting_weights(
    network: Network, card: ModelCard, weights: str | Path | None, pretrained: bool | str
) -> ModelCard | None:
    """Load `weights`, or else the pretrained backbone if there is one. Return the card of `weights`."""
    source = None
    if weights is not None:
        stored = read_model(weights)
        loaded, source = transfer_weights(stored, network, card), stored.card
    elif has_pretrained_backbone(card.arch, pretrained):
        donor = build_network(card.arch, 1, backbone=card.backbone, pretrained=pretrained)
        state = donor.backbone.state_dict(prefix="backbone.")
        network.load_state_dict(state, strict=False)
        loaded = set(state)
    else:
        logger.info(
            "Starting from random weights. --model.weights FILE starts from a trained model, which learns faster."
        )
        return None
    network.pretrained_names = frozenset(loaded)
    if len(loaded) < len(network.state_dict()):
        logger.info(loading_table(network, loaded))
    return source


def refuse_change(setting: str, stored: Any, given: Any) -> None:
    """Raise if a setting that shapes the network or its optimiser differs from the checkpoint's."""
    if stored != given:
        raise UwdetError(
            f"the checkpoint has {setting} {stored!r}, which cannot be changed to {given!r}. "
            "To start a new run from its weights, pass it as --model.weights instead."
        )
