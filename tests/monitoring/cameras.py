"""Cameras on loopback that send a prepared H.264 clip over and over, at its true speed."""

import base64
import contextlib
import hashlib
import itertools
import re
import socket
import struct
import threading
import time
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def cage_pictures(frames=20, red=2, green=1, *, frozen=False):
    """Squares that sway in grey water, which the colour model finds."""
    for index in range(frames):
        sway = 0 if frozen else 2 * abs(index % 10 - 5)
        picture = np.full((96, 128, 3), 70 + 3 * sway + (0 if frozen else index % 20), np.uint8)
        for top, colour, count in ((10, (255, 0, 0), red), (60, (0, 255, 0), green)):
            for left in range(4, 4 + 64 * count, 64):
                picture[top : top + 20, left + sway : left + sway + 20] = colour
        yield picture


def write_clip(path, pictures, rate=20, x264="keyint=10:bframes=0", **options):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, {"x264-params": f"{x264}:scenecut=0:threads=1", **options})
        for index, picture in enumerate(pictures):
            if not index:
                stream.height, stream.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_clip(path):
    """Return the rate and the frames' bytes of an MPEG-TS clip without B-frames."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        return stream.average_rate, [bytes(packet) for packet in container.demux(stream) if packet.size]


class _Camera:
    """`cut()` and `restore()` stand for its cable. `sent_at` has the wall clock's time for each frame sent."""

    def __init__(self, clip):
        self.rate, self.frames = read_clip(clip)
        self.sent_at = []
        self.latest = 0.0
        self._connected = threading.Event()
        self._connected.set()
        self._closed = threading.Event()

    def cut(self):
        self._connected.clear()

    def restore(self):
        self._connected.set()

    def __enter__(self):
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._thread.join()

    def _ticks(self):
        """Yield the number of each frame when it is due, and note in `latest` the longest delay."""
        start = time.monotonic()
        for index in itertools.count():
            due = start + index / self.rate
            if self._closed.wait(due - time.monotonic()):
                return
            self.latest = max(self.latest, time.monotonic() - due)
            yield index


class UdpCamera(_Camera):
    """MPEG-TS over UDP."""

    def __init__(self, clip):
        super().__init__(clip)
        self.port = free_port(socket.SOCK_DGRAM)
        self.url = f"udp://127.0.0.1:{self.port}"

    def _serve(self):
        with socket.socket(type=socket.SOCK_DGRAM) as wire:

            def write(data):
                for at in range(0, len(data) if self._connected.is_set() else 0, 1316):
                    wire.sendto(data[at : at + 1316], ("127.0.0.1", self.port))
                    self.sent_at.append(time.time())

            with av.open(SimpleNamespace(write=write), "w", "mpegts", {"flush_packets": "1"}) as container:
                stream = container.add_mux_stream("h264", self.rate)
                for index in self._ticks():
                    packet = av.Packet(self.frames[index % len(self.frames)])
                    packet.stream, packet.time_base, packet.pts, packet.dts = (
                        stream,
                        Fraction(1, self.rate),
                        index,
                        index,
                    )
                    container.mux(packet)


class RtspCamera(_Camera):
    """RTSP with the video in the same TCP connection, as IP cameras offer it. `requests` has all that clients sent."""

    def __init__(self, clip, login=None, scheme="Digest"):
        super().__init__(clip)
        self.login, self.scheme = login, scheme
        self.requests = []
        self.viewers = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"rtsp://127.0.0.1:{self.port}/live"
        units = [[unit for unit in re.split(b"\0?\0\0\1", frame) if unit] for frame in self.frames]
        self._parameter_sets = b",".join(base64.b64encode(unit) for unit in units[0] if unit[0] & 31 in (7, 8))
        self._pieces = [[piece for unit in frame for piece in _fragments(unit)] for frame in units]

    def _serve(self):
        with self._listener:
            self._listener.settimeout(0.1)
            while not self._closed.is_set():
                with contextlib.suppress(TimeoutError):
                    threading.Thread(target=self._talk, args=self._listener.accept()[:1], daemon=True).start()

    def _talk(self, connection):
        with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while request := b"".join(itertools.takewhile(bytes.strip, lines)).decode():
                if not self._connected.is_set():
                    return
                self.requests.append(request)
                status, rest = self._answer(request)
                sequence = re.search(r"CSeq: (\d+)", request)[1]
                connection.sendall(f"RTSP/1.0 {status}\r\nCSeq: {sequence}\r\nSession: 1\r\n{rest}".encode())
                if request.startswith("PLAY") and status == "200 OK":
                    return self._play(connection)

    def _answer(self, request):
        if not request.startswith("OPTIONS") and not self._is_authorised(request):
            return "401 Unauthorized", f'WWW-Authenticate: {self.scheme} realm="cage", nonce="42"\r\n\r\n'
        if request.startswith("DESCRIBE"):
            description = (
                "v=0\r\ns=cage\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
                f"a=fmtp:96 packetization-mode=1;sprop-parameter-sets={self._parameter_sets.decode()}\r\n"
            )
            return "200 OK", f"Content-Type: application/sdp\r\nContent-Length: {len(description)}\r\n\r\n{description}"
        if request.startswith("SETUP") and "RTP/AVP/TCP" not in request:
            return "461 Unsupported Transport", "\r\n"
        return "200 OK", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n"

    def _is_authorised(self, request):
        if self.login is None:
            return True
        user, password = self.login
        if self.scheme == "Basic":
            return base64.b64encode(f"{user}:{password}".encode()).decode() in request
        method, address, _ = request.split(maxsplit=2)
        return _md5(f"{_md5(f'{user}:cage:{password}')}:42:{_md5(f'{method}:{address}')}") in request

    def _play(self, connection):
        sequence = itertools.count()
        self.viewers += 1
        try:
            for index in self._ticks():
                if not self._connected.is_set():
                    return
                pieces, stamp, data = self._pieces[index % len(self._pieces)], int(90000 * index / self.rate), []
                for left, piece in zip(reversed(range(len(pieces))), pieces, strict=True):
                    rtp = 0x80, 96 if left else 128 + 96, next(sequence) % 2**16, stamp % 2**32, 1
                    data += struct.pack(">cBHBBHII", b"$", 0, 12 + len(piece), *rtp), piece
                connection.sendall(b"".join(data))
                self.sent_at.append(time.time())
        finally:
            self.viewers -= 1


def _fragments(unit, size=1400):
    """Cut an H.264 unit into RTP payloads (RFC 6184, FU-A)."""
    if len(unit) <= size:
        return [unit]
    return [
        bytes([unit[0] & 0xE0 | 28, (at == 1) << 7 | (at + size >= len(unit)) << 6 | unit[0] & 31])
        + unit[at : at + size]
        for at in range(1, len(unit), size)
    ]


def _md5(text):
    return hashlib.md5(text.encode()).hexdigest()
