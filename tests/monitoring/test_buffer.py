from itertools import islice

import av
import numpy as np
import pytest

from lightning_uwdet.monitoring.buffer import DamagedStreamError, PacketBuffer
from tests.monitoring.cameras import cage_pictures, write_clip

ENCODINGS = {
    "a keyframe a second": "keyint=25:bframes=0",
    "one in 1.4 seconds": "keyint=35:bframes=0",
    "all keyframes": "keyint=1",
    "one keyframe": "keyint=1000:bframes=0",
    "B-frames": "keyint=50:bframes=3:b-adapt=0",
    "open groups": "keyint=25:bframes=3:b-adapt=0:open-gop=1",
    "refresh in strips": "keyint=25:bframes=0:intra-refresh=1",
}


class CountingDecoder:
    def __init__(self, decoder):
        self.__dict__.update(decoder=decoder, packets=[])

    def __getattr__(self, name):
        return getattr(self.decoder, name)

    def __setattr__(self, name, value):
        setattr(self.decoder, name, value)

    def decode(self, packet):
        self.packets.append(packet)
        return self.decoder.decode(packet)


def sample(path, change=lambda index, packet: None, is_free=lambda index: True):
    """Play a clip at 25 frames a second. Return the frames taken (None for damage), and how many were decoded."""
    with av.open(path) as container:
        decoder = CountingDecoder(container.streams.video[0].codec_context)
        buffer, taken, is_due = PacketBuffer(decoder, 0.5), {}, False
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            try:
                is_due |= buffer.push(change(index, packet) or packet, index / 25)
                if is_due and is_free(index) and (newest := buffer.newest()):
                    taken[index], is_due = newest[0], False
            except DamagedStreamError:
                taken[index] = None
    return taken, len(decoder.packets)


def assert_exact(frames, path):
    with av.open(path) as container:
        truth = {frame.pts: frame.to_ndarray() for frame in container.decode(video=0)}
    assert all(np.array_equal(frame.to_ndarray(), truth[frame.pts]) for frame in frames)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encodings")
    return {name: write_clip(folder / f"{name}.ts", cage_pictures(200), 25, x264) for name, x264 in ENCODINGS.items()}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_two_frames_a_second_come_out_as_a_full_decode_gives_them(clips, encoding):
    taken, _ = sample(clips[encoding])
    assert_exact(taken.values(), clips[encoding])
    assert 14 <= len(taken) <= 18
    assert encoding == "refresh in strips" or np.diff([frame.time for frame in taken.values()]).max() < 0.65


@pytest.mark.parametrize(("encoding", "share"), [("a keyframe a second", 0.56), ("all keyframes", 0.08)])
def test_what_a_keyframe_makes_needless_is_not_decoded(clips, encoding, share):
    assert sample(clips[encoding])[1] <= 200 * share


def test_a_worker_may_still_be_decoding_when_the_connection_is_closed(clips):
    with av.open(path := clips["one keyframe"]) as container:
        buffer = PacketBuffer(container.streams.video[0].codec_context, 0.5)
        for packet in islice(container.demux(), 30):
            buffer.push(packet, 0)
    del container
    assert_exact([buffer.newest()[0]], path)


def test_a_busy_worker_gets_the_newest_frame_and_no_backlog(clips):
    taken, decoded = sample(path := clips["a keyframe a second"], is_free=lambda index: index in (0, 180))
    assert taken[180].time - taken[0].time == pytest.approx(180 / 25)
    assert decoded == 1 + 6
    assert_exact(taken.values(), path)


@pytest.mark.parametrize("stamp", [lambda index: None, lambda index: 0, lambda index: 3600 * (index % 70)])
def test_a_camera_whose_clock_is_missing_stuck_or_jumping_is_still_sampled(clips, stamp):
    def restamp(index, packet):
        packet.pts = packet.dts = stamp(index)

    taken, _ = sample(clips["one keyframe"], restamp)
    assert 10 <= len(taken) <= 19
    assert np.diff(list(taken)).max() <= 20


@pytest.mark.parametrize("is_flagged", [True, False])
def test_nothing_is_taken_between_damage_and_the_next_keyframe(clips, is_flagged):
    def damage(index, packet):
        if index == 35:
            half = av.Packet(bytes(packet)[: packet.size * 3 // 4])
            half.pts, half.dts, half.time_base, half.is_keyframe = packet.pts, packet.dts, packet.time_base, True
            half.is_corrupt = is_flagged
            return half

    taken, _ = sample(path := clips["one in 1.4 seconds"], damage)
    assert [frame for index, frame in taken.items() if 35 <= index < 70] == [None]
    assert 70 in taken
    assert_exact(filter(None, taken.values()), path)
