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
        raise UwdetError(f"{error.name} is not installed. {how_to_install(extra)}") from error


def how_to_install(extra: str | None) -> str:
    """Return the advice. It never names the package, which pip would look for on an index where it is not ours."""
    target = f'".[{extra}]"' if extra else "."
    return f"In the checkout, or with your wheel in place of the dot, run: pip install {target}"
