"""Writing a PyTorch archive atomically, and opening one without running any code that it names."""

import io
import pickle
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.outputs import replace_atomically

# Ultralytics pickles whole objects. Their classes are never imported: an empty stand-in takes each one's attributes.
_CLASSES = re.compile(r"(ultralytics|torch\.nn\.modules)(\.\w+)*\.(v\d+)?[A-Z]\w*")
# Its training notes hold values that a pickle builds by calling these. Nothing reads them.
_IGNORED_VALUES = re.compile(
    r"numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))|pathlib(\._local)?\.(Posix|Windows)Path"
    r"|ultralytics(\.yolo)?\.utils\.IterableSimpleNamespace|argparse\.Namespace"
)
# Where dill was installed, older releases saved with it. It looks up the type of each module's empty sets by name.
_DILL_TYPE_LOOKUP = "dill._dill._load_type"


class StandIn:
    """The attributes of a pickled object, without its behaviour. Each subclass bears the name of the original class."""

    def __init__(self, *_arguments: Any) -> None:
        raise pickle.UnpicklingError(f"it calls {type(self).__name__}")


class _IgnoredValue:
    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


def save_archive(path: Path, content: Any) -> None:
    """Put `content` in the place of `path`, whole or not at all."""
    torch.save(content, buffer := io.BytesIO())  # writing a file itself, torch hides a full disk in a RuntimeError
    with replace_atomically(path) as file:
        file.write(buffer.getbuffer())


def read_archive(path: str | Path) -> Any:
    """Return what `torch.save` wrote, on the CPU. Anything but tensors, plain values and stand-ins is refused."""
    path = existing_path(path, "model")
    _check_whole(path)
    try:
        names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        stand_ins: list[Any] = [_IgnoredValue, *((_stand_in_for(name, path), name) for name in names)]
        # A file object, since torch chooses another reader for some suffixes.
        with torch.serialization.safe_globals(stand_ins), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except (UwdetError, OSError):
        raise
    except Exception as error:  # a malformed pickle can raise anything; torch's own text advises an unsafe load
        raise UwdetError(
            f"{str(path)!r} cannot be read safely: it is damaged, or holds more than tensors and plain values. "
            "Nothing in it was run."
        ) from error


def _check_whole(path: Path) -> None:
    if path.is_dir():
        raise UwdetError(f"model {str(path)!r} is a folder. Name a file, such as {str(path / 'best.ckpt')!r}.")
    try:
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError):
        is_whole = False
    if not is_whole:
        raise UwdetError(
            f"{str(path)!r} is truncated or damaged, or is not a PyTorch checkpoint ({path.stat().st_size:,} bytes). "
            "Copy or download it again."
        )


def _stand_in_for(name: str, path: Path) -> Callable[..., Any]:
    if name == _DILL_TYPE_LOOKUP:
        return lambda _type_name: _IgnoredValue
    if _IGNORED_VALUES.fullmatch(name):
        return _IgnoredValue
    if _CLASSES.fullmatch(name):
        return type(name.rpartition(".")[2], (StandIn,), {})
    raise UwdetError(
        f"{str(path)!r} is refused: it names {name!r}, which is not on the allow-list. Nothing in it was run. Only "
        "this package's checkpoints open, and unmodified, unfused YOLO11, YOLO26 and YOLOv8n detectors."
    )
