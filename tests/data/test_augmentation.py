import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet import Augmentation, Detections, UwdetError
from lightning_uwdet.core.images import write_image
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.data.colour import add_water, jitter_hsv
from lightning_uwdet.data.datasets import TrainingPictures
from lightning_uwdet.data.image_cache import ImageCache
from lightning_uwdet.data.named_transforms import NamedTransforms
from lightning_uwdet.data.picture import IGNORED, Picture
from lightning_uwdet.data.sampler import Ticket

NO_COLOUR = {"hue": 0, "saturation": 0, "value": 0, "water": 0}
seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    """Black images with one rectangle each, whose class is its colour channel. The last is an ignored region."""
    folder, images = tmp_path_factory.mktemp("rectangles"), []
    for index, (width, height) in enumerate([(200, 120), (90, 160), (300, 300)]):
        left, top, right, bottom = width // 5, height // 2, width // 2, 4 * height // 5
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[top:bottom, left:right, index] = 255
        write_image(folder / f"{index}.png", pixels)
        boxes = Detections([[left, top, right, bottom]], [index])
        labels, ignored = (Detections.empty(), boxes) if index == 2 else (boxes, Detections.empty())
        images.append(LabelledImage(folder / f"{index}.png", width, height, labels, index, ignored))
    return Split(tuple(images), ("red", "green", "blue"), (0, 1, 2))


def picture_of(split, seed, progress=0.0, **settings):
    settings = Augmentation(**NO_COLOUR | {"window": None, "mosaic": 1} | settings)
    pictures = TrainingPictures(
        split, ImageCache(split.images, 128, 2**20), settings, settings.window or 128, np.ones(3)
    )
    return pictures[Ticket(seed % 3, (seed, 0, 0), progress)]


@pytest.mark.parametrize(
    "settings",
    [
        {"mosaic": 0},
        {"flip_vertical": 0.5},
        {"window": 96, "flip_vertical": 0.5},
        {"window": 96, "mosaic": 0},
        {"cutmix": 1, "mosaic": 0},
        {"copy_paste": 1},
        {"albumentations": ["RandomRotate90(p=1)", "Resize(height=80, width=200)"]},
    ],
    ids=str,
)
@given(seed=seeds)
def test_boxes_stay_on_their_objects(rectangles, settings, seed):
    image, boxes = picture_of(rectangles, seed, **settings)
    pixels = image.astype(int)
    is_object = (pixels - np.median(pixels, axis=2, keepdims=True)) > 127
    unlabelled = is_object.any(axis=2)
    for *xyxy, class_id in boxes:
        left, top, right, bottom = np.round(xyxy).astype(int)
        assert is_object[
            top + 2 : max(bottom - 2, 0), left + 2 : max(right - 2, 0), 2 if class_id == IGNORED else int(class_id)
        ].all()
        unlabelled[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
    # What is left over can only be slivers, each under a tenth of an object.
    assert unlabelled.sum() < 0.03 * unlabelled.size


def test_a_flip_alone_is_exact(rectangles):
    still = {"mosaic": 0, "scale": 0, "translate": 0}
    plain, mirrored = (picture_of(rectangles, 2, flip_horizontal=chance, **still) for chance in (0, 1))
    assert np.array_equal(plain.image[:, ::-1], mirrored.image)
    assert mirrored.boxes[0, [0, 2]] == pytest.approx(128 - plain.boxes[0, [2, 0]])


@pytest.mark.parametrize("mix", ["mosaic", "mixup", "cutmix", "copy_paste"])
def test_mixing_adds_objects_until_it_closes(rectangles, mix):
    def most_boxes(progress):
        settings = {"mosaic": 0, mix: 1, "close_mosaic": 0.2}
        return max(len(picture_of(rectangles, seed, progress, **settings).boxes) for seed in range(20))

    assert most_boxes(0.79) > 1
    assert most_boxes(0.8) == 1


def test_a_focused_window_holds_its_object(rectangles):
    found = [len(picture_of(rectangles, seed, window=64, mosaic=0, focus=1, scale=0).boxes) for seed in range(30)]
    assert found == [1] * 30


@given(seeds)
def test_brightness_is_multiplied_so_that_dark_water_stays_dark(seed):
    image = np.array([[[0] * 3, [10] * 3, [100] * 3]], np.uint8)
    jitter_hsv(image, 0, 0, 0.4, np.random.default_rng(seed))
    black, dark, light = image[0, :, 0].astype(int)
    assert black == 0
    assert 60 <= light <= 140
    assert dark == pytest.approx(light / 10, abs=1)


@given(seeds)
def test_water_lowers_contrast_and_red_most(seed):
    image = np.tile(np.array([40, 200], np.uint8)[:, None, None], (8, 16, 3))
    add_water(image, np.random.default_rng(seed))
    red, green, blue = np.ptp(image, axis=(0, 1)).astype(int)
    assert 0 < red <= min(green, blue) + 1
    assert max(green, blue) <= 160


def test_named_transforms_follow_the_seed_and_take_awkward_boxes():
    transform = NamedTransforms(["GaussNoise(p=1)"])
    boxes = np.array([[-0.01, 2, 10, 32.01, 1], [5, 5, 5, 9, 0]], np.float32)

    def noisy(seed, rows=boxes):
        return transform(Picture(np.full((32, 32, 3), 100, np.uint8), rows), np.random.default_rng(seed))

    assert np.array_equal(noisy(1).image, noisy(1).image)
    assert not np.array_equal(noisy(1).image, noisy(2).image)
    assert noisy(1).boxes.tolist() == [[0, 2, 10, 32, 1]]
    assert noisy(1, boxes[:0]).boxes.shape == (0, 5)


@pytest.mark.parametrize(
    ("call", "message"), [("GaussNoise(var_limit=(10, 50))", "var_limit"), ("Blurr", "Closest match: 'Blur'")]
)
def test_a_wrong_transform_or_keyword_is_refused(call, message):
    with pytest.raises(UwdetError, match=message):
        NamedTransforms([call])


def test_importing_albumentations_opens_no_connection():
    script = """
import os, sys
os.environ.pop("NO_ALBUMENTATIONS_UPDATE", None)
sys.addaudithook(lambda event, _: event in ("urllib.Request", "socket.connect") and os._exit(3))
from lightning_uwdet.data.named_transforms import NamedTransforms
NamedTransforms(["Blur"])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
