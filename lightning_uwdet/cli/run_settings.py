"""Reusing the `config.yaml` that lies beside a checkpoint, underneath the flags that are given now."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.configs import config_chain, read_config
from lightning_uwdet.core.errors import UwdetError, existing_path

_IMPORT_PATH = re.compile(r"\s*(?!(?:lightning_uwdet|pytorch_lightning)\.)([A-Za-z_][\w.]*)\.\w+\s*(\(.*)?", re.DOTALL)
_PLAIN_TEXT_KEYS = {"data", "weights", "pretrained", "backbone", "default_root_dir", "extends"}


def with_settings_of_run(invocation: Invocation) -> Invocation:
    """Resume with the run's own settings."""
    config = _run_config(invocation)
    if config is None:
        return invocation
    _refuse_unvouched_code(config, invocation)
    return replace(invocation, arguments=["--config", str(config), *invocation.arguments])


def with_data_of_run(invocation: Invocation) -> Invocation:
    """Score on the data that the model was trained with, unless the flags name other data."""
    config = _run_config(invocation)
    if config is None or invocation.values_of("--data.path"):
        return invocation
    stored = read_config(config).get("data", {})
    earlier = [f"--data.path={stored['path']}"] if stored.get("path") else []
    earlier += [f"--data.{key}={json.dumps(stored[key])}" for key in ("class_map", "skip_faulty") if stored.get(key)]
    return replace(invocation, arguments=[*earlier, *invocation.arguments])


def _run_config(invocation: Invocation) -> Path | None:
    for checkpoint in invocation.values_of("--ckpt_path")[-1:]:
        config = existing_path(checkpoint, "ckpt_path").with_name("config.yaml")
        if checkpoint.endswith(".ckpt") and config.exists():
            return config
    return None


def _refuse_unvouched_code(config: Path, invocation: Invocation) -> None:
    """The user named only the checkpoint, and a run folder may come from anyone, so it must not choose imports."""
    vouched = {*invocation.values_of("--import")}
    vouched |= {module for given in invocation.values_of("--config") for module in _modules_named(given)}
    for module in _modules_named(config):
        if not any(f"{module}.".startswith(f"{name}.") for name in vouched):
            raise UwdetError(
                f"resuming with {config} would import {module}. If you trust that code, add --import {module}, or "
                f"--config {config} for all that the file names."
            )


def _modules_named(config: str | Path) -> Iterator[str]:
    for settings in map(read_config, config_chain(config)):
        yield from (found[1] for text in _strings(settings) if (found := _IMPORT_PATH.fullmatch(text)))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key not in _PLAIN_TEXT_KEYS])
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
