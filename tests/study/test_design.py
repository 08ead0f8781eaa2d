from pathlib import Path

import pytest

from lightning_uwdet.cli import study_worker
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.study import variants
from lightning_uwdet.study.design import read_design
from lightning_uwdet.study.runner import device_slots

SHIPPED = sorted((Path(__file__).parents[2] / "configs/studies").glob("*.yaml"))


@pytest.fixture
def design_of(tmp_path):
    def read(text):
        (tmp_path / "study.yaml").write_text(text)
        return read_design(tmp_path / "study.yaml")

    return read


@pytest.fixture
def check(monkeypatch, scenes, tmp_path):
    """Check variants with the real `fit`, in this process."""
    monkeypatch.setattr(variants, "ask_worker", lambda _task, request, _log: study_worker.check(**request))
    small = [f"--data.path={scenes}", "--data.image_size=64", "--data.batch_size=2", "--model.pretrained=false"]
    return lambda design, *flags: variants.check_variants(design, [*small, *flags], tmp_path / "log")[0]


def test_names_are_kept_as_written(design_of):
    design = design_of("baseline: 1.50\nvariants:\n  no:\n  1.50: {model.arch: x}")
    assert (list(design.variants), design.baseline, design.seeds) == (["no", "1.50"], "1.50", (0, 1, 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("variants: [a, b]", "needs `variants`"),
        ("variants: {a: , b: , a: }", "same name"),
        ("variants: {a: cbam}", "variant 'a': write settings"),
        ("variants: {a: {modle.arch: x}}", "no key named 'modle.arch'"),
        ("variants: {a: }\nseed: 1", "Closest match: 'seeds'"),
        ("variants: {cbam: }\nbaseline: CBAM", "Closest match: 'cbam'"),
        ("variants: {a: }\nseeds: [1, 1]", "different whole numbers"),
        ("variants: {a: }\nseeds: 3", "must be a list"),
        ("variants: {a: {extends: absent.yaml}}", "does not exist"),
    ],
)
def test_faults_are_named(design_of, text, cause):
    with pytest.raises(UwdetError, match=cause):
        design_of(text)


def test_the_study_overrides_the_shared_protocol_and_a_variant_the_study(design_of, check, tmp_path):
    (tmp_path / "protocol.yaml").write_text("model: {arch: yolo11n}\ntrainer: {max_epochs: 100}")
    (tmp_path / "long.yaml").write_text("extends: protocol.yaml\ntrainer: {max_epochs: 9}")
    design = design_of("trainer.max_epochs: 5\nvariants: {a: {extends: protocol.yaml}, b: {extends: long.yaml}}")
    assert [variant.config["trainer"]["max_epochs"] for variant in check(design)] == [5, 9]


def test_the_faults_of_all_variants_come_at_once(design_of, check):
    with pytest.raises(UwdetError, match=r"(?s)'a': .*Closest match: 'cbam'.*'b': .*max_epoch"):
        check(design_of("variants: {a: {model.blocks.context: cbma}, b: {trainer.max_epoch: 1}}"))


def test_the_digest_follows_the_users_code_and_what_it_imports(design_of, check, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "study_lab_parts.py").write_text("def halve(x):\n    return x / 2\n")
    (tmp_path / "study_lab.py").write_text(
        "import json\nfrom torch import nn\nfrom study_lab_parts import halve\n\n"
        "class Gate(nn.Identity):\n    def forward(self, x):\n        return halve(x)\n"
    )
    (variant,) = check(design_of("variants: {a: {model.arch: yolo11n, model.blocks.p5_post: study_lab.Gate}}"))
    assert variant.imports == ["study_lab"]
    assert [Path(source).stem for source in variant.sources] == ["study_lab", "study_lab_parts"]
    before = variant.digest({})
    (tmp_path / "study_lab_parts.py").write_text("def halve(x):\n    return x / 3\n")
    assert variant.digest({}) != before


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_studies_pass_the_check(check, path):
    design = read_design(path)
    flags = ["--trainer.deterministic=false"]
    if path.stem in ("aquarium", "fish_table3"):  # freezing needs pretrained weights, which tests do not download
        flags.append("--trainer.callbacks=null")
    assert len({variant.digest({}) for variant in check(design, *flags)}) == len(design.variants)


def test_slots_spread_over_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert device_slots(3, [0, 2], 2) == ["4", "7", "4", "7"]
    assert device_slots(0, None, 2) == [None, None]
    with pytest.raises(UwdetError, match="can see 3"):
        device_slots(3, [3], 1)
