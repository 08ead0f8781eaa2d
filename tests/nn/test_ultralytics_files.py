"""The importer, on real checkpoints and on a small imitation of one that is written from the published layer table."""

import sys
import types
from pathlib import PosixPath, PurePosixPath

import numpy as np
import pytest
import torch
from torch import nn

from lightning_uwdet import UwdetError, load
from lightning_uwdet.nn.model_files import read_checkpoint, read_model
from lightning_uwdet.nn.network import to_network_input


class Conv(nn.Module):
    def __init__(self, a, b, kernel=1, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(a, b, kernel, stride, kernel // 2, bias=False)
        self.bn, self.act = nn.BatchNorm2d(b, eps=1e-3, momentum=1), nn.SiLU()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Bottleneck(nn.Module):
    def __init__(self, c, add):
        super().__init__()
        self.cv1, self.cv2, self.add = Conv(c, c, 3), Conv(c, c, 3), add

    def forward(self, x):
        return self.add * x + self.cv2(self.cv1(x))


class C2f(nn.Module):
    def __init__(self, a, b, n=1, add=False):
        super().__init__()
        self.cv1, self.cv2 = Conv(a, b), Conv((2 + n) * b // 2, b)
        self.m = nn.ModuleList(Bottleneck(b // 2, add) for _ in range(n))

    def forward(self, x):
        parts = self.cv1(x).chunk(2, 1)
        for inner in self.m:
            parts += (inner(parts[-1]),)
        return self.cv2(torch.cat(parts, 1))


class SPPF(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.cv1, self.cv2, self.m = Conv(c, c // 2), Conv(2 * c, c), nn.MaxPool2d(5, 1, 2)

    def forward(self, x):
        z = self.cv1(x)
        return self.cv2(torch.cat([z, self.m(z), self.m(self.m(z)), self.m(self.m(self.m(z)))], 1))


class Concat(nn.Module):
    def __init__(self, other):
        super().__init__()
        self.f = [-1, other]

    def forward(self, maps):
        return torch.cat(maps, 1)


class Detect(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.f = [15, 18, 21]
        self.cv2, self.cv3 = (
            nn.ModuleList(nn.Sequential(Conv(c, 64, 3), Conv(64, 64, 3), nn.Conv2d(64, n, 1)) for c in (64, 128, 256))
            for n in (64, classes)
        )
        self.dfl = nn.Sequential()
        self.dfl.conv = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, maps):
        return [torch.cat([t(x).flatten(2) for t, x in zip(ts, maps, strict=True)], 2) for ts in (self.cv2, self.cv3)]


class DetectionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.names = {1: "hake", 0: "cod"}
        self.model = nn.Sequential(
            *(Conv(3, 16, 3, 2), Conv(16, 32, 3, 2), C2f(32, 32, 1, True), Conv(32, 64, 3, 2), C2f(64, 64, 2, True)),
            *(Conv(64, 128, 3, 2), C2f(128, 128, 2, True), Conv(128, 256, 3, 2), C2f(256, 256, 1, True), SPPF(256)),
            *(nn.Upsample(None, 2), Concat(6), C2f(384, 128), nn.Upsample(None, 2), Concat(4), C2f(192, 64)),
            *(Conv(64, 64, 3, 2), Concat(12), C2f(192, 128), Conv(128, 128, 3, 2), Concat(9), C2f(384, 256), Detect(2)),
        )
        for layer in self.model:
            layer.f = getattr(layer, "f", -1)

    def forward(self, x):
        outputs = []
        for layer in self.model:
            outputs.append(x := layer(x if layer.f == -1 else [outputs[index] for index in layer.f]))
        return x


class SegmentationModel(DetectionModel):
    pass


class IterableSimpleNamespace(types.SimpleNamespace):
    pass


class CallsAClass:
    def __reduce__(self):
        return Concat, (4,)


class DillSet:
    """Pickles as dill pickles a set: a call of the type that `_load_type` returns."""

    def __reduce__(self):
        return DillType(), ([],)


class DillType:
    def __call__(self):
        pass

    def __reduce__(self):
        return _load_type, ("set",)


def _load_type(name):
    raise AssertionError("called")


def check_requirements():
    raise AssertionError("called")


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = DetectionModel()
    with torch.no_grad():
        model(torch.rand(4, 3, 96, 96))  # gives BatchNorm statistics under which no layer's output fades
    return model.half().eval()


@pytest.fixture
def save(tmp_path):
    """Save a checkpoint whose classes claim to be Ultralytics', and leave no such module behind."""

    def write(**checkpoint):
        members = [Conv, Bottleneck, C2f, SPPF, Concat, Detect, DetectionModel, SegmentationModel, check_requirements]
        homes = dict.fromkeys(members, "ultralytics.nn.modules")
        homes |= {IterableSimpleNamespace: "ultralytics.utils", _load_type: "dill._dill"}
        with pytest.MonkeyPatch.context() as patch:
            for name in ("ultralytics", "ultralytics.nn", "dill", *set(homes.values())):
                patch.setitem(sys.modules, name, types.ModuleType(name))
            for member, home in homes.items():
                patch.setattr(member, "__module__", home)
                setattr(sys.modules[home], member.__name__, member)
            torch.save(checkpoint, tmp_path / "best.pt")
        return tmp_path / "best.pt"

    return write


def test_an_imitation_gives_the_same_outputs(model, save):
    stored = read_model(save(model=model, ema=None, train_args={"imgsz": [300, 400]}, license="AGPL-3.0"))
    assert (stored.card.arch, stored.card.class_names, stored.card.image_size) == ("yolov8n", ("cod", "hake"), 416)
    assert stored.card.provenance["weights_licence"] == "AGPL-3.0"
    assert {tensor.dtype for tensor in stored.weights.values()} == {torch.float32, torch.int64}
    images = torch.rand(2, 3, 64, 96)
    ((distances, logits),) = stored.network()(images)
    assert logits.std(1).min() > 0.05
    torch.testing.assert_close([distances.mT, logits.mT], model.float()(images), atol=1e-4, rtol=0)


def test_a_checkpoint_from_the_middle_of_training(model, save):
    model.args = IterableSimpleNamespace(project=PosixPath("runs"))
    model._non_persistent_buffers_set = DillSet()
    path = save(model=None, ema=model, best_fitness=np.float64(0.5), train_results={"loss": np.arange(3.0)})
    assert torch.equal(read_model(path).weights["backbone.stem.conv.weight"], model.model[0].conv.weight.float())
    with pytest.raises(UwdetError, match=r"--model\.weights"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    ("layer", "attribute", "value", "message"),
    [
        ("", "__class__", SegmentationModel, "segmentation model"),
        ("model.0", "act", nn.ReLU(), "layers of type ReLU"),
        ("model.0", "bn", None, "fused"),
        ("model.0", "bn", nn.BatchNorm2d(32), "YOLOv8 of another size"),
        ("model.9.cv1", "act", nn.Identity(), r"settings of model\.9\.cv1"),
        ("model.9.m", "kernel_size", 7, r"settings of model\.9"),
        ("model.12.m.0", "add", True, r"settings of model\.12\.m\.0"),
        ("model.10", "mode", "bilinear", r"settings of model\.10"),
        ("model.3.conv", "dilation", (2, 2), r"settings of model\.3\.conv"),
        ("model.11", "f", [-1, 5], "connected differently"),
        ("model.3", "conv", nn.Conv2d(32, 64, 5), r"differs from yolov8n at model\.3\.conv\.weight"),
        ("model.3", "gate", nn.Conv2d(64, 64, 1), r"differs from yolov8n at model\.3\.gate"),
        ("", "names", None, "not laid out as a model is"),
    ],
)
def test_another_task_or_a_modified_network_is_refused(model, save, layer, attribute, value, message):
    setattr(model.get_submodule(layer), attribute, value)
    with pytest.raises(UwdetError, match=message):
        read_model(save(model=model))


@pytest.mark.parametrize("extra", [check_requirements, CallsAClass(), PurePosixPath("runs")], ids=type)
def test_only_listed_names_pass_and_no_class_is_called(save, extra):
    with pytest.raises(UwdetError, match="Nothing in it was run"):
        read_model(save(model=Concat(4), extra=extra))


@pytest.mark.parametrize(("arch", "heads"), [("yolo11n", [""]), ("yolo26n", ["one2many_", "one2one_"])])
def test_raw_outputs_of_real_checkpoints(shared, arch, heads):
    stored = read_model(shared / f"reference/{arch}-aquarium.pt")
    assert (stored.card.arch, stored.card.image_size, stored.card.class_names[4]) == (arch, 320, "shark")
    reference = np.load(shared / f"reference/{arch}-outputs.npz")
    with torch.no_grad():
        outputs = stored.network()(to_network_input(torch.from_numpy(reference["images"])))
    for head, (distances, logits) in zip(heads, outputs, strict=True):
        np.testing.assert_allclose(distances.mT, reference[f"{head}boxes"], atol=1e-3, rtol=0)
        np.testing.assert_allclose(logits.mT, reference[f"{head}logits"], atol=1e-3, rtol=0)
    assert "ultralytics" not in sys.modules


@pytest.mark.parametrize("arch", ["yolo11n", "yolo26n"])
def test_detections_of_real_checkpoints(shared, arch):
    reference = np.load(shared / f"reference/{arch}-outputs.npz")
    detector = load(shared / f"reference/{arch}-aquarium.pt", score_threshold=0.05, device="cpu")
    assert len(reference["detections"]) > 10
    for index, found in enumerate(detector.detect_batch(list(reference["images"]))):
        expected = reference["detections"][reference["detections"][:, 0] == index]
        assert found.class_ids.tolist() == expected[:, 6].tolist()
        np.testing.assert_allclose(found.scores, expected[:, 5], atol=1e-4)
        np.testing.assert_allclose(found.xyxy, expected[:, 1:5].clip(0, [320, 256, 320, 256]), atol=1e-2)
