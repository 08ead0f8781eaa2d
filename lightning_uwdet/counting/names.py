"""Names of classes and deployments, as names of files that every system can hold and tell apart."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]|^[.\s]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_MOST_BYTES = 80


def folded(name: str) -> str:
    """Return what is left of a name once case and the two ways to spell an accent, as on macOS, are ignored."""
    return unicodedata.normalize("NFC", name).casefold()


def file_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return a safe name for each, unlike the others and those `taken`.

    >>> file_names(["ray/skate", "Cod", "cod", "..", "Sebastes sp.", "nul", "真鯛"])
    ['ray_skate', 'Cod', 'cod (2)', '_', 'Sebastes sp', '_nul', '真鯛']
    """
    used, safe = set(map(folded, taken)), []
    for name in names:
        stem = _FORBIDDEN.sub("_", name).encode()[:_MOST_BYTES].decode(errors="ignore").rstrip(". ")
        stem = f"_{stem}" if not stem or _WINDOWS_DEVICE.fullmatch(stem) else stem
        candidates = itertools.chain([stem], (f"{stem} ({number})" for number in itertools.count(2)))
        safe.append(next(candidate for candidate in candidates if folded(candidate) not in used))
        used.add(folded(safe[-1]))
    return safe
