"""Following objects from frame to frame.

The method is ByteTrack's (Zhang et al., 2022, arXiv:2110.06864): a Kalman filter predicts each track's box, confident
boxes are assigned to tracks by their overlap, and weak boxes then keep the remaining tracks alive. Two things are added
so that it holds from 1 to 60 frames a second. Every limit is in seconds. And a last round pairs by distance what is
left, because a fast fish's boxes do not overlap when frames are far apart.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import box_iou, suppress_overlaps
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.survey.assignment import best_pairs
from lightning_uwdet.survey.motion import Motion

MAX_GAP = 3.0
"""The seconds for which an object may be out of sight and keep its track."""

CONFIRMATION_SECONDS = 0.15
"""For how long an object must be seen, after its first frame, before it counts."""

_UNCONFIRMED_GAP = 0.5
_OVERLAP, _CLOSE_OVERLAP = 0.2, 0.5
_SAME_OBJECT = 0.5  # stricter than a detector's own suppression, because a maximum keeps the worst double box
_TOP_SPEED = 10.0  # body lengths a second: a fish's burst
_LEAST_SIZE_RATIO = 0.4


def counting_threshold(card: ModelCard, given: float | None = None) -> float:
    """Return the score from which a box counts: `given`, else the calibrated one, else the model's usual one."""
    return next(score for score in (given, card.count_threshold, card.score_threshold) if score is not None)


def weak_threshold(threshold: float) -> float:
    """Return the score from which the detector should report boxes, so that weak ones can keep a track alive."""
    return min(0.1, threshold / 2)


@dataclass(eq=False, slots=True)
class Track:
    """One object, for as long as it is followed. Only confident boxes are its sightings.

    Attributes:
        id: Unique within its tracker.
        motion: Where it is going.
        first_time: Its first sighting. A box that had its id before then proved to be something else.
        last_time: Its latest sighting.
        votes: The summed scores of its sightings, by class.
        sightings: How many there have been.
        seconds_seen: The time for which it has been in sight since its first frame.
        number: None until it is confirmed, and then its place among the confirmed tracks, from 1.
        leap_from: While its only two boxes do not overlap, and so may be two objects: the first one's class and score.
    """

    id: int
    motion: Motion
    first_time: float
    last_time: float
    votes: dict[int, float] = field(default_factory=dict)
    sightings: int = 1
    seconds_seen: float = 0.0
    number: int | None = None
    leap_from: tuple[int, float] | None = None

    @property
    def class_id(self) -> int:
        """The class that its sightings favour."""
        return max(self.votes, key=self.votes.__getitem__)

    def counts_at(self, time: float) -> bool:
        """Return whether its box at `time` counts. Confirmation reaches back to its first frame."""
        return self.number is not None and time >= self.first_time


class Tracker:
    """Gives the boxes of successive frames the ids of their tracks. Only the live tracks are in memory.

    Args:
        threshold: The score from which a box is confident. Weaker boxes neither start a track nor count.
        rate: The frames a second, if they may be so few that `max_gap` would not cover one missed frame.
        max_gap: The seconds for which an object may be out of sight and keep its track.

    Attributes:
        live: The tracks that may yet continue, by id.
        ended: The tracks that the latest `update` gave up.
    """

    def __init__(self, threshold: float, *, rate: float | None = None, max_gap: float = MAX_GAP) -> None:
        self.threshold = threshold
        self.live: dict[int, Track] = {}
        self.ended: list[Track] = []
        one_missed_frame = 2.5 / rate if rate else 0.0
        self._max_gap = max(max_gap, one_missed_frame)
        self._shortest_gap = max(_UNCONFIRMED_GAP, one_missed_frame)
        self._ids, self._numbers = itertools.count(1), itertools.count(1)
        self._time = self._previous_time = -math.inf

    def update(self, detections: Detections, time: float) -> Detections:
        """Take in a frame, at `time` seconds, and return its confident boxes with their tracks' ids and classes.

        Whether a box counts, and as which class, is settled by later frames: keep its `Track`, from `live`, and ask it.
        """
        self._previous_time, self._time = self._time, time
        self.ended = [track for track in self.live.values() if self._has_ended(track)]
        for track in self.ended:
            del self.live[track.id]
        if not len(detections):
            return Detections(detections.xyxy, detections.class_ids, np.empty(0), np.empty(0))
        xyxy, class_ids, scores = _one_box_each(detections)
        confident = scores >= np.float32(self.threshold)
        matches = self._match(xyxy, class_ids, confident) if self.live else {}
        seen = []
        for row, (box, class_id, score) in enumerate(
            zip(xyxy.tolist(), class_ids.tolist(), scores.tolist(), strict=True)
        ):
            if row not in matches and confident[row]:
                seen.append(Track(next(self._ids), Motion(box, time), time, time, {class_id: score}))
                self.live[seen[-1].id] = seen[-1]
            elif confident[row]:
                seen.append(matches[row].track)
                self._add_sighting(matches[row], box, class_id, score)
            elif row in matches:
                matches[row].track.motion.correct(box, time)
        return Detections(
            xyxy[confident],
            np.array([track.class_id for track in seen]),
            scores[confident],
            np.array([track.id for track in seen]),
        )

    def _has_ended(self, track: Track) -> bool:
        unseen = self._time - track.motion.time
        if not 0 <= unseen <= self._max_gap:  # a clock that is set back ends every track
            return True
        return track.number is None and unseen > self._shortest_gap and track.motion.time < self._previous_time

    def _match(self, xyxy: Array, class_ids: Array, confident: Array) -> dict[int, "_Match"]:
        """Return the track that each box continues, by the box's row. Matrices are (tracks, boxes)."""
        tracks = list(self.live.values())
        expected = np.array([track.motion.box_at(self._time) for track in tracks])
        overlap = box_iou(expected, xyxy)
        confirmed = np.array([[track.number is not None] for track in tracks])
        just_seen = np.array([[track.motion.time == self._previous_time] for track in tracks])
        classes = class_ids.tolist()
        known_class = np.array([[class_id in track.votes for class_id in classes] for track in tracks])
        preference = np.where(known_class, 1, 0.6) * np.where(just_seen, 1, 0.7)
        # A lost track must not swallow a newcomer of another class, which would then never be counted as itself.
        overlapping = overlap >= np.where(known_class | just_seen, _OVERLAP, _CLOSE_OVERLAP)
        pairs: dict[int, int] = {}
        _assign(pairs, overlap * preference * (overlapping & confirmed & confident))
        _assign(pairs, overlap * ((overlap >= _CLOSE_OVERLAP) & confirmed & just_seen & ~confident))
        on_course = overlapping
        if any(row not in pairs for row in np.flatnonzero(confident).tolist()):
            near_course, within_reach = self._nearness(tracks, expected, xyxy)
            on_course = overlapping | (near_course > 0)
            nearness = np.maximum(near_course, within_reach * just_seen / 2) * (known_class | ~confirmed)
            _assign(pairs, (nearness + overlap**2 * overlapping) * preference * confident)
        return {
            row: _Match(tracks[index], bool(overlapping[index, row]), bool(on_course[index, row]))
            for row, index in pairs.items()
        }

    def _nearness(self, tracks: Sequence[Track], expected: Array, xyxy: Array) -> tuple[Array, Array]:
        """Rate from 0 to 1 how near each box is to a track's course, and, where that is unsure, to its last place.

        Squared distances make the best assignment of a school the one in which all its fish move alike.
        """
        step = self._time - self._previous_time
        centres, box_lengths = (xyxy[:, :2] + xyxy[:, 2:]) / 2, np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1).max(axis=1)
        last, ahead = np.array([track.motion.centre for track in tracks]), (expected[:, :2] + expected[:, 2:]) / 2
        lengths = np.array([[max(*track.motion.size, 1)] for track in tracks])
        likeness = np.minimum(lengths, box_lengths) / np.maximum(lengths, box_lengths)
        likeness *= likeness >= _LEAST_SIZE_RATIO

        def nearness(origins: Array, reach: Array) -> Array:
            return likeness * np.maximum(1 - ((origins[:, None] - centres) ** 2).sum(axis=2) / reach**2, 0)

        has_course = np.array([[track.sightings > 1] for track in tracks])
        unsure = ~has_course | np.array([[track.leap_from is not None] for track in tracks])
        swerve = lengths * (0.75 + step) + np.linalg.norm(ahead - last, axis=1, keepdims=True) / 2
        return nearness(ahead, swerve) * has_course, nearness(last, lengths * (0.5 + _TOP_SPEED * step)) * unsure

    def _add_sighting(self, match: "_Match", box: Sequence[float], class_id: int, score: float) -> None:
        track = match.track
        if track.leap_from is not None and not match.on_course:
            # The third box is not where the first two pointed, so the first was a stray that only happened to be near.
            track.votes[track.leap_from[0]] -= track.leap_from[1]
            track.first_time = track.last_time
            track.motion = Motion(track.motion.box_at(track.motion.time), track.motion.time)
        track.leap_from = next(iter(track.votes.items())) if track.sightings == 1 and not match.overlaps else None
        track.motion.correct(box, self._time)
        track.votes[class_id] = track.votes.get(class_id, 0) + score
        track.last_time = self._time
        track.sightings += 1
        track.seconds_seen += self._time - self._previous_time
        if track.number is None and track.seconds_seen >= CONFIRMATION_SECONDS and self._is_one_object(track, score):
            track.number = next(self._numbers)

    def _is_one_object(self, track: Track, score: float) -> bool:
        """Two boxes that lie apart could be two false alarms, unless they are of one class and both score well."""
        if track.leap_from is None:
            return True
        return len(track.votes) == 1 and min(score, track.leap_from[1]) >= (1 + self.threshold) / 2


@dataclass(frozen=True, slots=True)
class _Match:
    track: Track
    overlaps: bool
    on_course: bool


def _one_box_each(detections: Detections) -> tuple[Array, Array, Array]:
    """Return the boxes, classes and scores, best first, without those that repeat a better box under any class."""
    assert detections.scores is not None
    order = np.argsort(-detections.scores, kind="stable")
    kept = order[suppress_overlaps(detections.xyxy[order], np.zeros(len(order)), _SAME_OBJECT, len(order))]
    return detections.xyxy[kept], detections.class_ids[kept], detections.scores[kept]


def _assign(pairs: dict[int, int], gains: Array) -> None:
    """Add to `pairs`, from box to track, the best assignment among the boxes and tracks that are still free."""
    gains[list(pairs.values())] = 0
    gains[:, list(pairs)] = 0
    pairs.update((box, track) for track, box in best_pairs(gains))
