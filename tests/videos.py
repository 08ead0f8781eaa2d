"""Generated videos whose true content is known."""

import socket
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np

WATER = (20, 60, 80)
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
_TICK = Fraction(1, 90_000)


def scene(*patches, size=(128, 96)):
    """Return water with a rectangle for each `(colour, (left, top, right, bottom))`."""
    image = np.full((size[1], size[0], 3), WATER, np.uint8)
    for colour, box in patches:
        left, top, right, bottom = (max(round(edge), 0) for edge in box)
        image[top:bottom, left:right] = colour
    return image


def stamped(time, size=(128, 96)):
    """Return a picture that spells out `time` in hundredths of a second, over noise that keeps its packets large."""
    image = np.random.default_rng(0).integers(60, 160, (size[1], size[0], 3), np.uint8)
    image = np.roll(image, round(time * 70), axis=1)
    bits = (round(time * 100) >> np.arange(16)) & 1
    image[: size[1] // 4] = 255 * bits[np.arange(size[0]) * 16 // size[0], None]
    return image


def stamp_of(image):
    """Read back the time that `stamped` wrote."""
    height, width = image.shape[:2]
    bits = image[height // 8, (2 * np.arange(16) + 1) * width // 32, 1] > 127
    return int(bits @ 2 ** np.arange(16)) / 100


def steady(seconds, rate=10, start=0.0):
    """Return the times of evenly spaced frames."""
    return [start + index / rate for index in range(round(seconds * rate))]


def write_video(
    path,
    picture_at,
    times,
    *,
    rate=10,
    codec="libx264",
    pixel_format="yuv420p",
    options=None,
    container_options=None,
    rotation=0,
    prepare=None,
):
    """Write `picture_at(time)` for each of `times`, with a keyframe every `rate` frames and B-frames between.

    The pictures are upright: under a `rotation` tag they are stored turned the other way. `prepare(container, stream)`
    may add streams or set tags before the first frame.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if options is None and codec == "libx264":
        options = {"preset": "superfast", "crf": "16", "sc_threshold": "0", "bf": "2", "b_strategy": "0"}
    kind = "mpegts" if path.suffix.lower() == ".mts" else None
    with av.open(f"file:{path}", "w", kind, container_options=container_options or {}) as container:
        stream = container.add_stream(codec, Fraction(rate).limit_denominator(1001), options=options or {})
        stream.height, stream.width = np.rot90(picture_at(times[0]), -rotation // 90).shape[:2]
        stream.pix_fmt, stream.gop_size, stream.thread_count = pixel_format, round(rate), 1
        if codec in ("libx264", "libx265") and path.suffix != ".avi":
            stream.codec_context.time_base = _TICK
        if rotation:
            stream.set_display_rotation(rotation)
        if prepare:
            prepare(container, stream)
        for time in times:
            stored = np.ascontiguousarray(np.rot90(picture_at(time), -rotation // 90))
            frame = av.VideoFrame.from_ndarray(stored, "rgb24").reformat(format=pixel_format)
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def packet_at(path, seconds):
    """Return the byte position and size of the packet that is shown `seconds` after the first."""
    with av.open(f"file:{path}") as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        first = min(packet.pts for packet in packets)
        nearest = min(packets, key=lambda packet: abs((packet.pts - first) * packet.time_base - seconds))
        return nearest.pos, nearest.size


def cut_short(path, seconds):
    """End the file just inside the frame at `seconds`. An MP4 keeps its index only if written with `+faststart`."""
    path.write_bytes(path.read_bytes()[: packet_at(path, seconds)[0] + 30])


def damage(path, start, end):
    """Put zeros in place of the file's bytes from the frame at `start` up to that at `end`, as a failing card does."""
    content, first, last = bytearray(path.read_bytes()), packet_at(path, start)[0], packet_at(path, end)[0]
    content[first:last] = bytes(last - first)
    path.write_bytes(content)


@contextmanager
def served(content, *, stay_open=False):
    """Send `content` to the first client of a loopback port, and give its URL, which holds the password hunter2."""
    is_over = threading.Event()

    def send():
        with suppress(OSError), server.accept()[0] as client:
            client.recv(10_000)
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + content)
            if stay_open:
                is_over.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send, daemon=True).start()
        try:
            yield f"http://admin:hunter2@127.0.0.1:{server.getsockname()[1]}/live"
        finally:
            is_over.set()
