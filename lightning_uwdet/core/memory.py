"""How much memory training may take, and when not to search it for garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def default_cache_bytes(held: int = 0) -> float:
    """Return the allowance of all training processes together. `held` is what their caches have taken already."""
    import psutil

    return 0.4 * (psutil.virtual_memory().available + held)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes a great many lasting objects, as reading labels and importing torch do."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
