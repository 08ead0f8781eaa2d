"""Taking a few frames a second from a live stream, for as little decoding as that needs.

Packets wait undecoded until a worker asks for the newest frame. Nothing after a keyframe depends on what came before
it, so whatever is still waiting when one arrives is never decoded, and samples are timed to fall on keyframes. The
frames that are decoded are exact.
"""

import math
import threading
from typing import Any

import av
from av.video.frame import PictureType

_MAX_WAITING = 1000
_REORDER_DEPTH = 4


class DamagedStreamError(Exception):
    """The picture cannot be trusted until the next keyframe."""


class PacketBuffer:
    """One connection's packets. One thread pushes them, and one other at a time takes frames.

    Args:
        decoder: The stream's codec context.
        interval: The seconds between samples.
    """

    def __init__(self, decoder: av.VideoCodecContext, interval: float) -> None:
        decoder.thread_count = 1  # the streams fill the cores, and frame threads would each hold a frame back
        self._decoder = decoder
        self._interval = interval
        self._lock = threading.Lock()
        self._waiting: list[Any] = []
        self._arrival = 0.0
        self._needs_keyframe = True
        self._restarts = False
        # Cameras that refresh the picture strip by strip mark keyframes that are not whole pictures.
        self._keyframes_are_whole: bool | None = None
        self._next_sample = self._last_sample = self._last_keyframe = self._due_at = -math.inf

    def push(self, packet: Any, arrival: float, *, watched: bool = True) -> bool:
        """Add the next packet, and return whether a sample is due. If it is not `watched`, none will be taken soon."""
        with self._lock:
            if packet.is_corrupt or len(self._waiting) >= _MAX_WAITING:
                self._wait_for_keyframe()
            if packet.is_corrupt:
                raise DamagedStreamError
            can_skip = self._waiting and (self._keyframes_are_whole or not watched)
            if packet.is_keyframe and (self._needs_keyframe or can_skip):
                self._waiting, self._needs_keyframe, self._restarts = [], False, True
            if self._needs_keyframe:
                return False
            self._waiting.append(packet)
            self._arrival = arrival
        return self._is_due(packet, arrival)

    def newest(self) -> tuple[av.VideoFrame, float] | None:
        """Decode what is waiting, and return the last frame with the time at which it arrived, if there is one yet."""
        with self._lock:
            packets, arrival, restarts = self._waiting, self._arrival, self._restarts
            self._waiting, self._restarts = [], False
        if restarts:
            self._decoder.flush_buffers()
            self._keyframes_are_whole = None
        try:
            frame = self._decode(packets)
        except (av.FFmpegError, DamagedStreamError):
            with self._lock:
                if not self._restarts:
                    self._wait_for_keyframe()
            raise DamagedStreamError from None
        if frame is None:
            return None
        # With B-frames, the decoder gives a picture some packets after it arrived.
        sent = packet_seconds(packets[-1])
        held_back = 0 if sent is None or frame.time is None else sent - frame.time
        return frame, arrival - (held_back if 0 < held_back < 1 else 0)

    def _decode(self, packets: list[Any]) -> av.VideoFrame | None:
        frame = None
        for index, packet in enumerate(packets):
            # In H.264, nothing depends on a non-reference frame. HEVC's sub-layers may.
            is_passed_over = self._decoder.name == "h264" and index < len(packets) - _REORDER_DEPTH
            self._decoder.skip_frame = "NONREF" if is_passed_over else "DEFAULT"
            for frame in self._decoder.decode(packet):
                if frame.is_corrupt:
                    raise DamagedStreamError
                if self._keyframes_are_whole is None:
                    self._keyframes_are_whole = frame.pict_type == PictureType.I
        return frame

    def _wait_for_keyframe(self) -> None:
        self._waiting, self._needs_keyframe = [], True

    def _is_due(self, packet: Any, arrival: float) -> bool:
        """Go by the stream's own clock, which is free of the network's jitter, for as long as it makes sense."""
        time, interval = packet_seconds(packet), self._interval
        time = arrival if time is None else time
        is_lost = not -2 * interval < time - self._next_sample < interval or arrival - self._due_at > 1.5 * interval
        is_rare_keyframe = packet.is_keyframe and time - self._last_keyframe > 0.95 * interval
        if packet.is_keyframe:
            self._last_keyframe = time
        if is_lost or (is_rare_keyframe and time - self._last_sample > interval / 2):
            self._next_sample = time
        if time < self._next_sample - 1e-4:
            return False
        self._next_sample += interval
        self._last_sample, self._due_at = time, arrival
        return True


def packet_seconds(packet: Any) -> float | None:
    """Return when a packet is to be decoded, by the stream's own clock, if it says."""
    stamp = packet.pts if packet.dts is None else packet.dts
    return None if stamp is None else float(stamp * packet.time_base)
