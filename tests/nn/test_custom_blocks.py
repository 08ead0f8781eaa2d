"""A user's own block: named by the user, and named by a model file."""

import sys
import types

import pytest
import torch
from torch import nn

from lightning_uwdet import UwdetError, build_block
from lightning_uwdet.core import trust
from lightning_uwdet.nn.blocks import BLOCKS, custom

MY_LAB = """
from torch import nn
from torch.nn import Dropout2d

class Gate(nn.Module):
    def __init__(self, channels, *, kernel=1):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(channels, channels, kernel, padding="same"), nn.BatchNorm2d(channels))
    def forward(self, x):
        return x * self.layers(x).sigmoid()

class Halves(Gate):
    def forward(self, x):
        return x[:, :, ::2]

class Pair(Gate):
    def forward(self, x):
        return x, x

class Breaks(Gate):
    def forward(self, x):
        raise ArithmeticError("cannot divide the window")

class NoWidth(nn.Module):
    def __init__(self):
        super().__init__()

def make_gate(channels):
    raise AssertionError("called")
"""


@pytest.fixture(autouse=True)
def _my_lab(tmp_path, monkeypatch):
    """An importable module that nothing has imported or trusted yet."""
    (tmp_path / "my_lab.py").write_text(MY_LAB)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(custom, "_chosen", {})
    monkeypatch.setattr(trust, "_trusted", set())
    yield
    sys.modules.pop("my_lab", None)


def test_import_path_with_options_and_the_detector_batch_norm():
    convolution, norm = build_block("my_lab.Gate(kernel=3)", 24).layers
    assert convolution.weight.shape == (24, 24, 3, 3)
    assert (norm.eps, norm.momentum) == (1e-3, 0.03)
    assert norm.training
    assert norm.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_lab.Gaet", "Closest match: 'Gate'"),
        ("my_lba.Gate", "cannot import 'my_lba'"),
        ("my_lab.Gate(kernal=3)", "Closest match: 'kernel'"),
        ("my_lab.Halves", r"keep its input's shape.*into \(2, 8, 8, 24\)"),
        ("my_lab.Pair", "into a tuple"),
        ("my_lab.Breaks", "Breaks fails on .* cannot divide the window"),
        ("my_lab.NoWidth", r"cannot build NoWidth\(8\)"),
        ("my_lab.make_gate", "not a subclass of torch.nn.Module"),
        (nn.ReLU(), "Give the class itself"),
    ],
)
def test_a_faulty_block_is_explained(name, message):
    with pytest.raises(UwdetError, match=message):
        build_block(name, 8)


def test_a_file_imports_nothing_and_works_once_the_user_has():
    with pytest.raises(UwdetError, match="--import my_lab"):
        build_block("my_lab.Gate", 8, allow_import=False)
    assert "my_lab" not in sys.modules
    import my_lab

    assert isinstance(build_block("my_lab.Gate(kernel=3)", 8, allow_import=False), my_lab.Gate)
    with pytest.raises(UwdetError, match="not a subclass"):
        build_block("my_lab.make_gate", 8, allow_import=False)
    with pytest.raises(UwdetError, match="no class named 'Gone'"):
        build_block("my_lab.Gone", 8, allow_import=False)


def test_a_file_cannot_wake_a_lazy_module(monkeypatch):
    lazy, asked = types.ModuleType("lazy_lab"), []
    lazy.__getattr__ = asked.append
    monkeypatch.setitem(sys.modules, "lazy_lab", lazy)
    with pytest.raises(UwdetError):
        build_block("lazy_lab.deep.Gate", 8, allow_import=False)
    assert not asked


@pytest.mark.parametrize("name", ["torch.nn.Dropout2d", "my_lab.Dropout2d", "my_lab.nn.Dropout2d(inplace=true)"])
def test_a_file_cannot_construct_a_library_class_that_happens_to_be_imported(name, monkeypatch):
    import my_lab  # noqa: F401

    constructed = []
    monkeypatch.setattr(nn.Dropout2d, "__init__", lambda *arguments, **options: constructed.append(options))
    with pytest.raises(UwdetError, match=r"--import torch\.nn\.modules\.dropout"):
        build_block(name, 8, allow_import=False)
    assert not constructed


def test_a_file_cannot_construct_this_packages_other_modules():
    with pytest.raises(UwdetError, match="never chooses what code runs"):
        build_block("lightning_uwdet.nn.layers.ConvUnit(out_channels=8)", 8, allow_import=False)


@pytest.mark.parametrize("vouch", [lambda: trust.trust_module("torch.nn"), lambda: build_block("torch.nn.PReLU", 4)])
def test_a_library_class_opens_once_the_user_has_named_it(vouch):
    vouch()
    assert build_block("torch.nn.PReLU", 8, allow_import=False).weight.shape == (8,)


def test_a_built_in_class_opens_by_its_path():
    path = f"{BLOCKS['cbam'].__module__}.CBAM"
    assert isinstance(build_block(path, 16, allow_import=False), BLOCKS["cbam"])


def test_a_class_of_the_training_script(monkeypatch):
    with pytest.raises(UwdetError, match="Define or import ScriptGate in the script"):
        build_block("__main__.ScriptGate", 8, allow_import=False)
    gate = type("ScriptGate", (nn.PReLU,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "ScriptGate", gate, raising=False)
    assert isinstance(build_block("__main__.ScriptGate", 8, allow_import=False), gate)


def test_a_class_defined_in_a_function_opens_where_it_was_used():
    class Local(nn.PReLU):
        pass

    path = f"{Local.__module__}.{Local.__qualname__}"
    with pytest.raises(UwdetError, match="defined inside a function"):
        build_block(path, 8, allow_import=False)
    build_block(Local, 8)
    assert isinstance(build_block(path, 8, allow_import=False), Local)


def test_the_trial_pass_leaves_the_random_stream_alone():
    class Noisy(nn.Identity):
        def forward(self, x):
            return x + torch.rand_like(x)

    before = torch.get_rng_state()
    build_block(Noisy, 8)
    assert torch.equal(torch.get_rng_state(), before)
