"""Running an exported model with onnxruntime, on the CPU and without PyTorch. `ModelInfo` is in its metadata."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

from seldkit.constants import FRAME_RATE, SAMPLE_RATE
from seldkit.errors import SeldError
from seldkit.inference.backend import CPU_BATCH_FRAMES, ModelInfo
from seldkit.labels.detections import DecodingConfig, Detections
from seldkit.model_files import EXPORT_VERSION, convert_runtime_errors, create_session, read_metadata
from seldkit.spatial.formats import load_stored_format
from seldkit.util.parallel import MAX_THREADS, get_cpu_count
from seldkit.util.types import Samples

INPUT_NAME = "audio"


class OnnxBackend:
    """Runs the `model` that `export` wrote. Error messages begin with `source_name`."""

    def __init__(self, model: bytes, source_name: object) -> None:
        self._source_name, self._session = source_name, create_session(model, source_name)
        self.info = _parse_metadata(read_metadata(self._session, source_name), source_name)
        self.thread_count = min(get_cpu_count(), MAX_THREADS)

    @contextmanager
    def use_threads(self, thread_count: int) -> Iterator[None]:
        previous_count, self.thread_count = self.thread_count, thread_count
        try:
            yield
        finally:
            self.thread_count = previous_count

    def get_batch_size(self, window_frames: int) -> int:
        return self.thread_count * max(CPU_BATCH_FRAMES // window_frames, 1)

    def run(self, windows: Sequence[Samples]) -> Detections:
        if min(self.thread_count, len(windows)) == 1:
            outputs = list(map(self._run_window, windows))
        else:
            with ThreadPoolExecutor(self.thread_count) as pool:
                outputs = list(pool.map(self._run_window, windows))
        return Detections(*map(np.stack, zip(*outputs, strict=True)))

    def _run_window(self, window: Samples) -> list[Samples]:
        with convert_runtime_errors(f"{self._source_name}: the exported network fails on {window.shape[1]} samples"):
            return self._session.run(get_output_names(self.info), {INPUT_NAME: np.ascontiguousarray(window)})


def get_output_names(info: ModelInfo) -> list[str]:
    """The graph's outputs, which are the arrays of `Detections`."""
    return ["activity", "direction", "distance"] if info.distance else ["activity", "direction"]


def to_metadata(info: ModelInfo) -> dict[str, str]:
    values = {
        "seldkit_format": EXPORT_VERSION if info.decoding.class_thresholds else 1,
        "sample_rate": SAMPLE_RATE,
        "frame_rate": FRAME_RATE,
        "classes": info.classes,
        "microphone": info.format.config,
        "decoding": {key: value for key, value in asdict(info.decoding).items() if value != ()},
        "tracks": info.track_count,
        "distance": info.distance,
        "training_samples": info.training_samples,
        "window_frames": info.window_frames,
        "tta_rotations": info.tta_rotations.tolist(),
    }
    return {key: json.dumps(value) for key, value in values.items()}


def _parse_metadata(metadata: Mapping[str, Any], source_name: object) -> ModelInfo:
    """`metadata` is the result of `read_metadata`."""
    try:
        return ModelInfo(
            classes=tuple(metadata["classes"]),
            format=load_stored_format(metadata["microphone"]),
            track_count=metadata["tracks"],
            distance=metadata["distance"],
            training_samples=metadata["training_samples"],
            window_frames=metadata["window_frames"],
            tta_rotations=np.array(metadata["tta_rotations"], float),
            decoding=DecodingConfig(**metadata["decoding"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise SeldError(f"{source_name}: the metadata is invalid ({error}); export the model again") from error
