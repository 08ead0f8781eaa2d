"""The parts of a study that need torch. The study runs this module in a process of its own, through a JSON file."""

import io
import json
import platform
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from lightning_uwdet.cli import training
from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.trust import is_trusted, trust_module
from lightning_uwdet.nn.cost import count_cost
from lightning_uwdet.nn.model_files import read_model
from lightning_uwdet.nn.timing import measure_latency_ms
from lightning_uwdet.nn.torch_backend import TorchBackend

_TIMING_ROUNDS = 7
_PASSES_PER_ROUND = 5


def check(variants: list[list[str]]) -> dict[str, Any]:
    """Run `fit --check` with each list of flags."""
    outcomes = list(map(_check_variant, variants))
    wants_gpu = any(each["config"]["trainer"]["accelerator"] != "cpu" for each in outcomes if "config" in each)
    return {"variants": outcomes, "gpus": torch.cuda.device_count() if wants_gpu else 0}


def measure(models: dict[str, str], imports: list[str], device: str) -> dict[str, Any]:
    """Count each model's cost, and time the models in rounds, so that a drift in speed falls on all alike."""
    for module in imports:
        trust_module(module)
    costs, fused = {}, {}
    for name, path in models.items():
        stored = read_model(path)
        network = stored.network()
        costs[name], fused[name] = count_cost(network, stored.card.image_size), TorchBackend(network, device).network
    rounds = [
        {name: measure_latency_ms(fused[name], costs[name].image_size, repeats=_PASSES_PER_ROUND) for name in models}
        for _ in range(_TIMING_ROUNDS)
    ]
    return {
        "machine": _describe(torch.device(device)),
        "costs": {
            name: {key: getattr(cost, key) for key in ("parameters", "parameters_fused", "gflops")}
            | {"latency_ms": statistics.median(times[name] for times in rounds)}
            for name, cost in costs.items()
        },
    }


def _check_variant(flags: list[str]) -> dict[str, Any]:
    printed = io.StringIO()
    invocation = Invocation("fit", [*flags, "--check", "--json"], printed)
    try:
        training.run(invocation)
    except (UwdetError, OSError) as error:
        return {"error": str(error)}
    except Exception as error:  # from the user's own code, and no reason to leave the other variants unchecked
        return {"error": repr(error)}
    config = json.loads(printed.getvalue())["config"]
    imports = sorted({*invocation.values_of("--import"), *filter(None, map(_defining_module, _class_paths(config)))})
    return {"config": config, "imports": imports, "sources": _source_files(imports)}


def _class_paths(config: dict[str, Any]) -> Iterator[str]:
    yield from (block.partition("(")[0].strip() for block in config["model"]["blocks"].values() if block)
    callbacks = config["trainer"]["callbacks"] or []
    for callback in callbacks if isinstance(callbacks, list) else [callbacks]:
        if _is_users_own(_defining_module(callback["class_path"]) or ""):
            yield callback["class_path"]


def _defining_module(class_path: str) -> str | None:
    while class_path := class_path.rpartition(".")[0]:
        if class_path in sys.modules:
            return class_path
    return None


def _source_files(imports: list[str]) -> list[str]:
    """Return these modules' files, and those of all that they use from their own packages or the user's."""
    packages = {name.partition(".")[0] for name in imports} - {"torch", "lightning_uwdet"}
    reached, pending = set(imports), list(imports)
    while pending:
        for value in vars(sys.modules[pending.pop()]).values():
            name = str(getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", None))
            is_new = name in sys.modules and name not in reached
            if is_new and (name.partition(".")[0] in packages or _is_users_own(name)):
                reached.add(name)
                pending.append(name)
    return sorted(filter(None, (getattr(sys.modules[name], "__file__", None) for name in reached)))


def _is_users_own(module: str) -> bool:
    return is_trusted(module) and module.partition(".")[0] not in {"__main__", *sys.stdlib_module_names}


def _describe(device: torch.device) -> str:
    if device.type != "cpu":
        return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return f"{model[1] if model else platform.processor() or platform.machine()} (threads: {torch.get_num_threads()})"


if __name__ == "__main__":
    tasks: dict[str, Callable[..., Any]] = {"check": check, "measure": measure}
    task, exchange = tasks[sys.argv[1]], Path(sys.argv[2])
    try:
        exchange.write_text(json.dumps(task(**json.loads(exchange.read_text()))))
    except UwdetError as error:
        sys.exit(str(error))
