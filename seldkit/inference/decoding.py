"""Decoding detections or ACCDOA vectors to labels."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import combinations, groupby

import numpy as np

from seldkit.errors import SeldError
from seldkit.inference.backend import ModelInfo
from seldkit.labels.detections import DecodingConfig, Detections
from seldkit.labels.frame_labels import Labels
from seldkit.labels.tracking import TrajectoryLinker
from seldkit.spatial.coordinates import to_polar
from seldkit.util.types import Array
from seldkit.util.validation import validate_arguments

SAME_SOURCE_COSINE = np.cos(np.radians(15))  # tracks less than 15 degrees apart are one source
MAX_SOURCE_JUMP = 45  # degrees between consecutive frames within which a source keeps its number
MAX_SOUND_JUMP, MAX_SOUND_GAP = 20, 2  # degrees and frames between the rows that `unify_classes` treats as one sound
HOLD_FRAMES = 5  # frames after a row in which the onset hysteresis does not apply to its class
MIN_DISTANCE = 0.01  # meters; in a label file, 0 means unknown


@validate_arguments
def decode(output: Array, threshold: float = 0.5, smoothing: int = 1) -> Labels:
    """Decode the ACCDOA vectors of one recording to labels, as `predict` does.

    Args:
        output: An array or tensor (frames, classes, tracks, 3), or (..., 4) with the distance in meters last.
        threshold: The activity, 0 to 1, above which a source is detected.
        smoothing: The odd number of frames over which activity is averaged first.

    Returns:
        One row per active source and frame. Consecutive frames of one source have the same source number.

    Raises:
        SeldError: `output` is empty, is not finite or has another shape, or a parameter is out of range.
    """
    vectors = np.asarray(output.detach().float().cpu() if hasattr(output, "detach") else output)
    if vectors.dtype.kind not in "iuf":
        raise SeldError(f"output must be an array or a tensor of numbers, got {vectors.dtype}")
    vectors = vectors.astype(np.float32)
    if vectors.ndim != 4 or vectors.shape[-1] not in (3, 4) or not vectors.size or not np.isfinite(vectors).all():
        raise SeldError(f"output must be finite with shape (frames, classes, tracks, 3 or 4), got {vectors.shape}")
    if not 0 <= threshold <= 1 or smoothing < 1 or smoothing % 2 == 0:
        raise SeldError(f"threshold must be 0 to 1 and smoothing an odd number, got {threshold} and {smoothing}")
    detections = Detections.from_accdoa(vectors[..., :3], vectors[..., 3] if vectors.shape[-1] == 4 else None)
    labels = to_labels(merge_tracks(detections), DecodingConfig(threshold, smoothing))
    return TrajectoryLinker(MAX_SOURCE_JUMP, reuse_numbers=True).link_labels(labels)


class Decoder:
    """Decodes the detections of one recording, all at once or in consecutive chunks.

    At the onset of a class, the odds of its confidence must exceed `1 + onset_hysteresis` times those of the threshold.
    """

    def __init__(self, info: ModelInfo, onset_hysteresis: float = 0) -> None:
        self.info, self._hysteresis = info, onset_hysteresis
        self._linker = TrajectoryLinker(MAX_SOURCE_JUMP, reuse_numbers=True)
        self._last_frames: dict[int, int] = {}  # by class, the last frame that had a row

    def __call__(self, detections: Detections, first_frame: int = 0, output_range: range | None = None) -> Labels:
        """Decode `detections` that start at `first_frame`. Frames outside `output_range` are only context."""
        labels = to_labels(merge_tracks(detections), self.info.decoding)
        labels = replace(labels, frame=labels.frame + first_frame, names=self.info.classes)
        if output_range is not None:
            labels = labels.select((output_range.start <= labels.frame) & (labels.frame < output_range.stop))
        return self._linker.link_labels(self._drop_weak_onsets(labels) if self._hysteresis else labels)

    def _drop_weak_onsets(self, labels: Labels) -> Labels:
        threshold = self.info.decoding.get_thresholds(len(self.info.classes))[labels.class_id]
        assert labels.confidence is not None
        keep_mask = labels.confidence > threshold * (1 + self._hysteresis) / (1 + threshold * self._hysteresis)
        for row, (frame, class_id) in enumerate(zip(labels.frame.tolist(), labels.class_id.tolist(), strict=True)):
            keep_mask[row] |= frame - self._last_frames.get(class_id, -math.inf) <= HOLD_FRAMES
            if keep_mask[row]:
                self._last_frames[class_id] = frame
        return labels.select(keep_mask)


def unify_classes(labels: Labels) -> Labels:
    """Give all rows of each sound the class with the highest total confidence. `labels` are sorted by frame.

    A sound is a chain of rows in about one direction, whatever their classes. It gets one row in each frame.
    """
    if not len(labels):
        return labels
    assert labels.confidence is not None
    linker, directions = TrajectoryLinker(MAX_SOUND_JUMP, range(MAX_SOUND_GAP + 1)), labels.xyz
    kept_rows, sound_ids = [], []
    for frame, group in groupby(np.lexsort((-labels.confidence, labels.frame)).tolist(), labels.frame.item):
        rows: list[int] = []
        for row in group:  # where windows overlap, each may give one source another class
            rows += [row] if (directions[rows] @ directions[row] < SAME_SOURCE_COSINE).all() else []
        kept_rows += rows
        sound_ids += linker.link_directions(directions[rows].tolist(), frame, frame + 1)
    totals: defaultdict[int, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for sound_id, row in zip(sound_ids, kept_rows, strict=True):
        totals[sound_id][labels.class_id.item(row)] += labels.confidence.item(row)
    best_classes = {sound_id: max(sums, key=sums.__getitem__) for sound_id, sums in totals.items()}
    class_ids = np.array([best_classes[sound_id] for sound_id in sound_ids])
    unified = replace(labels.select(np.array(kept_rows)), class_id=class_ids).sort_by_frame()
    return TrajectoryLinker(MAX_SOURCE_JUMP, reuse_numbers=True).link_labels(unified)


def merge_tracks(detections: Detections) -> Detections:
    """Sort the tracks by descending activity, and merge each into a stronger one that has a similar direction."""
    order = np.argsort(-detections.activity, axis=-1, kind="stable")
    activity = np.take_along_axis(detections.activity, order, -1)
    direction = np.take_along_axis(detections.direction, order[..., None], -2)
    # The weight of each track in each source, (..., sources, tracks).
    weights = np.eye(activity.shape[-1], dtype=activity.dtype) * activity[..., None]
    for strong, weak in combinations(range(activity.shape[-1]), 2):
        same = np.einsum("...i,...i", direction[..., strong, :], direction[..., weak, :]) > SAME_SOURCE_COSINE
        same &= (activity[..., strong] > 0) & (activity[..., weak] > 0)
        weights[..., strong, weak] = activity[..., weak] * same
        activity[..., weak] *= ~same
    merged = Detections(activity, Detections.from_accdoa(weights @ direction).direction)
    if detections.distance is None:
        return merged
    distance = np.take_along_axis(detections.distance, order, -1)
    return replace(merged, distance=np.einsum("...st,...t", weights, distance) / weights.sum(-1).clip(min=1e-30))


def to_labels(detections: Detections, decoding: DecodingConfig) -> Labels:
    """Return a row for each active source of merged `detections`, with its track as the source number.

    The confidence is the smoothed activity.
    """
    activity = detections.activity
    half_width = decoding.smoothing // 2
    padded = np.pad(activity, ((half_width, half_width), (0, 0), (0, 0)), mode="edge")
    smooth = np.sum([padded[shift : shift + len(activity)] for shift in range(decoding.smoothing)], axis=0)
    smooth /= decoding.smoothing
    thresholds = decoding.get_thresholds(activity.shape[1]).astype(smooth.dtype)[:, None]
    frame, class_id, track = indices = np.nonzero((smooth > thresholds) & (activity > 0))
    azimuth, elevation = np.round(to_polar(detections.direction[indices].astype(float)), 1)
    confidence = smooth[indices].astype(float).clip(max=1)  # an ACCDOA vector can be longer than 1
    distance = detections.distance
    if distance is not None:
        distance = distance[indices].astype(float).round(2).clip(min=MIN_DISTANCE)
    return Labels(frame, class_id, track, azimuth, elevation, distance, confidence=confidence)
