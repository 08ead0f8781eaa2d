import itertools
import os
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lightning_uwdet import UwdetError, load
from lightning_uwdet.core.letterbox import Letterbox
from lightning_uwdet.core.parallel import ordered_map
from lightning_uwdet.core.pictures import ImageFile, Pixels
from lightning_uwdet.exporting.graph import save
from lightning_uwdet.runtime.onnx_backend import choose_providers
from tests.models import write_colour_model

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"


@pytest.fixture(params=[".onnx", ".xml"])
def model(request, tmp_path):
    save(onnx.load(write_colour_model(tmp_path / "graph.onnx")), path := tmp_path / f"colours{request.param}")
    return path


def scene(left, width=128, height=96):
    image = np.full((height, width, 3), 30, np.uint8)
    image[10:30, left : left + 20] = (255, 0, 0)
    return image


def test_a_stream_of_mixed_shapes_keeps_its_order(model):
    # Enough of each shape for OpenVINO to pass from its general network to one compiled for that shape.
    cases = [(index % 40, *[(128, 96), (64, 128), (128, 50)][index % 3]) for index in range(180)]
    found = [boxes.xyxy.tolist() for _, boxes in load(model).stream(Pixels(scene(*case)) for case in cases)]
    assert found == [[[left, 10, left + 20, 30]] for left, _, _ in cases]


def test_an_unreadable_picture_is_reported_in_its_turn_or_raised(model, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"not an image")
    detector, events = load(model), []
    pictures = [Pixels(scene(0)), detector.open(tmp_path / "bad.jpg"), Pixels(scene(7))]
    for _, found in detector.stream(pictures, on_error=lambda picture, _: events.append(picture.path.name)):
        events.append(found.xyxy[0, 0])
    assert events == [0, "bad.jpg", 7]
    with pytest.raises(UwdetError, match=r"bad\.jpg"):
        list(detector.stream(pictures))


def test_a_large_turned_photo_is_decoded_small_and_its_boxes_are_in_full_pixels(model, tmp_path):
    upright = np.kron(scene(40), np.ones((8, 8, 1), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "photo.jpg", exif=exif, quality=95, subsampling=0)
    assert load(model)(tmp_path / "photo.jpg").xyxy.tolist() == [[320, 80, 480, 240]]
    picture = ImageFile(tmp_path / "photo.jpg", 128)
    assert picture.size == (1024, 768)
    assert np.abs(picture.pixels().astype(int) - upright).max() < 8


def test_work_runs_only_a_little_ahead_and_stops_with_its_reader():
    taken, threads = itertools.count(), threading.active_count()
    results = ordered_map(lambda number: 2 * number, taken, 3)
    assert list(itertools.islice(results, 50)) == list(range(0, 100, 2))
    results.close()
    assert next(taken) <= 50 + 2 * 3
    assert threading.active_count() <= threads


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(2, 30), st.integers(2, 30))
def test_any_image_fits_a_fixed_canvas_without_distortion(width, height, columns, rows):
    canvas = (32 * columns, 32 * rows)
    scaled = Letterbox.fit(width, height, max(canvas), canvas).scaled
    assert scaled[0] <= canvas[0] and scaled[1] <= canvas[1]
    assert scaled[0] == canvas[0] or scaled[1] == canvas[1]
    assert abs(scaled[0] * height - scaled[1] * width) <= max(width, height)


def test_damaged_and_foreign_files_get_one_message(model):
    for file in (model, model.with_suffix(".bin")) if model.suffix == ".xml" else (model,):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(UwdetError, match="damaged, cut short"):
            load(model)
        file.write_bytes(whole)
    graph = onnx.load(model.with_name("graph.onnx"))
    graph.metadata_props[0].value = graph.metadata_props[0].value.replace('"format_version": 1', '"format_version": 2')
    save(graph, model)
    with pytest.raises(UwdetError, match="format version 2"):
        load(model)
    del graph.metadata_props[:]
    save(graph, model)
    with pytest.raises(UwdetError, match="no model card"):
        load(model)


def test_an_xml_without_its_weights_says_so(tmp_path):
    (tmp_path / "model.xml").write_text("<net/>")
    with pytest.raises(UwdetError, match=r"weights file.*model\.bin"):
        load(tmp_path / "model.xml")


def test_an_unknown_device_lists_those_present(model):
    with pytest.raises(UwdetError, match=r"device named 'abacus'.*cpu"):
        load(model, device="abacus")


@pytest.mark.parametrize(
    ("device", "fixed_shape", "expected"),
    [
        (None, True, [TENSORRT, CUDA, CPU]),
        (None, False, [CUDA, CPU]),
        ("tensorrt", False, [TENSORRT, CUDA, CPU]),
        ("cuda:1", True, [CUDA, CPU]),
        ("cpu", True, [CPU]),
    ],
)
def test_the_fastest_local_provider_is_chosen(device, fixed_shape, expected):
    providers = choose_providers(device, ["AzureExecutionProvider", CPU, CUDA, TENSORRT], fixed_shape=fixed_shape)
    assert [name for name, _ in providers] == expected
    assert providers[0][1].get("device_id", 0) == (device == "cuda:1")


def test_an_export_runs_without_heavy_imports_or_a_trace_of_telemetry(model, tmp_path):
    Image.fromarray(scene(0)).save(tmp_path / "scene.png")
    (home := tmp_path / "home").mkdir()
    program = (
        "import sys; from lightning_uwdet.cli import main; main(sys.argv[1:]);"
        "print(sorted({'torch', 'scipy', 'matplotlib', 'av', 'jinja2'} & sys.modules.keys()))"
    )
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key and key != "CI"}
    flags = ["predict", "--model", model, "--source", "scene.png"]
    done = subprocess.run(
        [sys.executable, "-c", program, *flags],
        cwd=tmp_path,
        env=environment | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-1] == "[]", done.stderr
    assert list(home.iterdir()) == []  # OpenVINO's sender keeps its client id there
