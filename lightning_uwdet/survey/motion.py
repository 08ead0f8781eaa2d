"""Where a box will be next: a Kalman filter that steps by seconds, not by frames."""

import math
from collections.abc import Sequence

# Variances, in body lengths and seconds. The filter's gains then hold for an object of any size.
_CENTRE_NOISE = 0.08**2
_UNKNOWN_SPEED = 10.0**2
_ACCELERATION = 0.5

_GROWTH_SECONDS, _SHRINKAGE_SECONDS = 0.1, 1.0


class Motion:
    """A centre that moves at a steady velocity, and a size that follows the boxes seen.

    Args:
        xyxy: The first box.
        time: When it was seen, in seconds.
    """

    __slots__ = ("_covariance", "centre", "size", "time", "velocity")

    def __init__(self, xyxy: Sequence[float], time: float) -> None:
        self.centre = [(xyxy[0] + xyxy[2]) / 2, (xyxy[1] + xyxy[3]) / 2]
        self.size = [xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]]
        self.velocity = [0.0, 0.0]
        self.time = time
        self._covariance = (_CENTRE_NOISE, 0.0, _UNKNOWN_SPEED)  # position, both, velocity; alike for x and y

    def box_at(self, time: float) -> tuple[float, float, float, float]:
        """Return the box that is expected at `time`."""
        x = self.centre[0] + self.velocity[0] * (time - self.time)
        y = self.centre[1] + self.velocity[1] * (time - self.time)
        return x - self.size[0] / 2, y - self.size[1] / 2, x + self.size[0] / 2, y + self.size[1] / 2

    def correct(self, xyxy: Sequence[float], time: float) -> None:
        """Take in the box that was seen at `time`."""
        elapsed = time - self.time
        position, both, speed = self._covariance
        position += 2 * both * elapsed + speed * elapsed**2 + _ACCELERATION * elapsed**3 / 3
        both += speed * elapsed + _ACCELERATION * elapsed**2 / 2
        speed += _ACCELERATION * elapsed
        position_gain, speed_gain = position / (position + _CENTRE_NOISE), both / (position + _CENTRE_NOISE)
        self._covariance = (position * (1 - position_gain), both * (1 - position_gain), speed - speed_gain * both)
        for axis in (0, 1):
            expected = self.centre[axis] + self.velocity[axis] * elapsed
            surprise = (xyxy[axis] + xyxy[axis + 2]) / 2 - expected
            growth = xyxy[axis + 2] - xyxy[axis] - self.size[axis]
            if growth < 0:  # the box may be the visible part of an animal that slips behind something, at full speed
                surprise = math.copysign(max(abs(surprise) + growth / 2, 0), surprise)
            self.centre[axis] = expected + position_gain * surprise
            self.velocity[axis] += speed_gain * surprise
            self.size[axis] -= growth * math.expm1(-elapsed / (_GROWTH_SECONDS if growth > 0 else _SHRINKAGE_SECONDS))
        self.time = time
