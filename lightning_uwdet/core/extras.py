"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning_uwdet.core.errors import UwdetError


@contextmanager
def needs_extra(extra: str | None = None) -> Iterator[None]:
    """Turn a failed import within the block into one line that names the install command.

    Args:
        extra: None for what only an edge install lacks, such as torch.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        target = f'".[{extra}]"' if extra else "."
        raise UwdetError(f"{error.name} is not installed. In the checkout, run: pip install {target}") from error
