"""EfficientAT's MobileNetV3 for AudioSet (Schmid, Koutini and Widmer, 2023), at any width.

Submodules have the names of the authors' state dicts. The network is never trained, so its batch norms are folded into
the convolutions. A spectrogram is (batch, 1, 128 bands, steps of 10 ms).
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

AUDIOSET_CLASS_COUNT = 527
BATCH_NORM_EPSILON = 1e-3


class _BlockConfig(NamedTuple):
    """A row of MobileNetV3-Large (Howard et al., 2019, table 1), at width 1."""

    kernel_size: int
    hidden_channels: int
    out_channels: int
    has_excitation: bool
    stride: int


STEM_CHANNELS, HIDDEN_SIZE = 16, 1280
RELU_BLOCK_COUNT = 6  # the later blocks use hard swish
_BLOCKS = (
    _BlockConfig(3, 16, 16, False, 1),
    _BlockConfig(3, 64, 24, False, 2),
    _BlockConfig(3, 72, 24, False, 1),
    _BlockConfig(5, 72, 40, True, 2),
    _BlockConfig(5, 120, 40, True, 1),
    _BlockConfig(5, 120, 40, True, 1),
    _BlockConfig(3, 240, 80, False, 2),
    _BlockConfig(3, 200, 80, False, 1),
    _BlockConfig(3, 184, 80, False, 1),
    _BlockConfig(3, 184, 80, False, 1),
    _BlockConfig(3, 480, 112, True, 1),
    _BlockConfig(3, 672, 112, True, 1),
    _BlockConfig(5, 672, 160, True, 2),
    _BlockConfig(5, 960, 160, True, 1),
    _BlockConfig(5, 960, 160, True, 1),
)


class EfficientAT(nn.Module):
    def __init__(self, width: float) -> None:
        super().__init__()
        self.width, channel_count = width, scale_channels(STEM_CHANNELS, width)
        layers: list[nn.Module] = [_ConvLayer(1, channel_count, 3, nn.Hardswish, stride=2)]
        for index, config in enumerate(_BLOCKS):
            layers.append(_InvertedResidual(channel_count, config, width, index < RELU_BLOCK_COUNT))
            channel_count = scale_channels(config.out_channels, width)
        self.embedding_size, hidden_size = 6 * channel_count, scale_channels(HIDDEN_SIZE, width)
        self.features = nn.Sequential(*layers, _ConvLayer(channel_count, self.embedding_size, 1, nn.Hardswish))
        self.classifier = nn.ModuleDict(
            {
                "2": nn.Linear(self.embedding_size, hidden_size),
                "5": nn.Linear(hidden_size, AUDIOSET_CLASS_COUNT),
            }
        )

    def forward(self, spectrogram: Tensor, kernel: Tensor | None = None) -> Tensor:
        """The last feature map, averaged over frequency, (batch, steps / 32, embedding_size).

        Squeeze-excitation was trained on means over entire clips. A `kernel` (batch, frames, frames), whose rows sum to
        1, gives each frame its own mean instead, so that consecutive sounds in a spectrogram do not affect each other.
        """
        maps = self.features[0](spectrogram)
        for block in self.features[1:-1]:
            maps = block(maps, kernel)
        return self.features[-1](maps).mean(2).mT

    def classify(self, embedding: Tensor) -> Tensor:
        """The AudioSet logits for a mean over time of the output of `forward`, (..., embedding_size)."""
        return self.classifier["5"](nn.functional.hardswish(self.classifier["2"](embedding)))


def resample_steps(values: Tensor, count: int) -> Tensor:
    """Resample `values` (..., steps, any) to `count` steps over the same time, with a triangular kernel."""
    old, new = (torch.arange(size, device=values.device) + 0.5 for size in (values.shape[-2], count))
    old, new = old / (old[-1] + 0.5), new / (new[-1] + 0.5)
    weights = (1 - (new[:, None] - old).abs() / (2 * torch.maximum(old[0], new[0]))).clamp(min=0)
    return (weights / weights.sum(1, keepdim=True)) @ values


def scale_channels(channel_count: int, width: float) -> int:
    """MobileNet's rule: the nearest multiple of 8, or the next one if that would lose over a tenth."""
    scaled = channel_count * width
    rounded = max(int(scaled + 4) // 8 * 8, 8)
    return rounded + 8 if rounded < 0.9 * scaled else rounded


def infer_width(weights: Mapping[str, Tensor]) -> float:
    """The width of the network that has these `weights`. The hidden layer gives it to within 0.005."""
    return round(len(weights["classifier.2.weight"]) / HIDDEN_SIZE, 2)


def fold_batch_norms(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Convert a state dict of the authors' network, in which layer 1 of each convolutional layer is a batch norm."""
    folded = dict(weights)
    for layer in [key.removesuffix("1.running_var") for key in weights if key.endswith(".1.running_var")]:
        gain, shift, mean, variance = (
            folded.pop(f"{layer}1.{name}").float() for name in ("weight", "bias", "running_mean", "running_var")
        )
        folded.pop(f"{layer}1.num_batches_tracked", None)
        scale = gain * (variance + BATCH_NORM_EPSILON).rsqrt()
        folded[f"{layer}0.weight"] = folded[f"{layer}0.weight"] * scale[:, None, None, None]
        folded[f"{layer}0.bias"] = shift - mean * scale
    return folded


class _ConvLayer(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        activation: type[nn.Module],
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups)
        super().__init__(conv, activation(inplace=True))


class _SqueezeExcitation(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        squeezed_count = scale_channels(channel_count // 4, 1)
        layers = {"fc1": nn.Linear(channel_count, squeezed_count), "fc2": nn.Linear(squeezed_count, channel_count)}
        self.conc_se_layers = nn.ModuleDict({"0": nn.ModuleDict(layers)})

    def forward(self, maps: Tensor, kernel: Tensor | None) -> Tensor:
        squeeze, expand = (self.get_submodule(f"conc_se_layers.0.{name}") for name in ("fc1", "fc2"))
        squeezed = squeeze(maps.mean(2).mT)  # the layer is affine, so it commutes with the means
        if kernel is None:
            squeezed = squeezed.mean(1, keepdim=True)
        else:
            squeezed = resample_steps(kernel @ resample_steps(squeezed, kernel.shape[1]), maps.shape[3])
        return maps * expand(squeezed.relu()).sigmoid().mT[:, :, None]


class _InvertedResidual(nn.Module):
    def __init__(self, in_channels: int, config: _BlockConfig, width: float, uses_relu: bool) -> None:
        super().__init__()
        hidden, out = scale_channels(config.hidden_channels, width), scale_channels(config.out_channels, width)
        activation = nn.ReLU if uses_relu else nn.Hardswish
        self.block = nn.Sequential()
        if hidden != in_channels:
            self.block.append(_ConvLayer(in_channels, hidden, 1, activation))
        self.block.append(_ConvLayer(hidden, hidden, config.kernel_size, activation, config.stride, groups=hidden))
        if config.has_excitation:
            self.block.append(_SqueezeExcitation(hidden))
        self.block.append(_ConvLayer(hidden, out, 1, nn.Identity))
        self.has_shortcut = config.stride == 1 and in_channels == out

    def forward(self, maps: Tensor, kernel: Tensor | None) -> Tensor:
        hidden = maps
        for layer in self.block:
            hidden = layer(hidden, kernel) if isinstance(layer, _SqueezeExcitation) else layer(hidden)
        return hidden.add_(maps) if self.has_shortcut else hidden
