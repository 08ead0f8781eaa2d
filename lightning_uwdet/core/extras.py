"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning_uwdet.core.errors import UwdetError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import within the block into one line that names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UwdetError(f'{error.name} is not installed. In the checkout, run: pip install ".[{extra}]"') from error
