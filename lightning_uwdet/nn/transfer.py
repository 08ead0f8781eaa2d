"""Starting a network from the weights of another with different blocks or classes."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from tabulate import tabulate
from torch import Tensor, nn

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.nn.head import Towers
from lightning_uwdet.nn.model_files import StoredModel
from lightning_uwdet.nn.network import Network

logger = logging.getLogger(__name__)

Layer = dict[str, Tensor]
"""The tensors that one module holds itself, by their full names."""


def transfer_weights(stored: StoredModel, network: Network, card: ModelCard) -> set[str]:
    """Copy into `network`, which `card` describes, each stored layer that has the same name and shapes there.

    Layers may differ only where the two cards do: in a slot, or in the class towers.

    Returns:
        The names of the state tensors that were loaded whole.
    """
    if (stored.card.arch, stored.card.backbone) != (card.arch, card.backbone):
        raise UwdetError(
            f"the weights are for {_describe(stored.card)} and cannot start {_describe(card)}. "
            "Change --model.arch or --model.backbone to agree with them, or pass other weights."
        )
    source, target = _layers(stored.weights), _layers(network.state_dict())
    fitting = {name for name, layer in target.items() if _shapes(layer) == _shapes(source.get(name, {}))}
    may_differ = _changed_prefixes(network, stored.card, card)
    for name in (*target, *source):
        if name not in fitting and not f"{name}.".startswith(may_differ):
            raise UwdetError(
                f"the weights do not fit {_describe(card)} at {name}, although their card says that they should. "
                "The file is damaged, or the code of a block has changed since it was trained."
            )
    fitting -= _orphaned_norms(source, fitting) | _orphaned_norms(target, fitting)

    outputs = _class_outputs(network) if stored.card.class_names != card.class_names else set()
    loaded = fitting - outputs
    for name in loaded:
        for key, tensor in target[name].items():
            tensor.copy_(source[name][key])
    rows = _matching_rows(stored.card.class_names, card.class_names)
    if by_rows := {name for name in outputs if _copy_rows(source.get(name, {}), target[name], rows)}:
        logger.info("%d of %d classes keep their output weights, matched by name.", len(rows), len(card.class_names))
    if len(rows) == len(card.class_names):
        loaded |= by_rows
    return {key for name in loaded for key in target[name]}


def loading_table(network: Network, loaded: set[str]) -> str:
    """Return a line for the whole network, and a row for each part that starts at least partly fresh."""
    totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for name, parameter in network.named_parameters():
        main, stage, *_ = name.split(".")
        totals[f"{main}.{stage}" if main in ("backbone", "neck") else main][name not in loaded] += parameter.numel()
    kept, fresh = (sum(column) for column in zip(*totals.values(), strict=True))
    summary = f"Loaded {kept:,} of {kept + fresh:,} parameters."
    if not fresh:
        return summary
    rows: list[list[str | int]] = [[part, *counts] for part, counts in totals.items() if counts[1]]
    rows.append(["all other parts", sum(counts[0] for counts in totals.values() if not counts[1]), 0])
    return f"{summary}\n{tabulate(rows, headers=['part', 'loaded', 'fresh'], intfmt=',')}"


def _describe(card: ModelCard) -> str:
    return f"{card.arch} with the backbone {card.backbone}" if card.backbone else card.arch


def _layers(state: Mapping[str, Tensor]) -> dict[str, Layer]:
    layers: dict[str, Layer] = defaultdict(dict)
    for name, tensor in state.items():
        layers[name.rpartition(".")[0]][name] = tensor
    return dict(layers)


def _shapes(layer: Layer) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in layer.items()}


def _changed_prefixes(network: Network, before: ModelCard, after: ModelCard) -> tuple[str, ...]:
    """Return the prefixes of the names under which two cards allow different layers."""
    path_of = {module: f"{name}." for name, module in network.named_modules()}
    parts = {name: path_of[module] for name, module in network.parts().items()}
    prefixes = []
    for slot, _ in before.blocks.items() ^ after.blocks.items():
        if slot == "upsample":
            prefixes += [path for path in path_of.values() if "upsample" in path]
        elif (stage := slot.removesuffix("_post").removesuffix("_unit")) in parts:
            prefixes.append(parts[stage] + ("post." if slot.endswith("_post") else "body."))
    if (len(before.class_names), before.class_towers) != (len(after.class_names), after.class_towers):
        prefixes += [f"{path}class_towers." for module, path in path_of.items() if isinstance(module, Towers)]
    return tuple(prefixes)


def _orphaned_norms(layers: Mapping[str, Layer], fitting: set[str]) -> set[str]:
    """Return the BatchNorms that follow a sibling that does not fit, and whose statistics therefore mean nothing."""
    return {
        name
        for previous, name in itertools.pairwise(layers)
        if f"{name}.running_mean" in layers[name]
        and previous not in fitting
        and previous.rpartition(".")[0] == name.rpartition(".")[0]
    }


def _class_outputs(network: Network) -> set[str]:
    """Return the names of the convolutions that have one row per class."""
    return {
        f"{path}.class_towers.{level}.{len(tower) - 1}"
        for path, towers in network.named_modules()
        if isinstance(towers, Towers)
        for level, tower in enumerate(towers.class_towers)
        if isinstance(tower, nn.Sequential)
    }


def _matching_rows(before: Sequence[str], after: Sequence[str]) -> dict[int, int]:
    """Map each new class id to the old id of the same name, or failing that of the same name in another case."""
    old_id = {name.casefold(): row for row, name in enumerate(before)} | {name: row for row, name in enumerate(before)}
    matches = {row: old_id.get(name, old_id.get(name.casefold())) for row, name in enumerate(after)}
    return {row: old for row, old in matches.items() if old is not None}


def _copy_rows(source: Layer, target: Layer, rows: Mapping[int, int]) -> bool:
    """Copy the rows of the shared classes, if there are any and the hidden widths agree."""
    if not rows or source.keys() != target.keys() or any(source[k].shape[1:] != target[k].shape[1:] for k in target):
        return False
    for name, tensor in target.items():
        tensor[list(rows)] = source[name][list(rows.values())].to(tensor)
    return True
