"""Checking the variants, and naming each by everything that decides its results."""

import copy
import hashlib
import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.study.design import Design
from lightning_uwdet.study.processes import ask_worker

# These say where and how fast a run goes, not what it learns. The dataset counts by its content instead of its path.
_INCIDENTAL = {
    "data": ("path", "workers", "cache_gb"),
    "trainer": ("default_root_dir", "accelerator", "devices", "logger", "log_every_n_steps", "enable_progress_bar"),
}

DataDigests = dict[tuple[str, bool], str]
"""Datasets' fingerprints by path and `skip_faulty`, kept so that variants which share a dataset read it once."""


@dataclass(frozen=True)
class Variant:
    """A variant that `fit --check` has passed.

    Attributes:
        name: As the study gives it.
        config: Every setting of `fit`, defaults included.
        imports: The modules that define its own blocks and callbacks.
        sources: The files of those modules, and of the user's modules that they use.
    """

    name: str
    config: dict[str, Any]
    imports: list[str]
    sources: list[str]

    def data_digest(self, known: DataDigests) -> str:
        """Return the fingerprint of its images, labels and splits."""
        key = path, skip_faulty = self.config["data"]["path"], self.config["data"]["skip_faulty"]
        if key not in known:
            known[key] = open_dataset(path, skip_faulty=skip_faulty).fingerprint()
        return known[key]

    def digest(self, known: DataDigests) -> str:
        """Return a digest of its settings, data, starting weights and code, as they are now, on any machine."""
        settings = copy.deepcopy(self.config)
        del settings["seed_everything"]
        for section, keys in _INCIDENTAL.items():
            settings[section] = {key: value for key, value in settings[section].items() if key not in keys}
        for key in ("weights", "pretrained"):
            if isinstance(settings["model"][key], str):
                settings["model"][key] = _file_digest(settings["model"][key])
        identity = [_without_nulls(settings), self.data_digest(known), sorted(map(_file_digest, self.sources))]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def slug(self) -> str:
        """Its name, in a form that is safe in a path."""
        return "-".join(re.findall("[a-z0-9]+", self.name.lower()))[:40] or "variant"


def check_variants(design: Design, fit_flags: Sequence[str], log: Path) -> tuple[list[Variant], int]:
    """Put every variant through `fit --check`. Return them, and the number of GPUs.

    Raises:
        UwdetError: With the faults of all the variants at once.
    """
    with tempfile.TemporaryDirectory() as scratch:
        request = []
        for layers in design.variants.values():
            files = [layer if isinstance(layer, Path) else _write_layer(layer, Path(scratch)) for layer in layers]
            request.append([*(f"--config={file}" for file in files), *fit_flags, "--trainer.devices=1"])
        answer = ask_worker("check", {"variants": request}, log)
    checked = dict(zip(design.variants, answer["variants"], strict=True))
    by_fault: dict[str, list[str]] = {}
    for name, outcome in checked.items():
        if "error" in outcome:
            by_fault.setdefault(outcome["error"], []).append(repr(name))
    if by_fault:
        faults = [f"variant {', '.join(names)}: {fault}" for fault, names in by_fault.items()]
        raise UwdetError("\n  ".join(["nothing was trained.", *faults]))
    return [Variant(name, **outcome) for name, outcome in checked.items()], answer["gpus"]


def _write_layer(settings: dict[str, Any], folder: Path) -> Path:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=folder, delete=False) as file:
        yaml.safe_dump(settings, file, sort_keys=False)
    return Path(file.name)


def _file_digest(path: str) -> str:
    with Path(path).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _without_nulls(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop what is unset, so that a release of Lightning with one more option does not void a study."""
    return {
        key: {name: value for name, value in section.items() if value is not None}
        if isinstance(section, dict)
        else section
        for key, section in settings.items()
    }
