import av
import numpy as np
import pytest

from lightning_uwdet.monitoring.recording import RawRecorder
from lightning_uwdet.monitoring.settings import Recording
from lightning_uwdet.monitoring.video_store import VideoStore
from tests.monitoring.cameras import cage_pictures, write_clip


def store_in(folder, owner="one", **settings):
    return VideoStore(Recording(folder=str(folder), **{"keep_free_gb": 0} | settings), folder / owner, "buoy", 1)


def record(clip, store, names=("a", "top"), after_each=lambda: None):
    recorder = RawRecorder(store, *names)
    with av.open(clip) as container:
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            recorder.write(packet, index / 20)
            after_each()
    return recorder


def in_order(folder):
    return sorted([*folder.glob("2*.ts"), *folder.glob("2*.mkv")], key=lambda path: int(path.stem.rpartition("-")[2]))


def pictures(*paths):
    frames = []
    for path in paths:
        with av.open(path) as container:
            frames += [frame.to_ndarray() for frame in container.decode(video=0)]
    return np.array(frames)


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("long") / "cage.ts", cage_pictures(200))


@pytest.mark.parametrize("name", ["cage.mp4", "cage.mkv", "cage.ts"])
def test_the_segments_hold_the_very_pictures_that_came(tmp_path, name):
    clip = write_clip(tmp_path / name, cage_pictures(60), x264="keyint=10:bframes=2")
    record(clip, store_in(tmp_path / "video", segment_seconds=1)).close()
    segments = in_order(tmp_path / "video")
    assert [len(pictures(segment)) for segment in segments] == [20, 20, 20]
    assert np.array_equal(pictures(*segments), pictures(clip))


def test_a_camera_that_sends_jpeg_is_recorded_too(tmp_path):
    with av.open(tmp_path / "cage.avi", "w") as container:
        stream = container.add_stream("mjpeg", 20, width=128, height=96, pix_fmt="yuvj420p")
        for picture in cage_pictures():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
    record(tmp_path / "cage.avi", store_in(tmp_path / "video")).close()
    assert np.array_equal(pictures(*in_order(tmp_path / "video")), pictures(tmp_path / "cage.avi"))


def test_the_cap_takes_the_oldest_of_the_monitors_own_video_and_nothing_else(tmp_path, long_clip):
    record(long_clip, store_in(tmp_path, owner="another monitor")).close()
    record(long_clip, store_in(tmp_path)).close()
    neighbours, earlier = in_order(tmp_path)[:2]
    (tmp_path / "keep").mkdir()
    for name in (
        "dive.mp4",
        "records.sqlite",
        f"{earlier.name}.bak",
        f"copy of {earlier.name}",
        f"keep/{earlier.name}",
    ):
        (tmp_path / name).write_bytes(bytes(1000))
    before = set(tmp_path.rglob("*"))
    sizes = []

    def measure():
        sizes.append(sum(path.stat().st_size for path in set(tmp_path.rglob("*")) - before))

    record(long_clip, store_in(tmp_path, max_gb=40e-6), after_each=measure).close()
    (deleted,) = before - set(tmp_path.rglob("*"))
    assert deleted in (earlier, neighbours)
    assert store_in(tmp_path, owner="another monitor").delete_oldest()
    assert 20_000 < max(sizes) <= 40_000
    kept = pictures(*in_order(tmp_path))
    assert np.array_equal(kept, pictures(long_clip)[-len(kept) :])


def test_a_segment_cut_by_a_kill_is_hidden_until_the_next_start(tmp_path, long_clip):
    killed = record(long_clip, store_in(tmp_path))
    assert in_order(tmp_path) == []
    store_in(tmp_path)
    assert len(pictures(*in_order(tmp_path))) == 200
    killed.close()


def test_video_is_dropped_rather_than_fill_the_disk(tmp_path, long_clip, caplog):
    record(long_clip, store_in(tmp_path, keep_free_gb=1e6)).close()
    assert list(tmp_path.iterdir()) == []
    assert caplog.text.count("Video is being dropped") == 1


def test_names_stay_inside_the_folder(tmp_path, long_clip):
    record(long_clip, store_in(tmp_path / "video"), names=("../../up", "%d: 魚\n" * 99)).close()
    assert [path.parent.name for path in tmp_path.rglob("*.ts")] == ["video"]
    assert store_in(tmp_path / "video").delete_oldest()
