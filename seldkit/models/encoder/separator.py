"""The separator: a small network that estimates the direct sound of each slot's source, as a mask on its beam.

It removes what a beam leaves of reverberation, noise and other sources, since the encoder was trained on single clips.
Masks have half the spectrogram's resolution on both axes.
"""

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.dsp.filters import to_hz, to_mel
from seldkit.models.base import compute_log_sigmoid, get_memory_format
from seldkit.models.encoder.beams import BeamPowers
from seldkit.models.encoder.slots import SLOT_COUNT, Slots
from seldkit.models.encoder.spectrogram import AUDIBLE_MEL_COUNT, MAX_MEL_HZ, MEL_COUNT
from seldkit.models.equinet.beams import normalize_field
from seldkit.models.features.stft import BAND_COUNT, STFT_FRAMES_PER_LABEL, make_mel_filters, register_constants

FEATURE_COUNT, WIDTH, LOCAL_WIDTH = 12, 32, 16
DILATIONS = ((1, 1), (2, 2), (1, 4))  # of each block, in label frames and in pairs of mask bands
MASK_BAND_COUNT = AUDIBLE_MEL_COUNT // 2
FLOOR = 1e-4  # powers below this fraction of a sound's mean count as silence


class Separator(nn.Module):
    field_to_mask: Tensor  # interpolates the field's bands, (BAND_COUNT, MASK_BAND_COUNT)
    tilt: Tensor  # gains that undo most of the pre-emphasis, which would put the low bands below FLOOR

    def __init__(self) -> None:
        super().__init__()
        centers = to_hz((2 * np.arange(MASK_BAND_COUNT) + 1.5) / (MEL_COUNT + 1) * to_mel(MAX_MEL_HZ))
        rows = [np.interp(centers, make_mel_filters()[1], row) for row in np.eye(BAND_COUNT)]
        register_constants(self, field_to_mask=np.array(rows), tilt=(1 + centers / 150) ** -1.2)
        self.stem = nn.Conv2d(FEATURE_COUNT, WIDTH, (STFT_FRAMES_PER_LABEL, 2), (STFT_FRAMES_PER_LABEL, 2))
        self.band_embedding = nn.Parameter(torch.zeros(MASK_BAND_COUNT // 2, WIDTH))
        self.blocks = nn.ModuleList(map(_Block, DILATIONS))
        self.upsample = nn.Linear(WIDTH, 2 * LOCAL_WIDTH)
        self.local = nn.Conv2d(FEATURE_COUNT, LOCAL_WIDTH, 3, padding=1)
        self.head = nn.Linear(LOCAL_WIDTH, 1)

    def forward(self, beam_powers: Tensor, features: Tensor, slots: Slots) -> Tensor:
        """The direct sound in `beam_powers` (batch, slots, steps, bands). Idle slots may be omitted."""
        mask = self.estimate_log_mask(features, slots).clamp(min=-30).exp()[:, :, :, None, :, None]
        return (beam_powers.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)) * mask).flatten(4).flatten(2, 3)

    def pool_to_mask(self, powers: Tensor) -> Tensor:
        """Mel powers (batch, slots, steps, bands) at the resolution of a mask, with less pre-emphasis."""
        return nn.functional.avg_pool2d(powers, 2) * self.tilt

    def compute_features(self, beams: BeamPowers, field: Tensor, slots: Slots) -> Tensor:
        """The network's input (batch, slots, STFT frames, MASK_BAND_COUNT, FEATURE_COUNT), at about unit scale."""
        power, reference = map(self.pool_to_mask, beams[:2])
        level = compute_level(power, slots)
        log_power, log_reference = ((values / level + FLOOR / 10).log() for values in (power, reference))
        log_ratio = (log_power - log_reference).clamp(-5, 3)
        log_directivity, log_null_loss = (
            _repeat_frames(values[..., ::2].clamp(min=0.01).log()) for values in beams[2:]
        )
        _, intensity, axis = normalize_field(field)
        intensity, axis = (values[:, None] @ self.field_to_mask for values in (intensity, axis))
        x, y, z = _repeat_frames(slots.direction)[..., None].unbind(-2)
        channels = [
            0.25 * log_power + 0.5,
            0.4 * (log_power - log_power.mean(2, keepdim=True)),
            0.4 * (log_reference - log_reference.mean(2, keepdim=True)),
            log_ratio,
            0.7 * (log_power - torch.cat([log_power[:, :, :1], log_power[:, :, :-1]], dim=2)),
            2 * (x * intensity[:, :, 0] + y * intensity[:, :, 1] + z * intensity[:, :, 2]),
            3 * intensity.square().sum(2).sqrt() - 1.5,
            2 * ((x * x - y * y) * axis[:, :, 0] + 2 * x * y * axis[:, :, 1]),
            log_directivity - 1,
            log_null_loss,
            2 * _repeat_frames(slots.activity[..., None]) - 1,
            _repeat_frames((slots.activity.sum(1, keepdim=True) - slots.activity)[..., None]),
        ]
        return torch.stack([channel.expand_as(power) for channel in channels], dim=-1)

    def estimate_log_mask(self, features: Tensor, slots: Slots) -> Tensor:
        """Natural logarithms of power gains, (batch, slots, STFT frames, MASK_BAND_COUNT)."""
        hidden = _convolve(self.stem, features) + self.band_embedding
        for block in self.blocks:
            hidden = block(hidden, slots)
        context = self.upsample(nn.functional.silu(hidden)).unflatten(-1, (2, -1)).flatten(3, 4)
        local = _convolve(self.local, features).unflatten(2, (-1, STFT_FRAMES_PER_LABEL)) + context[:, :, :, None]
        return compute_log_sigmoid(4 * self.head(local.relu_()).float()[..., 0].flatten(2, 3))


class _Block(nn.Module):
    """Mixes in the other slots and the mean of the slot's sound, which is its spectral template; then convolves."""

    def __init__(self, dilation: tuple[int, int]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.other_slots, self.template, self.output = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=dilation, dilation=dilation)

    def forward(self, hidden: Tensor, slots: Slots) -> Tensor:
        """`hidden` is (batch, slots, frames, bands, WIDTH)."""
        normalized = self.norm(hidden)
        active = normalized * slots.activity[..., None, None]
        others = (active.sum(1, keepdim=True) - active) / (SLOT_COUNT - 1)
        template = slots.average_frames(normalized.flatten(3)).view_as(hidden)
        mixed = _convolve(self.conv, normalized) + self.other_slots(others) + self.template(template)
        return hidden + self.output(nn.functional.silu(mixed))


def compute_level(powers: Tensor, slots: Slots) -> Tensor:
    """The mean of each sound's `powers`, which have the resolution of a mask, (batch, slots, STFT frames, 1)."""
    frame_means = powers.unflatten(2, (-1, STFT_FRAMES_PER_LABEL)).mean((3, 4))[..., None]
    return _repeat_frames(slots.average_frames(frame_means)) + 1e-20


def _repeat_frames(values: Tensor) -> Tensor:
    """From (batch, slots, frames, any) to (batch, slots, STFT frames, any)."""
    return values[:, :, :, None].expand(-1, -1, -1, STFT_FRAMES_PER_LABEL, -1).flatten(2, 3)


def _convolve(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    """Apply `conv` to each slot of `maps` (batch, slots, time, bands, channels)."""
    inputs = maps.flatten(0, 1).permute(0, 3, 1, 2).contiguous(memory_format=get_memory_format(maps.device))
    return conv(inputs).permute(0, 2, 3, 1).unflatten(0, maps.shape[:2])
