"""The steps of an export, and what it reports."""

import re
import shutil
import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.core.errors import UwdetError, check_range, unknown_choice
from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.core.letterbox import check_input_size
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.core.split import Split
from lightning_uwdet.core.version import VERSION
from lightning_uwdet.exporting.checks import Canvases, Parity, Scores, check_parity, latencies_ms, score
from lightning_uwdet.formats.class_maps import match_classes
from lightning_uwdet.loading import load, model_files, require_checkpoint

_SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
_CALIBRATION_IMAGES = 100


@dataclass(frozen=True)
class Export:
    """What `export` wrote and measured.

    Attributes:
        model: The file to `load`.
        parity: How far the FP32 export's raw outputs are from its source's.
        accuracy: With data: by split, the scores of `source`, `fp32` and, if it was made, `int8`.
        latency_ms: With INT8: the time that `fp32` and `int8` take for one image on this machine.
        float_layers: With INT8: how many convolutions stay in float.
    """

    model: Path
    parity: Parity
    accuracy: dict[str, dict[str, Scores]] = field(default_factory=dict)
    latency_ms: dict[str, float] = field(default_factory=dict)
    float_layers: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values."""
        return asdict(self) | {"model": str(self.model)}


def export(
    model: str | Path,
    output: str | Path | None = None,
    *,
    format: Literal["onnx", "openvino"] | None = None,
    image_size: int | None = None,
    shape: str | int | None = None,
    int8: bool = False,
    data: str | Path | None = None,
    max_loss: float = 0.01,
    class_map: dict[str, str | None] | None = None,
    skip_faulty: bool = False,
) -> Export:
    """Write a model that runs without torch, with its card inside. It is kept only if it agrees with its source.

    Args:
        model: A `.ckpt` or an Ultralytics `.pt`.
        output: A new `.onnx` or `.xml`; or a new or empty folder, by default `runs/export-N`.
        format: By default the one that the suffix of `output` names, or else `onnx`.
        image_size: The long side to which images are scaled, instead of the model's.
        shape: Take only this input, such as 640x384 (width first) or 640, as TensorRT and NPUs prefer. By default the
            export takes any shape, and so pads as little as its source does.
        int8: Round to 8 bits, with ranges measured on the training images of `data`.
        data: A labelled dataset on which to score the export beside its source.
        max_loss: The most mAP50-95 or mAP50 that INT8 may lose on the val split. Layers stay in float until it holds.
        class_map: From the dataset's class names to the model's. Two may share a name, and null drops one.
        skip_faulty: Leave out faulty files instead of stopping.
    """
    require_checkpoint(model, "export")
    suffix, canvas = _suffix(output, format), None if shape is None else _parse_shape(shape)
    check_range("max_loss", max_loss, 0, 1)
    if int8 and data is None:
        raise UwdetError("--int8 needs --data: labelled images like those that the model will see.")
    if canvas and image_size:
        raise UwdetError("--shape sets the input's size, so leave out --image_size.")
    _refuse_existing(output, suffix)
    with needs_extra("export"):
        from lightning_uwdet.exporting.graph import save, trace
        from lightning_uwdet.exporting.int8 import write_int8

    source = load(model, image_size=max(canvas) if canvas else image_size, device="cpu")
    train, held_out = _splits(data, output, source.class_names, class_map, skip_faulty) if data else (None, {})
    network = source.backend.network  # type: ignore[attr-defined]
    provenance = {"export": {"lightning_uwdet": VERSION, "precision": "int8" if int8 else "fp32"}}
    graph = trace(network, replace(source.card, provenance=source.card.provenance | provenance), canvas)

    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, f"fp32{suffix}")
        save(graph, made)
        detectors = {"source": source, "fp32": load(made, device="cpu")}
        result = Export(made, check_parity(source, detectors["fp32"]))
        for name, split in held_out.items():
            result.accuracy[name] = {kind: score(detector, split, kind) for kind, detector in detectors.items()}
        if int8 and train:
            canvases, made = Canvases(detectors["fp32"], train, _CALIBRATION_IMAGES), made.with_stem("int8")
            val, scores = held_out["val"], result.accuracy["val"]
            scores["int8"], float_layers = write_int8(graph, made, canvases, val, scores["source"], max_loss)
            rivals = {kind: load(made.with_stem(kind), device="cpu") for kind in ("fp32", "int8")}
            if "test" in held_out:
                result.accuracy["test"]["int8"] = score(rivals["int8"], held_out["test"], "int8")
            result = replace(result, latency_ms=latencies_ms(rivals, canvases[0]), float_layers=float_layers)
        target = _target(output, f"{Path(model).stem}{'-int8' if int8 else ''}{suffix}")
        for file in reversed(model_files(made)):  # the .xml last, so that it never stands without its weights
            shutil.move(file, target if file == made else target.with_suffix(file.suffix))
    return replace(result, model=target)


def _suffix(output: str | Path | None, format: str | None) -> str:
    if format is not None and format not in _SUFFIXES:
        raise unknown_choice("format", format, _SUFFIXES)
    if not _names_file(output):
        return _SUFFIXES[format or "onnx"]
    suffix = Path(str(output)).suffix.lower()
    if format and _SUFFIXES[format] != suffix:
        raise UwdetError(f"the format {format} is written as {_SUFFIXES[format]}, but output ends in {suffix}.")
    return suffix


def _names_file(output: str | Path | None) -> bool:
    return Path(output or "").suffix.lower() in _SUFFIXES.values()


def _parse_shape(shape: str | int) -> tuple[int, int]:
    """Return `(width, height)`.

    >>> _parse_shape("640 X 384"), _parse_shape(320)
    ((640, 384), (320, 320))
    """
    if not (sides := re.fullmatch(r"\s*(\d+)(?:\s*[xX*,\N{MULTIPLICATION SIGN}]\s*(\d+))?\s*", str(shape))):
        raise UwdetError(f"shape must be WIDTHxHEIGHT such as 640x384, or one number for a square, not {shape!r}.")
    width, height = int(sides[1]), int(sides[2] or sides[1])
    check_input_size("the width of shape", width)
    check_input_size("the height of shape", height)
    return width, height


def _refuse_existing(output: str | Path | None, suffix: str) -> None:
    """Fail before the work rather than after it."""
    if output is None:
        return
    path = Path(output).expanduser()
    if _names_file(path):
        for file in (path, path.with_suffix(".bin")) if suffix == ".xml" else (path,):
            if file.exists():
                raise UwdetError(f"{str(file)!r} already exists. Name a new file.")
    elif path.exists():
        output_folder(path, "export")


def _target(output: str | Path | None, name: str) -> Path:
    if output is None or not _names_file(output):
        return output_folder(output, "export") / name
    path = Path(output).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _splits(
    data: str | Path,
    output: str | Path | None,
    class_names: list[str],
    class_map: dict[str, str | None] | None,
    skip_faulty: bool,
) -> tuple[Split, dict[str, Split]]:
    """Return the training split, and the held-out ones that have labels, in the model's classes."""
    dataset = open_dataset(data, skip_faulty=skip_faulty)
    dataset.check_outside(output)
    names: list[str] = [name for name in ("val", "test") if name in dataset.splits]
    splits = {name: match_classes(dataset.split(name), class_names, class_map) for name in names}
    held_out = {name: split for name, split in splits.items() if any(len(image.labels) for image in split.images)}
    if "val" not in held_out:
        raise UwdetError("the val split has no labelled objects to score.")
    return dataset.split("train"), held_out
