import av
import cv2
import numpy as np
import pytest

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.runtime.draw import draw_detections
from lightning_uwdet.video.deployments import find_deployments
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.reading import read_frames
from lightning_uwdet.video.writing import VideoWriter
from tests.videos import BLUE, RED, WATER, scene, stamp_of, stamped, write_video

ORANGE = (220, 120, 30)
# The share of red and blue in luma, and FFmpeg's number, for each standard.
MATRICES = {"bt601": (0.299, 0.114, 6), "bt709": (0.2126, 0.0722, 1), "bt2020": (0.2627, 0.0593, 9)}


def frames_of(path):
    return list(read_frames(find_deployments(path)[0]))


def flat_frame(size, matrix, *, is_full=False, bits=8, is_tagged=True):
    """A frame of ORANGE, by the standard's own formula."""
    (red, green, blue), (of_red, of_blue, tag) = np.array(ORANGE) / 255, MATRICES[matrix]
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    chroma = np.array([(blue - luma) / (2 - 2 * of_blue), (red - luma) / (2 - 2 * of_red)])
    levels = [255 * luma, *(128 + 255 * chroma)] if is_full else [16 + 219 * luma, *(128 + 224 * chroma)]
    frame = av.VideoFrame(*size, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, level in zip(frame.planes, levels, strict=True):
        np.frombuffer(plane, "u1" if bits == 8 else "<u2")[:] = round(level * 2 ** (bits - 8))
    if is_tagged:
        frame.colorspace, frame.color_range = tag, 2 if is_full else 1
    return Frame(frame)


def assert_orange(image):
    assert np.abs(image.astype(int) - ORANGE).max() <= 4


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("bits", [8, 10])
def test_colours_follow_the_tags_when_read_and_when_written(tmp_path, matrix, is_full, bits):
    frame = flat_frame((128, 96), matrix, is_full=is_full, bits=bits)
    for size in (None, (64, 48), (51, 37)):
        assert_orange(frame.pixels(size))
    with VideoWriter(tmp_path / "out.mp4") as writer:
        writer.write_drawn(frame, Detections.empty(), [])
    assert np.abs(frames_of(tmp_path / "out.mp4")[0].pixels().astype(int) - ORANGE).max() <= 6


@pytest.mark.parametrize(("size", "matrix"), [((1280, 720), "bt709"), ((720, 576), "bt601")])
def test_untagged_colours_go_by_size(size, matrix):
    frame = flat_frame(size, matrix, is_tagged=False)
    assert_orange(frame.pixels())
    assert_orange(frame.pixels((320, 180)))


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "libx264", "yuv444p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.mkv", "ffv1", "yuv420p10le"),
        ("a.mkv", "ffv1", "bgr0"),
        ("a.mkv", "ffv1", "gray"),
    ],
)
def test_odd_sizes_in_any_pixel_format_are_read_and_drawn(tmp_path, name, codec, pixel_format):
    picture = scene((ORANGE, (0, 0, 50, 40)), size=(101, 75))
    (frame,) = frames_of(write_video(tmp_path / name, lambda _: picture, [0], codec=codec, pixel_format=pixel_format))
    if pixel_format == "gray":
        picture = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    with VideoWriter(tmp_path / "out.mp4") as writer:
        writer.write_drawn(frame, Detections.empty(), [])
    (written,) = frames_of(tmp_path / "out.mp4")
    assert (frame.size, written.size) == ((101, 75), (102, 76))
    for image in (frame.pixels(), frame.pixels((33, 25)), written.pixels()):
        assert np.abs(image[[3, -3], [3, -3]].astype(int) - picture[[3, -3], [3, -3]]).max() <= 7


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_rotation_tag_is_applied_as_opencv_applies_it(tmp_path, rotation):
    picture = scene((RED, (0, 0, 40, 30)), (BLUE, (90, 0, 128, 20)))
    path = write_video(tmp_path / "a.mp4", lambda _: picture, [0, 0.1], rotation=rotation)
    frame = frames_of(path)[0]
    with VideoWriter(tmp_path / "out.mp4") as writer:
        writer.write_drawn(frame, Detections.empty(), [])
    assert frame.size == (128, 96)
    theirs = cv2.VideoCapture(str(path)).read()[1][..., ::-1]
    for image in (theirs, frame.pixels(), frames_of(tmp_path / "out.mp4")[0].pixels()):
        assert np.abs(image.astype(int) - picture).mean() < 5
    assert np.abs(frame.pixels((64, 48)).astype(int) - picture[::2, ::2]).mean() < 8


def test_an_interlaced_frame_shows_a_moving_object_once(tmp_path):
    woven = scene(((255, 255, 255), (10, 30, 40, 60)))
    woven[1::2] = scene(((255, 255, 255), (70, 30, 100, 60)))[1::2]
    options = {"x264-params": "interlaced=1", "crf": "10"}
    frame = frames_of(write_video(tmp_path / "a.MTS", lambda _: woven, [0, 0.1, 0.2], options=options))[0]
    for image, scale in ((frame.pixels(), 1), (frame.pixels((64, 48)), 2)):
        assert image[34 // scale : 56 // scale, 24 // scale].min() > 230
        # Brightness alone, because making the clip blends the two fields' colours.
        assert np.abs((image[34 // scale : 56 // scale, 84 // scale].astype(int) - WATER).mean(axis=1)).max() < 12


def test_the_written_video_is_what_browsers_play_and_keeps_its_times(tmp_path):
    times = [5, 5.04, 5.5, 5.6, 6.3]
    with VideoWriter(path := tmp_path / "out.mp4") as writer:
        for time in times:
            writer.write(stamped(time, (129, 97)), time)
    frames = frames_of(path)
    assert [5 + frame.time for frame in frames] == pytest.approx(times)
    assert [stamp_of(frame.pixels()) for frame in frames] == times
    assert frames[-1].seconds == pytest.approx(0.7)
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 130, 98)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_boxes_on_video_look_like_boxes_on_an_image_and_shrink_with_it(tmp_path):
    boxes = np.array([[400, 100, 900, 300], [-20, -5, 200, 120], [3700, 300, 3900, 500]])
    found, names = Detections(boxes, [0, 1, 4], [0.9, 0.5, 0.3], [7, 8, 9]), ["cod", "morue é", "", "", "eel"]
    with VideoWriter(tmp_path / "out.mp4") as writer:
        writer.write_drawn(Frame(av.VideoFrame.from_ndarray(scene(size=(3840, 400)), "rgb24")), found, names)
    plain = scene(size=(1920, 200))
    expected = draw_detections(plain, Detections(boxes / 2, found.class_ids, found.scores, found.track_ids), names)
    is_drawn = (expected != plain).any(axis=2)
    error = np.abs(frames_of(tmp_path / "out.mp4")[0].pixels().astype(int) - expected)
    assert is_drawn[50:150, 200].all()
    assert error[is_drawn].mean() < 25
    assert error[~is_drawn].mean() < 4


def test_a_writer_leaves_no_file_without_pictures_and_reports_a_failed_write(tmp_path):
    VideoWriter(tmp_path / "out.mp4").close()
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError), VideoWriter(tmp_path / "nowhere/out.mp4") as writer:
        writer.write(scene(), 0)
