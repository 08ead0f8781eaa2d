"""Reading a study's YAML file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lightning_uwdet.core.configs import extended_files, find_config, read_config
from lightning_uwdet.core.errors import UwdetError, closest_match, unknown_choice

DEFAULT_SEEDS = (0, 1, 2)
_STUDY_KEYS = ("variants", "seeds", "baseline")
_FIT_KEYS = ("extends", "model", "data", "trainer", "validations")

Layer = Path | dict[str, Any]
"""A config file of `fit`, or settings that stand in the study's own file."""


@dataclass(frozen=True)
class Design:
    """What a study asks for.

    Attributes:
        variants: Each one's settings, in the order in which they apply.
        seeds: Every variant is trained once with each.
        baseline: The variant that the others are compared with.
    """

    variants: dict[str, list[Layer]]
    seeds: tuple[int, ...]
    baseline: str


def read_design(path: str | Path, seeds: Sequence[int] | None = None) -> Design:
    """Read a study. `seeds` replaces the file's."""
    path = find_config(path)
    content = read_config(path)
    given = content.get("variants")
    if not isinstance(given, dict) or not given:
        raise UwdetError(f"{path} needs `variants`: a name on each line, as in `CBAM: {{model.blocks.context: cbam}}`.")
    names, baseline = _names_as_written(path)
    if len(given) != len(names):
        raise UwdetError(
            f"{path}: two variants have the same name, or names that YAML reads alike: {', '.join(names)}."
        )
    if baseline not in names:
        raise UwdetError(f"{path}: baseline: {unknown_choice('variant', baseline, names)}")

    files, settings = _split_settings(content, path, str(path), _STUDY_KEYS)
    own = {
        name: _split_settings(entry, path, f"{path}, variant {name!r}")
        for name, entry in zip(names, given.values(), strict=True)
    }
    # A file that every variant extends is the study's protocol, which the study's own settings must be able to change.
    protocol = [file for file in own[baseline][0] if all(file in chain for chain, _ in own.values())]
    files = list(dict.fromkeys([*files, *protocol]))
    variants: dict[str, list[Layer]] = {
        name: [*files, settings, *(file for file in chain if file not in files), changes]
        for name, (chain, changes) in own.items()
    }
    return Design(variants, _checked_seeds(content.get("seeds", DEFAULT_SEEDS) if seeds is None else seeds), baseline)


def _names_as_written(path: Path) -> tuple[list[str], str]:
    """Return the variants' names and the baseline's. Loading would turn `no` into False, and drop a repeated name."""
    document: Any = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    nodes = {key.value: value for key, value in document.value}
    names = [key.value for key, _ in nodes["variants"].value]
    return names, str(nodes["baseline"].value) if "baseline" in nodes else names[0]


def _split_settings(
    entry: Any, path: Path, place: str, other_keys: tuple[str, ...] = ()
) -> tuple[list[Path], dict[str, Any]]:
    """Separate the files that a block of settings extends from the settings themselves."""
    if not isinstance(entry, dict | None):
        raise UwdetError(f"{place}: write settings of `fit`, as in {{model.blocks.context: cbam}}, not {entry!r}.")
    settings = {str(key): value for key, value in (entry or {}).items() if key not in other_keys}
    known = (*other_keys, *_FIT_KEYS)
    for key in settings:
        if key.partition(".")[0] not in _FIT_KEYS:
            raise UwdetError(f"{place}: no key named {key!r}.{closest_match(key, known)} Use: {', '.join(known)}.")
    return extended_files(settings.pop("extends", None), path), settings


def _checked_seeds(seeds: Any) -> tuple[int, ...]:
    are_seeds = isinstance(seeds, list | tuple) and all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds)
    if not are_seeds or not 0 < len(set(seeds)) == len(seeds):
        raise UwdetError(f"seeds must be a list of different whole numbers from 0 up, as in [0, 1, 2], not {seeds!r}.")
    return tuple(seeds)
