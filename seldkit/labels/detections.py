"""Labels as dense arrays, which are the outputs and the training targets of a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from seldkit.labels.frame_labels import Labels
from seldkit.util.types import Array, Floats


@dataclass(frozen=True)
class DecodingConfig:
    threshold: float = 0.5  # the activity above which a source is detected
    smoothing: int = 1  # the odd number of frames over which activity is averaged
    class_thresholds: tuple[float, ...] = ()  # one for each class in place of `threshold`, or none

    def __post_init__(self) -> None:
        object.__setattr__(self, "class_thresholds", tuple(map(float, self.class_thresholds)))  # JSON gives a list

    def get_thresholds(self, class_count: int) -> Floats:
        """The threshold of each class, (classes,)."""
        return np.full(class_count, self.class_thresholds or self.threshold, float)

    def replace_thresholds(self, thresholds: Floats) -> "DecodingConfig":
        """A copy with these `thresholds` (classes,). It has `class_thresholds` only if one differs from `threshold`."""
        return replace(self, class_thresholds=tuple(thresholds) if (thresholds != self.threshold).any() else ())


@dataclass(frozen=True)
class Detections:
    """The activity and location of a source for each frame, class and track, as NumPy arrays or torch tensors.

    A track is a slot for one of the simultaneous sources of a class. There may be leading axes, such as the batch.
    """

    activity: Array  # (..., frames, classes, tracks), 0 to 1
    direction: Array  # (..., frames, classes, tracks, 3): unit vectors, or zeros where a track is unused
    distance: Array | None = None  # (..., frames, classes, tracks), in meters; 0 where it is unknown

    @classmethod
    def from_accdoa(cls, vectors: Array, distance: Array | None = None) -> "Detections":
        """From activity-coupled Cartesian direction of arrival (ACCDOA) vectors, whose length is the activity."""
        activity = (vectors * vectors).sum(-1) ** 0.5
        return cls(activity, vectors / activity.clip(min=1e-12)[..., None], distance)

    @classmethod
    def from_labels(
        cls, labels: Labels, frame_count: int, class_count: int, track_count: int, distance: bool = False
    ) -> "Detections":
        """Activity 1 for each row. A class fills its tracks in order, and sources beyond `track_count` are dropped."""
        ranks = labels.compute_ranks()
        keep_mask = ranks < track_count

        def to_dense(column: Array) -> Array:
            array = np.zeros((frame_count, class_count, track_count, *column.shape[1:]), np.float32)
            array[labels.frame[keep_mask], labels.class_id[keep_mask], ranks[keep_mask]] = column[keep_mask]
            return array

        meters = to_dense(np.zeros(len(labels)) if labels.distance is None else labels.distance) if distance else None
        return cls(to_dense(np.ones(len(labels))), to_dense(labels.xyz), meters)

    @property
    def accdoa(self) -> Array:
        """The direction scaled by the activity. In this form detections can be averaged."""
        return self.direction * self.activity[..., None]

    def __getitem__(self, index: Any) -> "Detections":
        """Index the leading axes."""
        return self.map(lambda array: array[index])

    def map(self, function: Callable[..., Array], *others: "Detections") -> "Detections":
        """Apply `function` to each array, with the corresponding arrays of `others` as further arguments."""
        operands = (self, *others)
        return Detections(
            function(*(operand.activity for operand in operands)),
            function(*(operand.direction for operand in operands)),
            None if self.distance is None else function(*(operand.distance for operand in operands)),
        )


class RunningMean:
    """The weighted mean of several estimates of the same frames, such as those of overlapping windows.

    A distance is weighted by its track's activity, so that an estimate that missed the source does not bias it.
    """

    def __init__(self, frame_count: int, class_count: int, track_count: int) -> None:
        self._sums = np.zeros((frame_count, class_count, track_count, 3), np.float32)
        self._distance_sums: Array | None = None  # (frames, classes, tracks, 2): activity times distance, and activity
        self._weights = np.zeros((frame_count, 1, 1, 1), np.float32)

    def add(self, detections: Detections, start: int = 0, weights: Array = 1) -> None:
        """Add `detections` at frame `start`, with a scalar weight or one per frame (frames, 1, 1, 1)."""
        vectors = detections.accdoa
        frames = slice(start, start + len(vectors))
        overlap = self._weights[frames, 0, 0, 0] > 0
        permutation = _find_best_permutation(vectors[overlap], self._sums[frames][overlap])[..., None]

        def accumulate_values(sums: Array, values: Array) -> None:
            values[overlap] = np.take_along_axis(values[overlap], permutation, axis=-2)
            sums[frames] += values * weights

        accumulate_values(self._sums, vectors)
        if detections.distance is not None:
            if self._distance_sums is None:
                self._distance_sums = np.zeros_like(self._sums[..., :2])
            activity = detections.activity
            accumulate_values(self._distance_sums, np.stack([activity * detections.distance, activity], axis=-1))
        self._weights[frames] += weights

    def compute_mean(self) -> Detections:
        sums = self._distance_sums
        distance = None if sums is None else sums[..., 0] / sums[..., 1].clip(min=1e-30)
        return Detections.from_accdoa(self._sums / self._weights, distance)


def _find_best_permutation(vectors: Array, reference: Array) -> Array:
    """Return the track permutation (..., tracks) that best aligns `vectors` (..., tracks, 3) with `reference`."""
    track_count = vectors.shape[-2]
    candidates = np.array(list(permutations(range(track_count))))
    similarity = reference @ vectors.mT  # (..., reference tracks, tracks)
    return candidates[similarity[..., np.arange(track_count), candidates].sum(-1).argmax(-1)]
