"""Finding and reading config files: the shipped ones, and those that build on others."""

import logging
from pathlib import Path
from typing import Any

import yaml

from lightning_uwdet.core.errors import UwdetError, existing_path, unknown_choice

logger = logging.getLogger(__name__)

_SHIPPED = Path(__file__).parents[1] / "configs"  # in a checkout, a link to the top-level folder


def find_config(name: str | Path, folder: Path = Path(), *, announce: bool = True) -> Path:
    """Return the file that `name` means from `folder`, or else the shipped config of that name, such as `default`."""
    path = folder / Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    shipped = {file.relative_to(_SHIPPED).with_suffix("").as_posix(): file for file in sorted(_SHIPPED.rglob("*.yaml"))}
    given = Path(name).as_posix()
    short = given.removeprefix("configs/").removesuffix(".yaml")
    if short in shipped:
        if announce and short != given:
            logger.info("There is no file %s, so the shipped config %r is used.", path, short)
        return shipped[short]
    if not Path(name).suffix and not Path(name).is_absolute():
        raise unknown_choice("config file or shipped config", given, shipped)
    return existing_path(path, "config")


def read_config(path: str | Path) -> dict[str, Any]:
    """Return a YAML file's settings."""
    try:
        # Given a file, PyYAML's errors do not quote the line, which may hold a password.
        with find_config(path, announce=False).open("rb") as file:
            settings = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise UwdetError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict | None):
        raise UwdetError(f"{path} must hold `key: value` lines, not a {type(settings).__name__}.")
    return settings or {}


def config_chain(path: str | Path, _descendants: tuple[Path, ...] = ()) -> list[Path]:
    """Return the files that a config `extends`, each once and in the order in which they apply, and then the config."""
    path = find_config(path).resolve()
    if path in _descendants:
        raise UwdetError(f"{path} extends itself, through {_descendants[-1]}.")
    return [*extended_files(read_config(path).get("extends"), path, _descendants), path]


def extended_files(extends: Any, path: Path, _descendants: tuple[Path, ...] = ()) -> list[Path]:
    """Return the files that the value of an `extends` key in the file `path` brings in, each once and in order."""
    parents = extends if isinstance(extends, list) else [extends] if extends else []
    chains = [config_chain(find_config(str(parent), path.parent), (*_descendants, path)) for parent in parents]
    return list(dict.fromkeys(file for chain in chains for file in chain))
