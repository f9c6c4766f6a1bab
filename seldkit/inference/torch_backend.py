"""Running a model with PyTorch."""

import math
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from seldkit.inference.backend import CPU_BATCH_FRAMES, MAX_WORKERS, ModelInfo
from seldkit.labels.audioset import AudioSetMap
from seldkit.labels.detections import DecodingConfig, Detections
from seldkit.models.base import Model
from seldkit.models.checkpoint import load_checkpoint, load_pretrained_checkpoint
from seldkit.models.devices import (
    Device,
    choose_device,
    explain_out_of_memory,
    get_free_memory,
    is_out_of_memory,
    move_to_device,
    use_device,
    use_mixed_precision,
    use_threads,
)
from seldkit.models.encoder.audioset_head import AudioSetHead, MappedHead
from seldkit.models.encoder.network import SourceNet
from seldkit.models.encoder.weights import load_encoder, load_pretrained_modules
from seldkit.models.equinet.network import CLASS_AGNOSTIC_MERGE_ANGLE, Equinet
from seldkit.models.options import SourceNetOptions
from seldkit.models.user_networks import NetworkSource
from seldkit.spatial.formats import Format
from seldkit.spatial.microphone import Microphone
from seldkit.util.files import StrPath
from seldkit.util.types import Samples

MAPPED_DECODING = DecodingConfig(threshold=0.4)  # lower, since its confidence includes that of the class
GPU_BATCH_FRAMES = 3200  # maximum label frames per batch

# One thread at a time uses a GPU: several batches would exhaust its memory, and MPS aborts with two threads.
_GPU_LOCK = threading.Lock()


class TorchBackend:
    """Runs `model` on its current device."""

    def __init__(self, model: Model, decoding: DecodingConfig | None = None) -> None:
        spec = model.spec
        self.model, self.device = model, next(model.parameters()).device
        self.info = ModelInfo(
            classes=spec.classes,
            format=spec.format,
            track_count=spec.track_count,
            distance=spec.distance,
            training_samples=spec.sample_count,
            window_frames=model.window,
            tta_rotations=model.tta_rotations,
            decoding=decoding or DecodingConfig(),
        )
        self._lock = nullcontext() if self.device.type == "cpu" else _GPU_LOCK
        self._max_windows = math.inf  # lowered when a batch does not fit in memory

    @property
    def thread_count(self) -> int:
        return torch.get_num_threads()

    def use_threads(self, thread_count: int) -> AbstractContextManager[None]:
        return use_threads(thread_count)

    def get_batch_size(self, window_frames: int) -> int:
        with self._lock:
            return int(min(choose_batch_size(self.model, window_frames, self.device), self._max_windows))

    @explain_out_of_memory()
    def run(self, windows: Sequence[Samples]) -> Detections:
        """A batch that does not fit in memory is halved."""
        try:
            return self._forward(windows)
        except RuntimeError as error:
            if len(windows) == 1 or not is_out_of_memory(error):
                raise
        self._max_windows = half = len(windows) // 2
        return self.run(windows[:half]).map(lambda *parts: np.concatenate(parts), self.run(windows[half:]))

    def _forward(self, windows: Sequence[Samples]) -> Detections:
        with self._lock, use_device(self.device), torch.inference_mode():
            audio = torch.stack([torch.from_numpy(window).to(self.device) for window in windows]).contiguous()
            with use_mixed_precision(self.device):
                return self.model(audio).map(lambda tensor: tensor.cpu().numpy())


def load_torch_backend(
    checkpoint: Path, device: Device | None, network: NetworkSource | None, in_ensemble: bool
) -> TorchBackend:
    """In an ensemble, the user's `network` applies only to the members with a custom network."""
    loaded = load_checkpoint(checkpoint)
    model = loaded.build(None if in_ensemble and loaded.spec.name != "custom" else network)
    return TorchBackend(move_to_device(model, choose_device(device)), loaded.decoding)


def load_pretrained_backend(microphone: Microphone, device: Device | None) -> TorchBackend:
    """The bundled class-agnostic model, for any `microphone`."""
    checkpoint = load_pretrained_checkpoint(Format.from_microphone(microphone))
    model = checkpoint.build()
    assert isinstance(model, Equinet)
    model.merge_angle = CLASS_AGNOSTIC_MERGE_ANGLE
    return TorchBackend(move_to_device(model, choose_device(device)), checkpoint.decoding)


def load_audioset_backend(
    microphone: Microphone, device: Device | None, encoder_source: StrPath, class_map: AudioSetMap | None
) -> TorchBackend:
    """The bundled models with an encoder's own classes, or with those that `class_map` makes of them."""
    encoder = load_encoder(encoder_source)
    head = AudioSetHead() if class_map is None else MappedHead(class_map, encoder)
    options = SourceNetOptions(encoder_width=encoder.width)
    pretrained = load_pretrained_checkpoint(Format.from_microphone(microphone))
    model = SourceNet(replace(pretrained.spec, name="sourcenet", classes=head.classes, options=options), head)
    load_pretrained_modules(model, encoder)
    return TorchBackend(
        move_to_device(model.eval(), choose_device(device)), MAPPED_DECODING if class_map else pretrained.decoding
    )


def choose_batch_size(model: Model, window_frames: int, device: torch.device) -> int:
    """The number of windows per batch, limited by the device's free memory."""
    if device.type == "cpu":
        max_frames, memory = CPU_BATCH_FRAMES, get_free_memory(device) / MAX_WORKERS
    else:
        max_frames, memory = GPU_BATCH_FRAMES, get_free_memory(device) / 2  # allows for workspaces and fragmentation
    return max(int(min(max_frames, memory / model.frame_bytes)) // window_frames, 1)
