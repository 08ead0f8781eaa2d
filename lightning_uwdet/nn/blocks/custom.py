"""Finding and checking a block that the user wrote."""

import copy
import pkgutil
import sys
from typing import Any

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import UwdetError, closest_match
from lightning_uwdet.core.trust import is_trusted

# The classes that the user chose in this process, by every name that a model card may give them.
_chosen: dict[str, type[nn.Module]] = {}


def accept_class(candidate: Any, name: str | None = None) -> type[nn.Module]:
    """Check a class that the user chose, and remember it, so that this process can reopen the models that it saves."""
    block_class = _as_block_class(candidate, name or repr(candidate))
    _chosen[name or f"{block_class.__module__}.{block_class.__qualname__}"] = block_class
    return block_class


def find_local_class(path: str) -> type[nn.Module]:
    """Find a class that was defined inside a function, which only the process that used it can do."""
    if path not in _chosen:
        raise UwdetError(
            f"the model uses {path}, a class defined inside a function. Pass it to build_block once before opening the "
            "model. A class at the top level of a module opens anywhere, with --import."
        )
    return _chosen[path]


def import_class(path: str) -> type[nn.Module]:
    """Import the class at a dotted path that the user wrote."""
    owner_path, _, class_name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(owner_path)
    except Exception as error:  # a user's module may raise anything
        hint = " Is it installed, or in the working folder?" if isinstance(error, ModuleNotFoundError) else ""
        raise UwdetError(f"cannot import {owner_path!r}: {type(error).__name__}: {error}.{hint}") from error
    if not hasattr(owner, class_name):
        raise UwdetError(f"{owner_path} has no class named {class_name!r}.{closest_match(class_name, dir(owner))}")
    return accept_class(getattr(owner, class_name), path)


def find_imported_class(path: str) -> type[nn.Module]:
    """Find the class at a dotted path that a model file names, without importing or running anything."""
    if path in _chosen:
        return _chosen[path]
    owner_path, _, class_name = path.rpartition(".")
    package, *attributes = path.split(".")
    found: Any = sys.modules.get(package)
    for attribute in attributes:
        # Not getattr: a lazy module imports on demand.
        found = getattr(found, "__dict__", {}).get(attribute)
    if found is None and package == "__main__":
        raise UwdetError(
            f"the model uses {class_name}, a class of the script that trained it. Define or import {class_name} in "
            "the script that opens the model. A block that lives in a module opens anywhere, with --import."
        )
    if found is None and owner_path in sys.modules:
        raise UwdetError(f"the model uses {path}, but {owner_path} has no class named {class_name!r}.")
    if found is None:
        raise _not_trusted(path, owner_path)
    block_class = _as_block_class(found, path)
    if not is_trusted(block_class.__module__):
        raise _not_trusted(path, block_class.__module__)
    return block_class


def check_keeps_shape(block: nn.Module, channels: int) -> None:
    """Run a copy of `block` once, laid out as in training, so that a fault is reported now and by name."""
    name = type(block).__name__
    example = torch.ones(2, channels, 16, 24).contiguous(memory_format=torch.channels_last)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            output = copy.deepcopy(block).eval()(example)
    except Exception as error:
        raise UwdetError(f"{name} fails on a channels-last input of shape {tuple(example.shape)}: {error}") from error
    if not isinstance(output, Tensor) or output.shape != example.shape:
        result = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UwdetError(f"a block must keep its input's shape, but {name} turns {tuple(example.shape)} into {result}.")


def _as_block_class(candidate: Any, name: str) -> type[nn.Module]:
    if not (isinstance(candidate, type) and issubclass(candidate, nn.Module)):
        raise UwdetError(
            f"{name} is not a subclass of torch.nn.Module. Give the class itself, or a string with its options, as "
            "in 'my_lab.Gate(reduction=8)'."
        )
    return candidate


def _not_trusted(path: str, module: str) -> UwdetError:
    return UwdetError(
        f"the model uses {path}, and a model file never chooses what code runs. If you trust that code, pass "
        f"--import {module}, or in Python call lightning_uwdet.trust_module({module!r})."
    )
