"""Which Python modules may supply the blocks that a model file names."""

import sys
from importlib import import_module
from pathlib import Path

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_trusted: set[str] = set()


def trust_module(name: str) -> None:
    """Import a module, and let model files use the blocks that it and its submodules define. `--import` calls this."""
    import_module(name)
    _trusted.add(name)


def is_trusted(name: str) -> bool:
    """Return whether an imported module is the user's own code, or was passed to `trust_module`.

    An installed library is not trusted merely because something imported it: it may hold classes whose constructors
    open a path or a URL. The same goes for this package.
    """
    if any(f"{name}.".startswith(f"{trusted}.") for trusted in _trusted):
        return True
    if name == "__main__":
        return True
    file = getattr(sys.modules.get(name), "__file__", None)
    is_ours = name.partition(".")[0] == __name__.partition(".")[0]
    return file is not None and not is_ours and _LIBRARY_FOLDERS.isdisjoint(Path(file).parts)
