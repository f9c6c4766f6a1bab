"""`Predictor`: loading a checkpoint or an exported model, and labeling arrays with it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME, FormatSource
from seldkit.errors import SeldError, format_option
from seldkit.inference.array_input import FormatChecker, to_samples, validate_sample_rate
from seldkit.inference.backend import Backend
from seldkit.inference.decoding import Decoder
from seldkit.inference.ensemble import Ensemble
from seldkit.inference.streaming import DEFAULT_LATENCY, LiveStream
from seldkit.inference.thresholds import Threshold, apply_threshold
from seldkit.inference.windowing import AudioSource, detect_recordings
from seldkit.labels.frame_labels import Labels, concatenate_labels
from seldkit.model_files import ONNX_SUFFIX
from seldkit.spatial.formats import Format, find_format
from seldkit.util.files import StrPath, make_seekable, to_path_list
from seldkit.util.types import Array
from seldkit.util.validation import validate_arguments

MAX_SEGMENT_VALUES = 1_000_000  # frames times classes that are decoded at once, which bounds the memory
SEGMENT_CONTEXT_FRAMES = 50  # before and after a segment
LIVE_READ_SAMPLES = 10 * SAMPLE_RATE  # the chunk size in which files are pushed to a live stream

# These types are PyTorch's, which must not be imported for an exported model.
Network = Any
"""A custom network: "FILE.py:CLASS", a class or an instance."""
Device = Any
"""A name such as "cuda:1", or a `torch.device`."""


class Predictor:
    """Loads a checkpoint, a run or an exported model once, and labels any number of recordings.

    Args:
        format: The channel format of arrays. The default is that of the model, or ACN/SN3D for FOA.
        model: The user's network, for a checkpoint of a custom model.
        tta: Whether to average over the symmetries of the microphone (test-time augmentation).
        threshold: The confidence, from 0 to 1, above which a source is active. A number applies to all classes.
            A mapping by class name or number, or text such as "dog=0.7,rain=0.4", changes only those classes, and
            "0.5,dog=0.7" does both. The defaults were chosen in training.
        ensemble: Further models, whose detections are averaged with those of `checkpoint`.

    Raises:
        SeldError: A model cannot be loaded, or does not match `format` or the other models.
    """

    @validate_arguments
    def __init__(
        self,
        checkpoint: StrPath,
        *,
        format: FormatSource | None = None,
        model: Network = None,
        device: Device = None,
        tta: bool = False,
        threshold: Threshold | None = None,
        ensemble: StrPath | Sequence[StrPath] = (),
    ) -> None:
        explicit_format = find_format(format)
        self.paths = [Path(checkpoint), *(to_path_list(ensemble) if ensemble else [])]
        members = [_load_backend(path, device, model, bool(ensemble)) for path in self.paths]
        self._configure(Ensemble(members, self.paths) if ensemble else members[0], threshold, explicit_format, tta)
        if explicit_format and explicit_format.microphone != self.format.microphone:
            raise SeldError(
                f"{checkpoint}: this model takes {self.format.microphone}, not {explicit_format}; "
                "train a model on that format"
            )

    @classmethod
    def from_backend(cls, backend: Backend, threshold: Threshold | None = None) -> Self:
        """A predictor for a model that is already loaded."""
        predictor = cls.__new__(cls)
        predictor.paths = []
        predictor._configure(backend, threshold)
        return predictor

    @validate_arguments
    def __call__(self, audio: Array, rate: int = SAMPLE_RATE) -> Labels:
        """Label an array or tensor (channels, samples) of floats or integers, sampled at `rate` Hz.

        Raises:
            SeldError: The audio is empty, not finite, or in another format.
        """
        samples = to_samples(audio, self._array_format)
        if not samples.size:
            raise SeldError("the audio has no samples")
        validate_sample_rate(rate)
        if message := self._checker.check_samples(samples, rate):
            raise SeldError(message)
        samples = self._array_format.decode(samples)
        if rate != SAMPLE_RATE:
            import soxr

            samples = soxr.resample(samples.T, rate, SAMPLE_RATE).T
        frame_count = max(math.ceil(samples.shape[1] / SAMPLES_PER_FRAME), 1)
        return self.predict_sources([AudioSource.from_samples(samples, frame_count)])[0]

    @validate_arguments
    def live(self, rate: int = SAMPLE_RATE, latency: float = DEFAULT_LATENCY) -> LiveStream:
        """A stream for audio at `rate` Hz, which labels each frame within `latency` seconds of audio from its start."""
        checker = FormatChecker(self._array_format, is_explicit=bool(self.explicit_format))
        return LiveStream(self.backend, self._array_format, rate, latency, self.tta, checker)

    def predict_sources(self, clips: Sequence[AudioSource], latency: float | None = None) -> list[Labels]:
        """The labels of each clip, with short clips batched. With a `latency`, they are those of a live stream."""
        if latency is not None:
            return [self._stream_source(clip, latency) for clip in clips]
        segment_frames = max(MAX_SEGMENT_VALUES // len(self.classes), 10 * self.backend.info.window_frames)
        if any(clip.frame_count > segment_frames for clip in clips):
            return [self._predict_segments(clip, segment_frames) for clip in clips]
        results = detect_recordings(self.backend, clips, self.tta)
        return [Decoder(self.backend.info)(detections) for detections in results]

    def _configure(
        self, backend: Backend, threshold: Threshold | None, explicit_format: Format | None = None, tta: bool = False
    ) -> None:
        if threshold is not None:
            decoding = apply_threshold(backend.info.decoding, threshold, backend.info.classes)
            backend.info = replace(backend.info, decoding=decoding)
        self.backend, self.explicit_format, self.tta = backend, explicit_format, tta
        self.classes, self.format, self.decoding = backend.info.classes, backend.info.format, backend.info.decoding
        self._array_format = explicit_format or Format.from_microphone(self.format.microphone)
        self._checker = FormatChecker(self._array_format, is_explicit=bool(explicit_format))

    def _predict_segments(self, clip: AudioSource, segment_frames: int) -> Labels:
        """Decode one segment at a time, since dense detections take memory for every frame and class."""
        decoder, parts = Decoder(self.backend.info), []
        for first in range(0, clip.frame_count, segment_frames):
            output_range = range(first, min(first + segment_frames, clip.frame_count))
            start = max(first - SEGMENT_CONTEXT_FRAMES, 0)
            stop = min(output_range.stop + SEGMENT_CONTEXT_FRAMES, clip.frame_count)
            (detections,) = detect_recordings(self.backend, [clip.crop_frames(start, stop)], self.tta)
            parts.append(decoder(detections, start, output_range))
        return concatenate_labels(parts)

    def _stream_source(self, clip: AudioSource, latency: float) -> Labels:
        stream = LiveStream(
            self.backend, Format.from_microphone(self.format.microphone), SAMPLE_RATE, latency, self.tta
        )
        end = clip.frame_count * SAMPLES_PER_FRAME
        chunks = (clip.read(start, min(start + LIVE_READ_SAMPLES, end)) for start in range(0, end, LIVE_READ_SAMPLES))
        return concatenate_labels([*map(stream.push, chunks), stream.finish()])


def _load_backend(path: Path, device: Device, network: Network, in_ensemble: bool) -> Backend:
    """Each library is imported on demand, so that an exported model runs without PyTorch installed."""
    if path.suffix.lower() != ONNX_SUFFIX:
        from seldkit.inference.torch_backend import load_torch_backend

        return load_torch_backend(path, device, network, in_ensemble)
    if network is not None and not in_ensemble:
        raise SeldError(f"{path}: an exported model contains its network; omit {format_option('model')}")
    if device is not None and str(device).strip().lower() not in ("auto", "cpu"):
        raise SeldError(
            f"{path}: an exported model runs on the CPU; omit {format_option('device')}, or use a checkpoint"
        )
    from seldkit.inference.onnx_backend import OnnxBackend

    return OnnxBackend(make_seekable(path).read_bytes(), path)
