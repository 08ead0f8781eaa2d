import pickle
import struct
import zlib

import cv2
import numpy as np
import pytest

from lightning_uwdet.core.images import ImageError, decode_image, list_images, read_image, write_image
from tests.formats.sample_datasets import picture, save, save_turned, write


def difference(first, second):
    assert first.shape == second.shape and first.dtype == second.dtype == np.uint8
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("name", ["a.png", "b.TIFF", "c.bmp", "d.webp", "é ü.PNG"])
def test_lossless_formats_give_the_same_pixels(tmp_path, name):
    assert difference(read_image(save(tmp_path / name, picture(0), lossless=True)), picture(0)) == 0


def test_written_images_read_back(tmp_path):
    write_image(tmp_path / "é.png", picture(0))
    assert difference(read_image(tmp_path / "é.png"), picture(0)) == 0


def test_grey_is_expanded_and_transparency_dropped(tmp_path):
    colour = picture(0)
    assert difference(read_image(save(tmp_path / "grey.png", colour[..., 1])), colour[..., [1, 1, 1]]) == 0
    assert difference(read_image(save(tmp_path / "alpha.png", np.dstack([colour, colour[..., 0]]))), colour) == 0


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("gain", [257, 16, 1], ids=["16 bits", "12 bits in 16", "8 bits in 16"])
def test_deep_images_keep_their_brightness(tmp_path, suffix, gain):
    colour = picture(0)
    cv2.imwrite(str(tmp_path / f"colour{suffix}"), colour[..., ::-1].astype(np.uint16) * gain)
    cv2.imwrite(str(tmp_path / f"grey{suffix}"), colour[..., 1].astype(np.uint16) * gain)
    assert difference(read_image(tmp_path / f"colour{suffix}"), colour) == 0
    assert difference(read_image(tmp_path / f"grey{suffix}"), colour[..., [1, 1, 1]]) == 0


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_turns_pixels_and_size_alike(tmp_path, suffix, orientation):
    upright = picture(1, 161, 96)
    path = save_turned(tmp_path / f"a{suffix}", upright, orientation)
    assert difference(read_image(path), upright) < 4
    assert decode_image(path.read_bytes(), path, at_least=(20, 12))[1] == (161, 96)


def test_a_nearly_square_turned_image_keeps_its_size_when_reduced(tmp_path):
    path = save_turned(tmp_path / "a.jpg", picture(1, 160, 159), 6)
    assert decode_image(path.read_bytes(), path, at_least=(16, 16))[1] == (160, 159)


@pytest.mark.parametrize("size", [(50, 31), (101, 61), (403, 243), (500, 300)])
def test_a_requested_size_is_met_exactly(tmp_path, size):
    full = picture(2, 403, 243)
    expected = cv2.resize(full, size, interpolation=cv2.INTER_AREA)
    assert difference(read_image(save(tmp_path / "a.jpg", full, quality=95), size), expected) < 4


@pytest.mark.parametrize("size", [None, (10, 5)])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.95])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_a_file_cut_short_is_refused(tmp_path, suffix, kept, size):
    whole = save(tmp_path / f"a{suffix}", picture(0)).read_bytes()
    with pytest.raises(ImageError, match=rf"cut{suffix}: not a readable image") as caught:
        read_image(write(tmp_path / f"cut{suffix}", whole[: int(len(whole) * kept)]), size)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    png = save(tmp_path / "a.png", picture(0)).read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(ImageError, match="more than 160 megapixels"):
        read_image(write(tmp_path / "a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]))


def test_listing_follows_links_once_and_skips_litter(tmp_path):
    for name in ("set/b.JPG", "set/deep/a.png", "set/._b.JPG", "set/__MACOSX/c.jpg", "set/.git/d.jpg", "far/e.jpg"):
        write(tmp_path / name, "")
    (tmp_path / "set/folder.jpg").mkdir()
    (tmp_path / "set/link").symlink_to(tmp_path / "far")
    (tmp_path / "set/deep/loop").symlink_to(tmp_path / "set")
    found = [path.relative_to(tmp_path / "set").as_posix() for path in list_images(tmp_path / "set")]
    assert found == ["b.JPG", "deep/a.png", "link/e.jpg"]
