"""Sliding-window inference on recordings of any length, with cross-fading and test-time augmentation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seldkit.constants import SAMPLES_PER_FRAME
from seldkit.inference.backend import Backend
from seldkit.labels.detections import Detections, RunningMean
from seldkit.spatial.refinement import refine_directions
from seldkit.util.types import Samples

type Reader = Callable[[int, int], Samples]
"""Takes (start, stop), and returns float32 samples (channels, stop - start) at 24 kHz, zero-padded past the end."""

MIN_REFINED_ACTIVITY = 0.05
OVERLAP_FRAMES = 10  # between adjacent windows, or a quarter of a window if that is less


class AudioSource(NamedTuple):
    """Audio of any length, which is read on demand."""

    read: Reader
    frame_count: int

    @classmethod
    def from_samples(cls, samples: Samples, frame_count: int) -> "AudioSource":
        """From an array (channels, samples)."""

        def read(start: int, stop: int) -> Samples:
            part = samples[:, start:stop]
            return part if stop <= samples.shape[1] else np.pad(part, ((0, 0), (0, stop - start - part.shape[1])))

        return cls(read, frame_count)

    def crop_frames(self, start: int, stop: int) -> "AudioSource":
        offset = start * SAMPLES_PER_FRAME
        return AudioSource(lambda first, last: self.read(offset + first, offset + last), stop - start)


def detect_recording(backend: Backend, read: Reader, frame_count: int, tta: bool = False) -> Detections:
    """Detections for the first `frame_count` label frames of one recording."""
    return detect_recordings(backend, [AudioSource(read, frame_count)], tta)[0]


def detect_recordings(backend: Backend, clips: Sequence[AudioSource], tta: bool = False) -> list[Detections]:
    """Detections for each clip, from cross-faded windows. Windows of equal length are batched across clips."""
    info = backend.info
    means = [RunningMean(clip.frame_count, len(info.classes), info.track_count) for clip in clips]
    positions: dict[int, list[tuple[int, int]]] = {}  # by window length in frames: (clip index, start frame)
    for index, clip in enumerate(clips):
        length = min(info.window_frames, clip.frame_count)
        window_count = 1 + math.ceil((clip.frame_count - length) / get_window_hop(length))
        starts = np.linspace(0, clip.frame_count - length, window_count).round().astype(int).tolist()
        positions.setdefault(length, []).extend((index, start) for start in starts)
    for length, pending in positions.items():
        ramp = np.arange(0.5, length, dtype=np.float32)[:, None, None, None]
        fade = np.minimum(ramp, ramp[::-1]) ** 2
        sample_count, offset = length * SAMPLES_PER_FRAME + info.trailing_samples, 0
        while batch := pending[offset : offset + backend.get_batch_size(length)]:
            detections = detect_windows(backend, _read_windows(clips, batch, sample_count), tta)
            for row, (index, start) in enumerate(batch):
                means[index].add(detections[row], start, fade)
            offset += len(batch)
    return [mean.compute_mean() for mean in means]


def detect_windows(backend: Backend, windows: Sequence[Samples], tta: bool = False) -> Detections:
    """Detections (windows, frames, ...) for windows of one length, with directions in the microphone's DOA range.

    Digital silence has no activity. With `tta`, the result is the mean over the model's rotations of the audio.
    """
    detections = _average_over_rotations(backend, windows) if tta else backend.run(windows)
    has_signal = np.array([_has_signal(window) for window in windows])
    microphone = backend.info.format.microphone
    projected = microphone.project_directions(detections.direction).astype(np.float32, copy=False)
    by_window = zip(windows, projected, detections.activity > MIN_REFINED_ACTIVITY, strict=True)
    direction = np.stack([refine_directions(microphone, *arrays) for arrays in by_window])
    return replace(detections, activity=detections.activity * has_signal[..., None, None], direction=direction)


def get_window_hop(window_frames: int) -> int:
    """The maximum hop between windows, in frames."""
    return window_frames - min(OVERLAP_FRAMES, window_frames // 4)


def _read_windows(clips: Sequence[AudioSource], batch: Sequence[tuple[int, int]], sample_count: int) -> list[Samples]:
    """The windows at the positions (clip index, start frame) in `batch`, with one read per clip."""
    windows = []
    for index, positions in groupby(batch, itemgetter(0)):
        starts = [start * SAMPLES_PER_FRAME for _, start in positions]
        span = clips[index].read(starts[0], starts[-1] + sample_count)
        windows += [span[:, start - starts[0] :][:, :sample_count] for start in starts]
    return windows


def _has_signal(window: Samples) -> NDArray[np.bool_]:
    """Whether each complete frame is not constant."""
    frame_count = window.shape[1] // SAMPLES_PER_FRAME
    frames = window[:, : frame_count * SAMPLES_PER_FRAME].reshape(len(window), -1, SAMPLES_PER_FRAME)
    varies = np.ptp(frames[..., :2], axis=(0, 2)) > 0  # two samples decide nearly all frames
    varies[~varies] = np.ptp(frames[:, ~varies], axis=(0, 2)) > 0
    return varies


def _average_over_rotations(backend: Backend, windows: Sequence[Samples]) -> Detections:
    info, frame_count = backend.info, windows[0].shape[1] // SAMPLES_PER_FRAME
    mean = RunningMean(len(windows) * frame_count, len(info.classes), info.track_count)
    for rotation in info.tta_rotations:
        matrix = info.format.microphone.compute_channel_matrix(rotation).astype(np.float32)
        rotated = backend.run([matrix @ window for window in windows]).map(np.concatenate)
        mean.add(replace(rotated, direction=rotated.direction @ rotation.astype(np.float32)))
    return mean.compute_mean().map(lambda array: array.reshape(len(windows), -1, *array.shape[1:]))
