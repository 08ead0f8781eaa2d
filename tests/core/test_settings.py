import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet import UwdetError
from lightning_uwdet.core.calls import parse_call
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.configs import config_chain, find_config
from lightning_uwdet.core.outputs import numbered_folder, output_folder, replace_atomically

literals = st.one_of(st.integers(), st.booleans(), st.text(), st.tuples(st.integers(), st.floats(-9, 9)))


@given(st.dictionaries(st.sampled_from(["size", "rate", "mode"]), literals))
def test_a_call_reads_back_its_keywords(options):
    text = f"my_lab.Gate({', '.join(f'{key}={value!r}' for key, value in options.items())})"
    assert parse_call(text) == ("my_lab.Gate", options)


@pytest.mark.parametrize("text", ["cbam(8)", "cbam(r=open('x'))", "a().b", "cbam(", "", "cbam(**{})", "1 + 1"])
def test_a_call_is_never_evaluated(text):
    with pytest.raises(UwdetError, match="cannot read"):
        parse_call(text)


def test_a_card_survives_json_and_a_later_version_is_refused():
    card = ModelCard("yolo11n", ("cod", "crabe doré"), 320, {"context": "cbam"}, category_ids=(3, 7))
    assert ModelCard.from_dict(json.loads(json.dumps(card.to_dict()))) == card
    with pytest.raises(UwdetError, match="format version 2"):
        ModelCard.from_dict(replace(card, format_version=2).to_dict())


def test_configs_extend_each_file_once_and_refuse_a_cycle(tmp_path):
    for name, text in {"a": "", "b": "extends: a.yaml", "c": "extends: [a.yaml, b.yaml]"}.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    assert [path.stem for path in config_chain(tmp_path / "c.yaml")] == ["a", "b", "c"]
    (tmp_path / "a.yaml").write_text("extends: c.yaml")
    with pytest.raises(UwdetError, match="extends itself"):
        config_chain(tmp_path / "c.yaml")


def test_a_shipped_config_is_found_by_name_unless_the_user_has_such_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "default").mkdir()
    (tmp_path / "mine.yaml").write_text("extends: debris/rfa")
    assert [path.stem for path in config_chain("mine.yaml")][-3:] == ["protocol", "rfa", "mine"]
    assert find_config("default") == find_config("configs/default.yaml") == find_config("default.yaml")
    (tmp_path / "default.yaml").write_text("")
    assert find_config("default.yaml").resolve() == tmp_path / "default.yaml"
    with pytest.raises(UwdetError, match="Closest match: 'quickstart'"):
        find_config("quickstrat")


def test_results_are_never_overwritten(tmp_path):
    assert [numbered_folder(tmp_path, "fit").name for _ in range(2)] == ["fit-1", "fit-2"]
    with pytest.raises(UwdetError, match="already holds"):
        output_folder(tmp_path, "predict")


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "last.ckpt"
    path.write_bytes(b"whole")
    with pytest.raises(OSError, match="full"), replace_atomically(path) as file:
        file.write(b"par")
        raise OSError("disk full")
    assert [(entry.name, entry.read_bytes()) for entry in tmp_path.iterdir()] == [("last.ckpt", b"whole")]
