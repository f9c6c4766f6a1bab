"""The base classes of all models, and the layers that several of them use."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from seldkit.constants import SAMPLES_PER_FRAME, ModelName
from seldkit.labels.detections import Detections
from seldkit.models.losses import adpit_loss
from seldkit.models.options import ModelOptions
from seldkit.spatial.formats import Format
from seldkit.spatial.microphone import Microphone
from seldkit.util.types import Floats

MAX_TRACKS = 3  # the maximum number of simultaneous sources of one class in a training target
MAX_TTA_PASSES = 8  # of test-time augmentation
DEFAULT_DISTANCE = 2.0  # meters; the estimate of an untrained model


@dataclass(frozen=True)
class ModelSpec:
    """The arguments from which a model is built."""

    name: ModelName
    format: Format  # of the training audio
    classes: tuple[str, ...]
    track_count: int  # the maximum number of simultaneous sources of one class in the output
    sample_count: int  # the length of a training example
    options: ModelOptions
    distance: bool = False  # whether the model estimates distance

    @property
    def microphone(self) -> Microphone:
        return self.format.microphone


class Model(nn.Module):
    """A front end from audio (batch, channels, samples) to features, and a network from features to detections."""

    class_parameter_names: ClassVar[tuple[str, ...]] = (
        "head.weight",
        "head.bias",
        "distance_head.weight",
        "distance_head.bias",
    )
    """The parameters whose first axis is grouped by class. Fine-tuning matches the groups by class name."""

    output_prefixes: ClassVar[tuple[str, ...]] = ("head.", "distance_head.")
    """The name prefixes of the output layers' parameters, which Muon must not update."""

    frame_bytes = 5_000_000
    """The peak memory of a forward pass in float32, in bytes per label frame in the batch."""

    supports_cuda_graph = False
    """Whether the training step can be captured as a CUDA graph, and is faster as one."""

    def __init__(self, spec: ModelSpec, front_end: nn.Module) -> None:
        super().__init__()
        self.spec, self.front_end = spec, front_end

    @property
    def window(self) -> int:
        """The length of a prediction window, in label frames."""
        return self.spec.sample_count // SAMPLES_PER_FRAME

    @property
    def tta_rotations(self) -> Floats:
        """The symmetries of the microphone (n, 3, 3) that test-time augmentation averages over."""
        return self.spec.microphone.symmetries[:MAX_TTA_PASSES]

    def compute_features(self, audio: Tensor) -> Tensor:
        with use_full_precision(audio):
            return self.front_end(audio)

    def forward(self, audio: Tensor) -> Detections:
        return self.detect(self.compute_features(audio), audio.shape[-1] // SAMPLES_PER_FRAME)

    def detect(self, features: Tensor, frame_count: int) -> Detections:
        """Detections (batch, frames, classes, tracks) for `features` that span `frame_count` label frames."""
        raise NotImplementedError

    def compute_loss(self, features: Tensor, targets: Detections) -> Tensor:
        """`targets` are (batch, frames, classes, MAX_TRACKS), with the active tracks first."""
        raise NotImplementedError


class AccdoaModel(Model):
    """A model that ends in a linear layer with tanh, and is trained with the ADPIT loss."""

    def __init__(self, spec: ModelSpec, front_end: nn.Module, width: int) -> None:
        super().__init__(spec, front_end)
        self.head = nn.Linear(width, len(spec.classes) * spec.track_count * 3)
        self.distance_head = make_distance_head(width, len(spec.classes) * spec.track_count) if spec.distance else None

    def embed(self, features: Tensor, frame_count: int) -> Tensor:
        """A vector for each label frame, (batch, frames, width)."""
        raise NotImplementedError

    def detect(self, features: Tensor, frame_count: int) -> Detections:
        return Detections.from_accdoa(*self._compute_outputs(features, frame_count))

    def compute_loss(self, features: Tensor, targets: Detections) -> Tensor:
        vectors, distance = self._compute_outputs(features, targets.activity.shape[1])
        sources = targets[:, :, :, : self.spec.track_count]
        if distance is None or sources.distance is None:
            return adpit_loss(vectors, sources.accdoa)
        output, target = (vectors, distance[..., None]), (sources.accdoa, sources.distance[..., None])
        return adpit_loss(torch.cat(output, dim=-1), torch.cat(target, dim=-1))

    def _compute_outputs(self, features: Tensor, frame_count: int) -> tuple[Tensor, Tensor | None]:
        """ACCDOA vectors (batch, frames, classes, tracks, 3), and their distances in meters."""
        embedded = self.embed(features, frame_count)
        vectors = self.head(embedded).float().tanh().unflatten(-1, (-1, self.spec.track_count, 3))
        if self.distance_head is None:
            return vectors, None
        return vectors, self.distance_head(embedded).float().exp().unflatten(-1, (-1, self.spec.track_count))


def make_distance_head(width: int, output_count: int) -> nn.Linear:
    """A layer that outputs logarithms of distances in meters."""
    layer = nn.Linear(width, output_count)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, math.log(DEFAULT_DISTANCE))
    return layer


def make_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: tuple[int, int],
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (1, 1),
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def pool_frames(sequence: Tensor, frame_count: int) -> Tensor:
    """Adaptive average pooling of (batch, width, time) as a matrix product, since MPS pools only by integer factors."""
    length, device = sequence.shape[-1], sequence.device
    index, frame = torch.arange(length, device=device)[:, None], torch.arange(frame_count, device=device)
    overlaps = (((index + 1) * frame_count > frame * length) & (index * frame_count < (frame + 1) * length)).float()
    with use_full_precision(sequence):
        return sequence.float() @ (overlaps / overlaps.sum(0))


def compute_log_sigmoid(values: Tensor) -> Tensor:
    """As a softplus, since the sigmoid of onnxruntime has a large relative error where it is near 0."""
    return -nn.functional.softplus(-values)


def use_full_precision(tensor: Tensor) -> torch.autocast:
    """A context that disables mixed precision on the device of `tensor`."""
    return torch.autocast(tensor.device.type if tensor.device.type != "meta" else "cpu", enabled=False)


def get_memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but on MPS its batch norm has wrong gradients in some releases (pytorch#175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last
