"""The sound field in mel bands as second-order statistics, from Ambisonics or any array.

A field has the shape (batch, 7, STFT frames, BAND_COUNT). Its channels are the power of W, the total power of the three
dipoles, the intensity x, y, z, and the horizontal axis XX - YY, 2XY. The axis has no sign, so it still shows two
opposite sources, whose intensities cancel.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.constants import SAMPLE_RATE
from seldkit.models.features import stft
from seldkit.models.features.stft import BAND_COUNT, compute_power, make_mel_filters, register_constants
from seldkit.spatial import beamforming
from seldkit.spatial.ambisonics import FOA_AXES
from seldkit.spatial.array_models import POSITION_ERROR
from seldkit.spatial.coordinates import SOUND_SPEED
from seldkit.spatial.microphone import Microphone

GROUP_SIZE = 16  # mel bands per block of the filter matrix, and per steering grid
XYZ_INDICES = FOA_AXES.argmax(axis=0).tolist()  # of the x, y and z dipoles among the three
EPSILON = 1e-30  # added to powers to avoid division by zero

MAX_CAPSULES = 8  # the cost is quadratic in the capsule count, so a larger array is reduced to a subset
EQUALIZED_SELF_NOISE, UNEQUALIZED_SELF_NOISE = 0.003, 0.02  # the relative power of the channels' residual errors
EQUALIZATION_FLOOR = 1e-4  # bands below this fraction of the mean power do not affect the estimated capsule gains
GAIN_ERROR_DB = 1.0  # the maximum simulated error in a capsule's gain, at strength 1
RIPPLE_DB = 0.5  # the maximum additional error, which varies smoothly over the bands


class _SteeringGrid(NamedTuple):
    """How the candidate directions are weighted in one group of bands."""

    direction_count: int  # short wavelengths need a finer grid
    pool_size: int  # bands with a common score, since aliased peaks move with frequency and the true peak does not
    sharpness: float  # a direction's weight is 2 ** (sharpness * the fraction of the bin's power that it explains)


_GRIDS = _SteeringGrid(64, 1, 43), _SteeringGrid(128, 1, 60), _SteeringGrid(256, 4, 85), _SteeringGrid(640, 4, 110)


class Field(nn.Module):
    """From audio (batch, channels, samples) to the field."""

    mel_filters: Tensor
    center: tuple[float, ...] = (0, 0, 0)  # the point from which the intensity points at a source on the unit sphere

    def __init__(self) -> None:
        super().__init__()
        self.stft, filters = stft.Stft(stft.HOP_LENGTH), make_mel_filters()[0]
        self.blocks = stft.find_filter_blocks(filters, GROUP_SIZE)
        register_constants(self, mel_filters=filters)

    def forward(self, audio: Tensor) -> Tensor:
        if audio.is_cpu and len(audio) > 1:  # faster, because one example's spectra fit the CPU's cache
            return torch.cat([self(example) for example in audio.split(1)])
        return self.from_spectra(self.stft(stft.pad_to_label_frames(self.select_channels(audio))))

    def select_channels(self, audio: Tensor) -> Tensor:
        raise NotImplementedError

    def from_spectra(self, spectra: Tensor) -> Tensor:
        """The field of the selected channels' `spectra` (2, batch, channels, STFT frames, bins)."""
        raise NotImplementedError

    def to_bands(self, bins: Tensor) -> Tensor:
        """From (..., bins) to (..., BAND_COUNT). Omitted top bins count as zero."""
        return stft.apply_filter_blocks(bins, self.mel_filters, self.blocks)


class FoaField(Field):
    """The field of Ambisonics, from products of its first-order channels."""

    def __init__(self, microphone: Microphone) -> None:
        super().__init__()
        self.channels = microphone.primary_channels

    def select_channels(self, audio: Tensor) -> Tensor:
        return audio[:, self.channels]

    def from_spectra(self, spectra: Tensor) -> Tensor:
        power, *intensity = self.to_bands(stft.multiply_conjugate_real(spectra[:, :, :1], spectra)).unbind(1)
        yy, zz, xx = self.to_bands(compute_power(spectra[:, :, 1:])).unbind(1)
        axis = xx - yy, 2 * self.to_bands(stft.multiply_conjugate_real(spectra[:, :, 1], spectra[:, :, 3]))
        return torch.stack([power, xx + yy + zz, *(intensity[index] for index in XYZ_INDICES), *axis], dim=1)


class SteeredField(Field):
    """The field of any array. A bin's intensity is its power times the mean direction, weighted by steered power.

    Directions are relative to the center of the microphone's DOA range, so that diffuse bins average to zero. In
    training, each example gets random capsule gains and positions, with errors scaled by `perturbation_strength`.
    """

    capsules: Tensor
    first: Tensor  # the capsule indices of each pair
    second: Tensor
    band_centers: Tensor
    diffuse_power: Tensor
    total_form: Tensor

    def __init__(self, microphone: Microphone, perturbation_strength: float = 0) -> None:
        super().__init__()
        self.perturbation_strength = perturbation_strength
        self.center = tuple(beamforming.compute_doa_center(microphone).tolist())
        capsules = beamforming.select_capsules(microphone, MAX_CAPSULES)
        first, second = np.triu_indices(len(capsules), 1)
        for name, indices in {"capsules": capsules, "first": first, "second": second}.items():
            self.register_buffer(name, torch.tensor(indices), persistent=False)  # a list would be copied to the GPU
        filters, centers = make_mel_filters()
        self.equalizes_gains = beamforming.has_equal_low_frequency_gains(microphone)
        self.equalization_bands = slice(*np.searchsorted(centers, beamforming.LEVEL_HZ).tolist())
        self_noise = EQUALIZED_SELF_NOISE if self.equalizes_gains else UNEQUALIZED_SELF_NOISE

        powers, total_forms = [], []
        for group, (direction_count, pool_size, sharpness) in enumerate(_GRIDS):
            bands = filters[:, group * GROUP_SIZE : (group + 1) * GROUP_SIZE]
            bins = np.flatnonzero(bands.any(axis=1))
            directions = beamforming.make_candidate_directions(microphone, direction_count)
            responses = microphone.compute_response(directions, bins * SAMPLE_RATE / stft.FFT_SIZE)[:, capsules]
            plane_waves = beamforming.compute_band_covariances(responses, bands[bins])
            diffuse = plane_waves.mean(axis=1)
            forms, total_form = beamforming.compute_steering_forms(plane_waves, diffuse, self_noise)
            forms = np.concatenate([forms[offset::pool_size] for offset in range(pool_size)], axis=-1)
            x, y, z = (microphone.project_directions(directions) - self.center).T
            moments = np.stack([x, y, z, x * x - y * y, 2 * x * y])
            moments = np.vstack([np.ones(direction_count), moments - moments.mean(axis=1, keepdims=True)])
            register_constants(self, **{f"forms{group}": forms * sharpness / pool_size, f"moments{group}": moments})
            powers.append(np.einsum("bii->b", diffuse).real)
            total_forms.append(total_form[:, None])
        register_constants(self, diffuse_power=np.concatenate(powers), total_form=np.concatenate(total_forms))
        register_constants(self, band_centers=centers)

    def select_channels(self, audio: Tensor) -> Tensor:
        return audio if audio.shape[1] == len(self.capsules) else audio[:, self.capsules]

    def from_spectra(self, spectra: Tensor) -> Tensor:
        powers, real, imaginary = self._compute_covariances(spectra)
        gains = powers.new_ones(*powers.shape[:2], 1, BAND_COUNT)  # a slice of the time axis would not export
        if self.training and self.perturbation_strength:
            gains, phases = self._sample_perturbation(powers)
            cos, sin = phases.cos(), phases.sin()
            real, imaginary = (cos * real).addcmul_(-sin, imaginary), (sin * real).addcmul_(cos, imaginary)
        if self.equalizes_gains:
            gains = gains * self._estimate_equalizing_gains(powers.mean(2, keepdim=True) * gains.square())
        pair_gains = gains[:, self.first] * gains[:, self.second]
        powers, real, imaginary = powers * gains.square(), real.mul_(pair_gains), imaginary.mul_(pair_gains)
        power = powers.sum(1, keepdim=True) / self.diffuse_power
        covariances = torch.cat([powers, real, imaginary], dim=1).permute(3, 1, 0, 2).flatten(2).contiguous()
        groups = (covariances / (self.total_form @ covariances + EPSILON)).split(GROUP_SIZE)
        sums = torch.cat([self._sum_moments(bands, group) for group, bands in enumerate(groups)])
        moments = (sums[:, 1:] / sums[:, :1]).unflatten(2, (len(power), -1)).permute(2, 1, 3, 0)
        return torch.cat([power, power, power * moments], dim=1)

    def _compute_covariances(self, spectra: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each channel's power and each pair's complex cross-power, (batch, channels or pairs, STFT frames, bands)."""
        rows = [(spectra[:, :, row : row + 1], spectra[:, :, row + 1 :]) for row in range(spectra.shape[2] - 1)]
        real = torch.cat([self.to_bands(stft.multiply_conjugate_real(*row)) for row in rows], dim=1)
        imaginary = torch.cat([self.to_bands(stft.multiply_conjugate_imag(*row)) for row in rows], dim=1)
        return self.to_bands(compute_power(spectra)), real, imaginary

    def _sum_moments(self, covariances: Tensor, group: int) -> Tensor:
        """The weighted sums of 1, intensity and axis for a group's `covariances` (bands, capsules ** 2, time)."""
        pool_size = _GRIDS[group].pool_size
        scores = self.get_buffer(f"forms{group}") @ covariances.unflatten(0, (-1, pool_size)).flatten(1, 2)
        return (self.get_buffer(f"moments{group}") @ scores.exp2_()).repeat_interleave(pool_size, dim=0)

    def _estimate_equalizing_gains(self, mean_powers: Tensor) -> Tensor:
        """Gains (batch, capsules, 1, 1) that equalize the capsules to about 0.2 dB."""
        floor = EQUALIZATION_FLOOR * mean_powers.mean((1, 3), keepdim=True)
        logs = (mean_powers[..., self.equalization_bands] + floor + EPSILON).log()
        differences = (logs.mean(1, keepdim=True) - logs).sort().values
        return (differences[..., differences.shape[-1] // 2, None] / 2).exp()  # the median over the bands

    def _sample_perturbation(self, powers: Tensor) -> tuple[Tensor, Tensor]:
        """Random capsule gains and pair phases. For a single source, a position error is a delay."""
        shape, device, strength = powers.shape[:2], powers.device, self.perturbation_strength
        knots = 2 * torch.rand(*shape, 7, device=device) - 1
        decibels = strength * (GAIN_ERROR_DB * knots[..., :1] + RIPPLE_DB * interpolate_knots(knots[..., 1:]))
        delays = strength * POSITION_ERROR / SOUND_SPEED * torch.randn(*shape, 1, 1, device=device)
        phases = math.tau * self.band_centers * (delays[:, self.first] - delays[:, self.second])
        return 10 ** (decibels[:, :, None] / 20), phases


def compute_energy(field: Tensor) -> Tensor:
    """The energy density (batch, 1, STFT frames, bands). For one plane wave it equals the norm of the intensity."""
    return (field[:, :1] + field[:, 1:2]) / 2


def interpolate_knots(knots: Tensor, length: int = BAND_COUNT) -> Tensor:
    """Piecewise linear curves (batch, count, length) through equally spaced `knots` (batch, count, knots)."""
    return nn.functional.interpolate(knots, length, mode="linear", align_corners=True)
