"""The error for a user's mistake, and wording that many such errors share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path


class UwdetError(Exception):
    """A mistake that the user can mend. The command line prints its message without a traceback."""


def closest_match(given: str, choices: Iterable[str], cutoff: float = 0.5) -> str:
    """Return a sentence that names the nearest choice, led by a space, or nothing if none is near.

    >>> closest_match("cbma", ["rfa", "cbam"])
    " Closest match: 'cbam'."
    """
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(given.casefold(), by_folded, n=1, cutoff=cutoff)
    return f" Closest match: {by_folded[nearest[0]]!r}." if nearest else ""


def unknown_choice(kind: str, given: str, choices: Collection[str]) -> UwdetError:
    """Build the error for a name that is not among `choices`."""
    return UwdetError(f"no {kind} named {given!r}.{closest_match(given, choices)} Choose from: {', '.join(choices)}.")


def existing_path(path: str | Path, kind: str) -> Path:
    """Return `path` with `~` expanded, or raise an error that names the nearest path that does exist."""
    path = Path(path).expanduser()
    if path.exists():
        return path
    missing = next(step for step in (path, *path.parents) if step.parent.exists())
    siblings = [entry.name for entry in missing.parent.glob("*")]
    nearest = get_close_matches(missing.name, siblings, n=1)
    hint = f" Closest match: {str(missing.with_name(nearest[0]) / path.relative_to(missing))!r}." if nearest else ""
    raise UwdetError(f"{kind} {str(path)!r} does not exist.{hint}")


def check_range(name: str, value: float, low: float, high: float = float("inf")) -> None:
    """Raise unless `low <= value <= high`."""
    if not low <= value <= high:
        allowed = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
        raise UwdetError(f"{name} must be {allowed}, not {value}.")
