"""Config files that build on other config files."""

from pathlib import Path
from typing import Any

import yaml

from lightning_uwdet.core.errors import UwdetError, existing_path


def read_config(path: str | Path) -> dict[str, Any]:
    """Return a YAML file's settings."""
    try:
        # Given a file, PyYAML's errors do not quote the line, which may hold a password.
        with existing_path(path, "config").open("rb") as file:
            settings = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise UwdetError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict | None):
        raise UwdetError(f"{path} must hold `key: value` lines, not a {type(settings).__name__}.")
    return settings or {}


def config_chain(path: str | Path, _descendants: tuple[Path, ...] = ()) -> list[Path]:
    """Return the files that a config `extends`, each once and in the order in which they apply, and then the config."""
    path = existing_path(path, "config").resolve()
    if path in _descendants:
        raise UwdetError(f"{path} extends itself, through {_descendants[-1]}.")
    parents = read_config(path).get("extends") or []
    chains = [
        config_chain(path.parent / str(parent), (*_descendants, path))
        for parent in (parents if isinstance(parents, list) else [parents])
    ]
    return list(dict.fromkeys([*(file for chain in chains for file in chain), path]))
