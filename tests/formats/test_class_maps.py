import pytest

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.class_maps import match_classes
from lightning_uwdet.formats.datasets import read_dataset
from tests.formats.sample_datasets import coco


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Its first image has a crab and a fish, and its second a crowd of fish. The category ids are 5 and 9."""

    def mark_crowd(document):
        for annotation in document["annotations"][2:]:
            annotation["iscrowd"] = 1

    return read_dataset(coco(tmp_path_factory.mktemp("coco"), ids=(5, 9), edit=mark_crowd))


@pytest.mark.parametrize(
    ("model_classes", "class_map", "labels", "ignored", "category_ids"),
    [
        (["fish", "eel", "Crab"], None, [2, 0], [0], (9, 11, 5)),
        (["cod", "crab"], {"fish": "cod"}, [1, 0], [0], (9, 5)),
        (["animal"], {"fish": "animal", "crab": "animal"}, [0, 0], [0], (5,)),
        (["crab"], {"fish": None}, [0], [], (5,)),
        (["crab", "fish"], {"fish": "crab", "crab": "fish"}, [1, 0], [0], (9, 5)),
    ],
    ids=["by name", "rename", "merge", "drop", "swap"],
)
def test_relabelling(dataset, model_classes, class_map, labels, ignored, category_ids):
    split = match_classes(dataset.split("train"), model_classes, class_map)
    assert (split.images[0].labels.class_ids.tolist(), split.images[1].ignored.class_ids.tolist()) == (labels, ignored)
    assert (split.class_names, split.category_ids) == (tuple(model_classes), category_ids)


def test_objects_of_an_unknown_class_are_never_dropped_silently(dataset):
    with pytest.raises(UwdetError, match=r"no class named 'fish'. Closest match: 'fishes'.*class_map"):
        match_classes(dataset.split("train"), ["crab", "fishes"])
    assert len(match_classes(dataset.split("val"), ["crab"]).images[0].labels) == 1  # val has no fish


def test_a_typo_in_the_map_is_caught(dataset):
    with pytest.raises(UwdetError, match=r"no class named 'carb'. Closest match: 'crab'"):
        match_classes(dataset.split("val"), ["crab"], {"carb": None})
