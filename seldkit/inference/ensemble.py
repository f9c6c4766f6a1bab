"""Averaging the detections of several models."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import fmean, median_low

import numpy as np

from seldkit.constants import SAMPLES_PER_FRAME
from seldkit.errors import SeldError
from seldkit.inference.backend import Backend, ModelInfo
from seldkit.inference.decoding import merge_tracks
from seldkit.inference.windowing import AudioSource, detect_recordings
from seldkit.labels.class_list import ClassList
from seldkit.labels.detections import DecodingConfig, Detections, RunningMean
from seldkit.util.types import Array, Samples


class Ensemble:
    """A backend that returns the mean detections of its `members`, which messages identify by their `source_names`.

    It uses their longest window and their mean threshold for each class, and estimates distance if all of them do.
    """

    def __init__(self, members: Sequence[Backend], source_names: Sequence[object]) -> None:
        self.members, infos = members, [member.info for member in members]
        for info, source_name in zip(infos, source_names, strict=True):
            _require_compatible(info, source_name, infos[0], source_names[0])
        decodings = [info.decoding for info in infos]
        mean_decoding = DecodingConfig(
            fmean(decoding.threshold for decoding in decodings),
            median_low(decoding.smoothing for decoding in decodings),
        )
        thresholds = np.stack([decoding.get_thresholds(len(infos[0].classes)) for decoding in decodings], axis=1)
        self.info = replace(
            infos[0],
            track_count=max(info.track_count for info in infos),
            distance=all(info.distance for info in infos),
            training_samples=max(info.training_samples for info in infos),
            window_frames=max(info.window_frames for info in infos),
            tta_rotations=max((info.tta_rotations for info in infos), key=len),
            decoding=mean_decoding.replace_thresholds(np.array(list(map(fmean, thresholds)))),
        )

    @property
    def thread_count(self) -> int:
        return min(member.thread_count for member in self.members)

    @contextmanager
    def use_threads(self, thread_count: int) -> Iterator[None]:
        with ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member.use_threads(thread_count))
            yield

    def get_batch_size(self, window_frames: int) -> int:
        return max(member.get_batch_size(window_frames) for member in self.members)  # each member splits it again

    def run(self, windows: Sequence[Samples]) -> Detections:
        info, frame_count = self.info, windows[0].shape[1] // SAMPLES_PER_FRAME
        clips = [AudioSource.from_samples(window, frame_count) for window in windows]
        mean = RunningMean(len(clips) * frame_count, len(info.classes), info.track_count)
        for member in self.members:
            first, *others = detect_recordings(member, clips)
            # Some models repeat a source on spare tracks and others do not, so only distinct sources are averaged.
            sources = merge_tracks(first.map(lambda *parts: np.concatenate(parts), *others)).map(self._pad_tracks)
            mean.add(sources if info.distance else replace(sources, distance=None))
        return mean.compute_mean().map(lambda array: array.reshape(len(clips), -1, *array.shape[1:]))

    def _pad_tracks(self, array: Array) -> Array:
        """(frames, classes, tracks, ...) with unused tracks added."""
        widths = [(0, 0)] * array.ndim
        widths[2] = 0, self.info.track_count - array.shape[2]
        return np.pad(array, widths)


def _require_compatible(info: ModelInfo, source_name: object, first: ModelInfo, first_source_name: object) -> None:
    if info.format.microphone != first.format.microphone:
        raise SeldError(
            f"{source_name} takes {info.format.microphone}, and {first_source_name} takes {first.format.microphone}; "
            "the models of an ensemble must take the same microphone"
        )
    if not ClassList(first.classes).matches(info.classes):
        raise SeldError(
            f"{source_name} and {first_source_name} differ in their classes; an ensemble requires identical class lists"
        )
