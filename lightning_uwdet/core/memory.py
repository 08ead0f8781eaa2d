"""How much memory training may take for decoded images."""

import psutil


def default_cache_bytes(held: int = 0) -> float:
    """Return the allowance of all training processes together. `held` is what their caches have taken already."""
    return 0.4 * (psutil.virtual_memory().available + held)
