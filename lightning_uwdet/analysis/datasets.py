"""Opening a dataset for training or scoring."""

from pathlib import Path

from lightning_uwdet.formats.datasets import Dataset, read_dataset


def open_dataset(path: str | Path, *, skip_faulty: bool = False) -> Dataset:
    """Read a dataset."""
    return read_dataset(path, skip_faulty=skip_faulty)


def save_split(dataset: Dataset, folder: Path) -> None:
    """Write the automatic split into `folder`; nothing if the dataset has its own splits."""
