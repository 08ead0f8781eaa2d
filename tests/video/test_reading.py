import shutil
import socket
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_uwdet import UwdetError
from lightning_uwdet.video.decoding import Decoder
from lightning_uwdet.video.deployments import find_deployments
from lightning_uwdet.video.reading import frame_at, read_frames
from tests.videos import cut_short, damage, packet_at, stamp_of, stamped, steady, write_video

FAST_START = {"movflags": "+faststart"}
X264 = {"preset": "superfast", "sc_threshold": "0"}
KINDS = {
    "plain.mp4": {"container_options": FAST_START},
    "plain.mkv": {},
    "camcorder.MTS": {"options": X264 | {"x264-params": "interlaced=1:open-gop=1:bframes=2:b-adapt=0"}},
    "reordered.avi": {},
    "xvid.avi": {"codec": "mpeg4", "options": {"bf": "2", "b": "2M"}},
    "motion-jpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "gradual-refresh.mp4": {"options": X264 | {"x264-params": "intra-refresh=1:bframes=0"}},
    "hevc.mov": {"codec": "libx265", "options": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}},
    "dvd.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "vp8.webm": {"codec": "libvpx", "options": {"cpu-used": "8"}},
}


def record(path, seconds=6, *, first=0.0, shown=0.0, **options):
    """Write frames whose timestamps start at `first`, and which show the time since `-shown`."""
    return write_video(path, lambda time: stamped(time - first + shown), steady(seconds, start=first), **options)


def read(source, join="chapters", **window):
    """Return the stream and its frames, having checked that every second is counted once."""
    (deployment,) = find_deployments(source, join)
    stream = read_frames(deployment, **window)
    frames = list(stream)
    assert stream.analysed_seconds == pytest.approx(sum(frame.seconds for frame in frames))
    for gap in stream.gaps:
        assert not [frame for frame in frames if gap.end and gap.start <= frame.time < gap.end - 1e-6]
    if "duration" in window and None not in [gap.end for gap in stream.gaps]:
        assert stream.analysed_seconds + missing(stream) == pytest.approx(window["duration"], abs=0.005)
    return stream, frames


def missing(stream):
    return sum(gap.end - gap.start for gap in stream.gaps)


def bounds(stream):
    return [(round(gap.start, 2), gap.end and round(gap.end, 2)) for gap in stream.gaps]


def assert_times_are_true(frames):
    assert frames
    assert [frame.time for frame in frames] == pytest.approx([stamp_of(frame.pixels()) for frame in frames], abs=0.006)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {
        name: write_video(
            folder / name,
            lambda time, first=first: stamped(time - first),
            steady(6, 25, first),
            rate=25,
            **options,
        )
        for name, options in KINDS.items()
        for first in [600.0 if name.endswith("MTS") else 0.0]
    }


@pytest.fixture
def copy_of(videos, tmp_path):
    return lambda name: shutil.copy(videos[name], tmp_path / name)


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_comes_with_its_true_time(videos, name):
    stream, frames = read(videos[name])
    assert_times_are_true(frames)
    assert [frame.number for frame in frames] == list(range(150))
    assert (stream.rate, stream.gaps) == (25, [])
    assert stream.analysed_seconds == pytest.approx(6, abs=0.05)
    assert stream.expected_frames == (None if name == "dvd.mpg" else 150)


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=8)
@given(st.integers(0, 500), st.integers(30, 400), st.sampled_from([None, 0.4, 1, 1.3, 5, 12.5, 60]))
def test_a_sampled_window_holds_the_first_frame_of_each_interval(videos, name, start, duration, rate):
    start, duration = start / 100, duration / 100
    stream, frames = read(videos[name], start=start, duration=duration, rate=rate)
    expected = {}
    for time in steady(6, 25):
        if start <= time + 0.001 < start + duration:
            expected.setdefault(int((time + 0.001) * stream.rate), time)
    assert {frame.number: frame.time for frame in frames} == pytest.approx(expected, abs=0.002)
    assert_times_are_true(frames)
    assert stream.faults == []


@pytest.mark.parametrize(
    ("name", "window", "most"),
    [
        ("plain.mp4", {"start": 5.2}, 25),
        ("camcorder.MTS", {"start": 5.2}, 55),
        ("plain.mp4", {"rate": 5}, 110),
        ("plain.mp4", {"rate": 1}, 40),
    ],
)
def test_what_is_skipped_is_not_decoded(videos, monkeypatch, name, window, most):
    pictures, judge = [], Decoder._judge
    monkeypatch.setattr(Decoder, "_judge", lambda *given, **more: pictures.append(given[2]) or judge(*given, **more))
    read(videos[name], **window)
    assert 0 < len(list(filter(None, pictures))) <= most


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_variable_rate_keeps_the_times_that_opencv_reads(tmp_path, suffix):
    times = [*steady(1, 25), *steady(3, 2, 1), *steady(1, 10, 4)]
    path = write_video(tmp_path / f"phone{suffix}", stamped, times, rate=25)
    stream, frames = read(path)
    assert_times_are_true(frames)
    assert (len(frames), stream.gaps) == (len(times), [])
    assert [frame.seconds for frame in frames[:-1]] == pytest.approx(np.diff(times), abs=0.002)
    assert [frame.number / stream.rate for frame in frames] == pytest.approx(times, abs=0.1)
    capture = cv2.VideoCapture(str(path))
    theirs = [capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in iter(capture.grab, False)]
    assert [frame.time for frame in frames] == pytest.approx(theirs, abs=0.002)


def test_a_hole_in_the_timestamps_is_a_gap_but_a_time_lapse_has_none(tmp_path):
    stream, frames = read(write_video(tmp_path / "hole.mp4", stamped, [*steady(2), *steady(2, start=7)]))
    assert_times_are_true(frames)
    assert bounds(stream) == [(2, 7)]
    stream, frames = read(write_video(tmp_path / "lapse.mp4", stamped, steady(50, 0.2), rate=0.2))
    assert (len(frames), stream.gaps, stream.analysed_seconds) == (10, [], pytest.approx(50))


def test_sound_data_cover_art_and_a_preview_track_are_passed_over(tmp_path):
    path = tmp_path / "action camera.mp4"
    with av.open(record(tmp_path / "main.mp4", 2)) as source, av.open(path, "w") as target:
        sound, preview, cover = target.add_stream("aac", 8000), target.add_stream("mpeg4"), target.add_stream("png")
        preview.width, preview.height = 32, 24
        cover.width, cover.height, cover.pix_fmt = 400, 300, "rgb24"
        cover.disposition = av.stream.Disposition.attached_pic
        main = target.add_stream_from_template(source.streams.video[0])
        preview.metadata["timecode"] = "10:00:00:00"  # which adds a data track
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 40_000), np.float32), "fltp", "stereo")
        silence.rate, black = 8000, av.VideoFrame.from_ndarray(np.zeros((300, 400, 3), np.uint8), "rgb24")
        for track, content in ((sound, silence), (preview, black), (cover, black)):
            target.mux(track.encode(content) + track.encode(None))
        for packet in source.demux():
            if packet.size:
                packet.stream = main
                target.mux(packet)
    with av.open(path) as written:
        assert sorted(track.type for track in written.streams) == ["audio", "data", "video", "video", "video"]
    stream, frames = read(path)
    assert_times_are_true(frames)
    assert (len(frames), stream.gaps, stream.analysed_seconds) == (20, [], pytest.approx(2))


@pytest.mark.parametrize("name", ["plain.mp4", "plain.mkv", "reordered.avi", "motion-jpeg.avi", "vp8.webm"])
@pytest.mark.parametrize("rate", [None, 2])
@pytest.mark.parametrize("cut", [3.5, 5.6])
def test_a_file_cut_short_misses_the_rest_of_what_it_promised(copy_of, name, rate, cut):
    cut_short(path := copy_of(name), cut)
    stream, frames = read(path, rate=rate)
    assert_times_are_true(frames)
    assert bounds(stream) == [(pytest.approx(cut, abs=0.21), pytest.approx(6, abs=0.05))]
    assert stream.analysed_seconds + missing(stream) == pytest.approx(6, abs=0.05)
    assert bounds(read(path, start=5.8, duration=0.1)[0]) == [(5.8, 5.9)]


@pytest.mark.parametrize(("name", "options"), [("a.MTS", {}), ("a.mp4", {"movflags": "frag_keyframe+empty_moov"})])
def test_a_cut_file_that_does_not_state_its_length_misses_an_unknown_time(tmp_path, name, options):
    path = record(tmp_path / name, container_options=options)
    assert read(path)[0].gaps == []
    cut_short(path, 3.5)
    stream = read(path)[0]
    assert (stream.gaps[0].start, stream.gaps[-1].end) == (pytest.approx(3.4, abs=0.31), None)
    assert read(path, duration=10)[0].faults[-1].end == 10


@pytest.mark.parametrize("content", ["no index", "empty", "text"])
def test_an_unreadable_file_is_one_gap(tmp_path, content):
    cut_short(path := record(tmp_path / "a.mp4"), 3)
    path.write_bytes({"no index": path.read_bytes(), "empty": b"", "text": b"hello"}[content])
    stream, frames = read(path)
    assert (frames, bounds(stream), stream.analysed_seconds) == ([], [(0, None)], 0)
    assert "a.mp4 cannot be read" in stream.gaps[0].cause
    assert bounds(read(path, start=5, duration=60)[0]) == [(5, 65)]


@pytest.mark.parametrize("name", ["plain.mp4", "plain.mkv", "camcorder.MTS", "hevc.mov", "reordered.avi"])
@pytest.mark.parametrize("cores", [1, 4])
def test_damage_is_a_gap_up_to_the_next_keyframe(videos, copy_of, monkeypatch, name, cores):
    monkeypatch.setattr("lightning_uwdet.video.decoding.usable_cores", lambda: cores)
    damage(path := copy_of(name), 2.3, 2.7)
    stream, frames = read(path, duration=5)
    assert bounds(stream) == [(pytest.approx(2.2, abs=0.21), pytest.approx(3, abs=0.01))]
    sound = read(videos[name])[1]
    assert all(np.array_equal(frame.pixels(), sound[frame.number].pixels()) for frame in frames)
    assert_times_are_true(read(path, duration=5, rate=2)[1])


@pytest.mark.parametrize("name", ["xvid.avi", "motion-jpeg.avi"])
def test_frames_after_damage_in_an_avi_keep_their_times(copy_of, name):
    damage(path := copy_of(name), 2.3, 2.7)
    stream, frames = read(path)
    assert_times_are_true(frames)
    assert 0.3 < missing(stream) < 1


def test_a_blank_sector_within_an_hevc_frame_is_a_gap(copy_of):
    position, size = packet_at(path := copy_of("hevc.mov"), 0)
    with path.open("r+b") as file:
        file.seek(position + size - 600)
        file.write(bytes(512))
    assert bounds(read(path)[0]) == [(0, 1)]


@pytest.mark.parametrize("cores", [1, 2, 4])
def test_one_damaged_sample_among_skipped_frames_is_a_gap(copy_of, monkeypatch, cores):
    monkeypatch.setattr("lightning_uwdet.video.decoding.usable_cores", lambda: cores)
    position, size = packet_at(path := copy_of("plain.mp4"), 4.48)
    with path.open("r+b") as file:
        file.seek(position)
        file.write(bytes(size))
    stream, frames = read(path, rate=1 / 1.12)
    assert_times_are_true(frames)
    assert bounds(stream) == [(pytest.approx(4.4, abs=0.13), 5)]


@pytest.mark.parametrize("rate", [None, 2])
def test_a_file_trimmed_without_encoding_begins_where_players_begin_it(videos, tmp_path, rate):
    with av.open(videos["plain.mp4"]) as source, av.open(tmp_path / "trimmed.mp4", "w") as target:
        track, shift = target.add_stream_from_template(source.streams.video[0]), round(0.6 * 90_000)
        for packet in source.demux():
            if packet.size:
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, track
                target.mux(packet)
    stream, frames = read(tmp_path / "trimmed.mp4", rate=rate)
    assert (frames[0].time, stamp_of(frames[0].pixels()), stream.gaps) == (0, 0.6, [])
    assert stream.analysed_seconds == pytest.approx(5.4)


def test_a_window_past_the_end_is_a_gap_but_no_fault(videos):
    stream = read(videos["plain.mp4"], start=4, duration=10)[0]
    assert (bounds(stream), stream.faults) == ([(6, 14)], [])
    stream, frames = read(videos["plain.mp4"], start="1:00")
    assert (frames, bounds(stream)) == ([], [(60, None)])
    assert "ends at 00:00:06.000" in stream.gaps[0].cause


def chapters(folder, *, timecodes=False):
    def stamp(number):
        return lambda _, stream: stream.metadata.update({"timecode": f"10:00:{4 * number:02}:00"} if timecodes else {})

    return [
        record(folder / f"GX0{n + 1}0007.MP4", 4, shown=4 * n, prepare=stamp(n), container_options=FAST_START)
        for n in range(3)
    ]


def test_chapters_run_on_in_time_and_number(tmp_path):
    chapters(tmp_path, timecodes=True)
    stream, frames = read(tmp_path)
    assert_times_are_true(frames)
    assert ([frame.number for frame in frames], stream.gaps) == (list(range(120)), [])
    frames = read(tmp_path, start=7, duration=2, rate=2)[1]
    assert_times_are_true(frames)
    assert [frame.number for frame in frames] == [14, 15, 16, 17]


def test_chapters_after_a_cut_one_keep_their_times(tmp_path):
    cut_short(chapters(tmp_path)[1], 2)
    stream, frames = read(tmp_path)
    assert_times_are_true(frames)
    assert bounds(stream) == [(pytest.approx(6, abs=0.21), 8)]


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_lost_chapter_is_measured_by_timecode_or_said_to_be_unknown(tmp_path, lose):
    lose(chapters(tmp_path / "with", timecodes=True)[1])
    stream, frames = read(tmp_path / "with")
    assert_times_are_true(frames)
    assert bounds(stream) == [(4, 8)]

    lose(chapters(tmp_path / "without")[1])
    stream, frames = read(tmp_path / "without")
    assert (len(frames), bounds(stream)) == (80, [(4, None)])
    assert "later times are too early" in stream.gaps[0].cause
    assert bounds(read(tmp_path / "without", start=6, duration=1)[0]) == [(6, None)]


def test_a_camcorders_clock_measures_an_absent_file(tmp_path):
    for number in (0, 1, 3):
        record(tmp_path / f"0000{number}.MTS", 2, first=50 + 2 * number, shown=2 * number)
    stream, frames = read(tmp_path, "folder")
    assert_times_are_true(frames)
    assert (bounds(stream), stream.gaps[0].cause) == ([(4, 6)], "file 2 is absent")


def test_recordings_appended_to_one_file_are_all_read(tmp_path):
    parts = [record(tmp_path / f"{n}.ts", 3 + n, first=20, shown=3 * n).read_bytes() for n in (0, 1)]
    (path := tmp_path / "both.ts").write_bytes(b"".join(parts))
    stream, frames = read(path)
    assert_times_are_true(frames)
    assert frames[-1].time == pytest.approx(6.9)
    assert (stream.gaps[-1].start, stream.gaps[-1].end) == (pytest.approx(3), None)
    assert stamp_of(frame_at(find_deployments(path)[0], 3.5).pixels()) == 3.5


@pytest.mark.parametrize("name", KINDS)
def test_frame_at_finds_a_frame_again(videos, name):
    (deployment,) = find_deployments(videos[name])
    for frame in read(videos[name])[1][::37]:
        assert np.array_equal(frame_at(deployment, round(frame.time, 3)).pixels(), frame.pixels())
    with pytest.raises(UwdetError, match="no frame at 00:00:09"):
        frame_at(deployment, 9)


def test_pixels_that_are_not_square_are_widened(tmp_path):
    def widen(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    frame = read(record(tmp_path / "hdv.MTS", 1, prepare=widen))[1][3]
    assert (frame.size, frame.pixels().shape, stamp_of(frame.pixels())) == ((171, 96), (96, 171, 3), 0.3)


def test_a_playlist_under_a_videos_suffix_opens_nothing(tmp_path):
    record(tmp_path / "other.ts", 1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        entries = (f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{to}\n#EXT-X-ENDLIST\n" for to in ("other.ts", url))
        for text in ("ffconcat version 1.0\nfile other.ts\n", *entries):
            (tmp_path / "list.mp4").write_text(text)
            stream, frames = read(tmp_path / "list.mp4")
            assert (frames, bounds(stream)) == ([], [(0, None)])
            assert "not a video" in stream.gaps[0].cause
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_files_name_is_never_a_protocol_or_a_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "concat:récif 50%d?.mp4", 1)
    assert len(read("concat:récif 50%d?.mp4")[1]) == 10
