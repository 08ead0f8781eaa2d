import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.split import Split
from lightning_uwdet.formats import coco_results
from lightning_uwdet.formats.coco_results import read_coco_results, result_ids, write_coco_results
from tests.analysis.scored_scenes import NAMES, random_scenes

ENTRY = {"image_id": 0, "category_id": 7, "bbox": [1, 2, 3, 4], "score": 0.5}


def split_of(images):
    return Split(tuple(images), NAMES, (7, 3, 9))


@pytest.fixture
def read(tmp_path):
    """Read text or entries for three images, whose ids 0, 1 and 2 are not the numbers in their names."""
    image = random_scenes(0, 1, 1)[0][0]
    split = split_of(replace(image, image_id=n, path=Path(f"00{2 - n}.jpg")) for n in range(3))

    def run(content, **options):
        (tmp_path / "r.json").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return read_coco_results(tmp_path / "r.json", split, **options)

    return run


@given(st.integers(0, 1000), st.booleans())
def test_round_trip(tmp_path_factory, seed, own_ids):
    images, predictions = random_scenes(seed, 5, 6, tied=False)
    path, split = tmp_path_factory.getbasetemp() / "round.json", split_of(images)
    write_coco_results(path, zip(result_ids(split, own_ids=own_ids), predictions, strict=True), split.category_ids)
    assert len(json.loads(path.read_text())) == sum(map(len, predictions))
    for written, found in zip(predictions, read_coco_results(path, split, own_ids=own_ids), strict=True):
        assert np.array_equal(written.xyxy, found.xyxy) and np.array_equal(written.class_ids, found.class_ids)
        assert np.allclose(written.scores, found.scores)


@pytest.mark.parametrize(
    ("image_id", "own_ids", "index"),
    [(0, True, 0), ("0", True, 0), (0, False, 2), ("000", True, 2), ("000.jpg", True, 2)],
)
def test_images_are_named_by_id_or_by_file(read, image_id, own_ids, index):
    found = read([ENTRY | {"image_id": image_id}], own_ids=own_ids)
    assert [len(entry) for entry in found] == [int(n == index) for n in range(3)]
    assert found[index].xyxy.tolist() == [[1, 2, 4, 6]]


@pytest.mark.parametrize("extra", [{}, {"note": "}, {", "parts": [{"a": 1}, {"b": 2}]}])
def test_pieces_give_the_whole_even_if_cut_inside_an_entry(read, monkeypatch, extra):
    monkeypatch.setattr(coco_results, "_PIECE_BYTES", 1)
    text = json.dumps([ENTRY | extra | {"score": n / 8} for n in range(8)], indent=1)
    assert read(f"\ufeff{text}")[0].scores.tolist() == [n / 8 for n in range(8)]


def test_an_empty_list_is_no_detections(read):
    assert [len(entry) for entry in read([])] == [0, 0, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([ENTRY | {"category_id": 0}], r"category_id '0' is not among the dataset's categories \(7, 3, 9\)"),
        ([ENTRY | {"image_id": 55}], "image_id '55' is not among"),
        ([ENTRY | {"score": 87}], "score between 0 and 1"),
        ([ENTRY | {"bbox": [5, 5, -1, 2]}], "width and height"),
        ([ENTRY, {"image_id": 0}], r"missing required field `category_id` - at `\$\[1\]`"),
        ({"annotations": []}, "not a COCO results file"),
        (json.dumps([ENTRY])[:-9], "truncated"),
    ],
)
def test_faults_are_named(read, content, cause):
    with pytest.raises(UwdetError, match=cause):
        read(content)
