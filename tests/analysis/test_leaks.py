from pathlib import Path

import cv2
import numpy as np
import pytest

from lightning_uwdet.analysis.leaks import MatchKind, find_matches, leaked_images
from lightning_uwdet.analysis.provenance import ImageNames, source_name
from lightning_uwdet.analysis.similarity import COPY_SIMILARITY, copies, signatures
from lightning_uwdet.formats.datasets import read_dataset
from lightning_uwdet.formats.image_scan import scan_images
from tests.formats.sample_datasets import flat_yolo, picture, save, write


def scene(seed):
    return picture(seed, 256, 192)


def leaks_between(root, train, val):
    pictures = {
        f"{name}/{index:03}.jpg": pixels
        for name, part in (("train", train), ("val", val))
        for index, pixels in enumerate(part)
    }
    dataset = read_dataset(flat_yolo(root, pictures))
    return leaked_images(dataset.split("train"), dataset.split("val"))


def test_copies_are_found_and_described(tmp_path):
    changes = {
        "a.jpg": (lambda pixels: pixels[:, ::-1], "mirrored"),
        "b.png": (lambda pixels: pixels[::-1], "flipped"),
        "c.jpg": (lambda pixels: np.rot90(pixels, 1), "turned"),
        "d.jpg": (lambda pixels: np.rot90(pixels, 2), "turned"),
        "e.jpg": (lambda pixels: np.rot90(pixels, 3), "turned"),
        "f.jpg": (lambda pixels: pixels.transpose(1, 0, 2), "turned and mirrored"),
        "g.jpg": (lambda pixels: np.rot90(pixels, 1)[:, ::-1], "turned and mirrored"),
        "h.webp": (lambda pixels: cv2.resize(pixels, (100, 100), interpolation=cv2.INTER_AREA), ""),
        "i.jpg": (lambda pixels: cv2.resize(pixels, (1000, 750)), ""),
        "j.jpg": (lambda pixels: (pixels * (0.5, 0.7, 0.8) + 20).astype(np.uint8), ""),
        "k.jpg": (lambda pixels: cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 25])[1], 1), ""),
    }
    pictures = {f"train/{index:02}.jpg": scene(index) for index in range(12)}
    pictures |= {f"val/{name}": change(scene(index)) for index, (name, (change, _)) in enumerate(changes.items())}
    dataset = read_dataset(flat_yolo(tmp_path, pictures | {"val/same.jpg": scene(11), "val/unseen.jpg": scene(99)}))
    for _ in ("computed", "cached"):
        matches = find_matches(dataset.split("train").images, dataset.split("val").images)
        assert [int(match.seen.path.stem) for match in matches] == list(range(12))
        assert [match.change for match in matches[:11]] == [change for _, change in changes.values()]
        assert [match.kind for match in matches] == [MatchKind.PICTURE] * 11 + [MatchKind.IDENTICAL]


def with_bars(pixels):
    return np.pad(pixels, ((40, 40), (0, 0), (0, 0)))


def with_caption(pixels):
    return cv2.putText(pixels, "ROV 2  12.5 m", (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))


@pytest.mark.parametrize("frame", [np.asarray, with_bars, with_caption])
def test_different_scenes_in_similar_water_are_no_leaks(tmp_path, frame):
    pictures = [frame(scene(seed)) for seed in range(80)]
    assert not leaks_between(tmp_path, pictures[:50], pictures[50:]).any()


def test_featureless_pictures_are_no_copies_of_one_another(tmp_path):
    random = np.random.default_rng(0)
    y, x = np.mgrid[-1:1:192j, -1:1:256j]
    lights = [0 * x + 90, 120 - 60 * y, 120 + 40 * (x + y), 160 - 60 * (x**2 + y**2), 200 * np.exp(-(x**2) - y**2)]
    train, val = (
        [
            (light * gain + random.normal(0, noise, x.shape)).clip(0, 255).astype(np.uint8)
            for light in lights
            for noise in (0, 3)
        ]
        for gain in (1, 0.9)
    )
    assert not leaks_between(tmp_path, train, val).any()


def test_equal_blank_files_leak_only_if_they_have_objects(tmp_path):
    black = np.zeros((40, 40, 3), np.uint8)
    flat_yolo(tmp_path, {"train/a.jpg": black, "val/b.jpg": black, "val/c.jpg": black})
    write(tmp_path / "val/b.txt", "")
    dataset = read_dataset(tmp_path)
    assert leaked_images(dataset.split("train"), dataset.split("val")).tolist() == [False, True]


def test_a_replaced_image_is_not_answered_from_the_cache(tmp_path):
    assert leaks_between(tmp_path, [scene(0)], [scene(0)[::-1]]).all()
    assert not leaks_between(tmp_path, [scene(0)], [scene(1)]).any()


def test_the_search_finds_what_comparing_every_orientation_of_every_pair_does():
    random = np.random.default_rng(0)
    originals = random.uniform(0, 255, (40, 32, 32))
    noisy = [originals[random.integers(40)] + random.normal(0, random.uniform(0, 40), (32, 32)) for _ in range(300)]
    thumbnails = np.array([np.rot90(image.T if index % 3 else image, index) for index, image in enumerate(noisy)])
    described = signatures(thumbnails)
    turned = [signatures(np.rot90(side, turns, (1, 2))) for side in (thumbnails, thumbnails.mT) for turns in range(4)]
    best = np.max([np.einsum("aij,bij->ab", variant, described) for variant in turned], axis=0)
    expected = {tuple(pair) for pair in np.argwhere(np.tril(best, -1) >= COPY_SIMILARITY).tolist()}
    assert len(expected) > 200
    assert {(index, other) for index, others, _ in copies(described) for other in others.tolist()} == expected


def test_matches_by_name_are_kept_apart_from_leaks(tmp_path):
    train = ["photo7_jpg.rf.0a1b", "GX01_MP4-12_jpg.rf.2c3d", "dive3_frame_0010", "0001", "IMG_1"]
    val = [
        "photo7__fliph_jpg.rf.4e5f",
        "GX01_MP4-40_jpg.rf.6a7b",
        "dive3_frame_0900",
        "dive4_frame_0010",
        "0001",
        "IMG_2",
    ]
    names = [f"train/{name}.jpg" for name in train] + [f"val/{name}.jpg" for name in val]
    dataset = read_dataset(flat_yolo(tmp_path, {name: scene(seed) for seed, name in enumerate(names)}))
    matches = find_matches(dataset.split("train").images, dataset.split("val").images)
    assert {(match.held_out.path.stem, match.seen.path.stem, match.kind) for match in matches} == {
        (val[0], train[0], MatchKind.SOURCE),
        (val[1], train[1], MatchKind.CLIP),
        (val[2], train[2], MatchKind.CLIP),
    }
    assert not leaked_images(dataset.split("train"), dataset.split("val")).any()


@pytest.mark.parametrize("name", ["reef 4 - Copy", "Reef 4_aug2", "reef 4_rot90_flipped", "reef 4_JPG_jpg.rf.9f8e"])
def test_marks_of_derived_files(name):
    assert source_name(Path(f"{name}.jpg")) == "reef 4"


def test_numbered_frames_form_a_clip_until_the_scene_changes(tmp_path):
    frames = [np.roll(scene(number // 6), 2 * number, axis=1) for number in range(12)]
    paths = [save(tmp_path / f"{number * 5}.jpg", frame) for number, frame in enumerate(frames)]
    clips = ImageNames(paths).clips(signatures(scan_images(paths).thumbnails))
    assert None not in clips and clips == [clips[0]] * 6 + [clips[6]] * 6 and clips[0] != clips[6]


def test_real_datasets(shared):
    debris, aquarium = (read_dataset(shared / "data" / name) for name in ("debris", "aquarium"))
    assert leaked_images(aquarium.split("train"), aquarium.split("val")).sum() <= 2
    leaked = leaked_images(debris.split("train"), debris.split("val"))
    # The publisher's names, which the search never sees, tell which images are flipped copies.
    sources = {source_name(image.path) for image in debris.split("train").images}
    named = np.array([source_name(image.path) in sources for image in debris.split("val").images])
    assert leaked.sum() >= 760 and (leaked & named).sum() >= 0.98 * named.sum()
