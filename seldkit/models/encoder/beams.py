"""A beam toward the source in each slot, for any microphone, as mel powers.

Each is the MVDR beam against diffuse sound and the sources in the other slots. Complex tensors have their real and
imaginary parts on the first axis, as spectra do. Steering vectors are (2, batch, slots, channels, frames, bin groups).
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.models.encoder.slots import SLOT_COUNT, Slots
from seldkit.models.encoder.spectrogram import BIN_HZ, STEPS_PER_FRAME, MelSpectrogram
from seldkit.models.features.sound_field import MAX_CAPSULES
from seldkit.models.features.stft import (
    compute_power,
    multiply_conjugate_imag,
    multiply_conjugate_real,
    register_constants,
)
from seldkit.spatial.beamforming import select_capsules
from seldkit.spatial.coordinates import make_direction_grid
from seldkit.spatial.microphone import Microphone

GROUP_BIN_COUNT = 4  # adjacent bins with one steering vector
DIRECTION_COUNT, INTERPOLATION_WIDTH = 300, math.radians(7)  # of the table of steering vectors, 12 degrees apart
DIAGONAL_LOADING = 0.03  # relative to the channels' mean power; limits the amplification of gain and position errors
NULL_DEPTH = 10  # the assumed power of an active interferer, relative to diffuse sound in its beam
MIN_DIRECTIVITY = 0.3  # a weaker response, as in the notch of a pinna, is only partly equalized


class BeamPowers(NamedTuple):
    beams: Tensor  # mel powers (batch, slots, steps, bands)
    reference: Tensor  # those of the first channel, (batch, 1, steps, bands)
    directivity: Tensor  # the gain of a beam without nulls over diffuse sound, (batch, slots, frames, bands)
    null_loss: Tensor  # the fraction of that gain that the nulls leave, in the same shape


class SlotBeamformer(nn.Module):
    capsules: Tensor
    directions: Tensor  # (DIRECTION_COUNT, 3)
    steering: Tensor  # (2, DIRECTION_COUNT, 2 * channels * bin groups): plane waves, and their beams without nulls
    group_to_band: Tensor  # (bin groups, bands); its columns sum to 1

    def __init__(self, microphone: Microphone) -> None:
        super().__init__()
        self.mel, primary = MelSpectrogram(), microphone.primary
        capsules = range(4) if primary.ambisonic else select_capsules(primary, MAX_CAPSULES)
        self.register_buffer("capsules", torch.tensor(capsules) + microphone.primary_channels.start, persistent=False)
        directions = make_direction_grid(DIRECTION_COUNT)
        waves = primary.compute_response(directions, BIN_HZ.reshape(-1, GROUP_BIN_COUNT).mean(1))[:, capsules]
        self.is_coincident = bool(np.allclose(waves, waves[..., :1].real))  # then one real filter serves all bins
        waves = waves[..., : 1 if self.is_coincident else None].T.astype(complex)  # (bin groups, channels, directions)
        diffuse = waves @ waves.conj().mT / DIRECTION_COUNT
        power = np.einsum("gii->g", diffuse).real[:, None, None] / len(capsules)
        loading = DIAGONAL_LOADING * np.maximum(power, 0.01 * power.mean()) * np.eye(len(capsules))
        table = np.stack([waves.T, np.linalg.solve(diffuse + loading, waves).T], axis=1)
        weights = self.mel.filters.unflatten(0, (len(waves), -1)).sum(1).numpy()
        register_constants(
            self,
            directions=directions,
            steering=table.reshape(DIRECTION_COUNT, -1),
            group_to_band=weights / weights.sum(0),
        )

    def forward(self, audio: Tensor, slots: Slots) -> BeamPowers:
        """`audio` is (batch, channels, samples)."""
        spectra = self.mel.compute_spectra(audio.index_select(1, self.capsules))
        interpolation = ((slots.direction @ self.directions.T - 1) / INTERPOLATION_WIDTH**2).clamp(min=-30).softmax(-1)
        vectors = (interpolation.flatten(0, 2) @ self.steering).view(
            2, *slots.activity.shape, 2, len(self.capsules), -1
        )
        waves, filters = vectors.permute(4, 0, 1, 2, 5, 3, 6).contiguous().unbind()
        directivity = _compute_gain(waves, filters)
        filters = _add_nulls(waves, filters, NULL_DEPTH * slots.activity[:, :, None, :, None] / directivity)
        gain = _compute_gain(waves, filters)
        filters = filters * ((directivity / MIN_DIRECTIVITY).clamp(max=1).sqrt() / gain)
        powers = self._apply_filters(filters, spectra.unflatten(3, (-1, STEPS_PER_FRAME)))
        beams, reference = self.mel.to_bands(powers), self.mel.to_bands(compute_power(spectra[:, :, :1]))
        properties = directivity.clamp(min=MIN_DIRECTIVITY), gain / directivity
        return BeamPowers(beams, reference, *(values[:, :, 0] @ self.group_to_band for values in properties))

    def _apply_filters(self, filters: Tensor, spectra: Tensor) -> Tensor:
        """The output powers (batch, slots, steps, bins) for `spectra` (2, batch, channels, frames, steps, bins)."""
        if self.is_coincident:
            outputs = filters[0, ..., 0].permute(0, 3, 1, 2) @ spectra.transpose(2, 3).flatten(4)
            return compute_power(outputs).transpose(1, 2).unflatten(3, (STEPS_PER_FRAME, -1)).flatten(2, 3)
        filters = filters[..., None, :, None].expand(*filters.shape[:-1], 1, -1, GROUP_BIN_COUNT).flatten(-2)
        real = imaginary = spectra.new_zeros(())
        for (a, b), (c, d) in zip(filters.unbind(3), spectra[:, :, None].unbind(3), strict=True):
            real, imaginary = real.addcmul(a, c).addcmul_(b, d), imaginary.addcmul(a, d).addcmul_(-b, c)
        return real.square_().addcmul_(imaginary, imaginary).flatten(2, 3)


def _compute_gain(waves: Tensor, filters: Tensor) -> Tensor:
    """The real gain (batch, slots, 1, frames, bin groups) of MVDR `filters` for their own `waves`."""
    return multiply_conjugate_real(waves, filters).sum(2, keepdim=True) + 1e-9


def _add_nulls(waves: Tensor, filters: Tensor, powers: Tensor) -> Tensor:
    """Add the other slots' `waves` at these `powers` to the noise that `filters` minimize, by Sherman-Morrison."""

    def roll_slots(values: Tensor, shift: int) -> Tensor:
        return torch.cat(values.split([shift, SLOT_COUNT - shift], dim=-4)[::-1], dim=-4)

    solved = [filters, *(roll_slots(filters, shift) for shift in range(1, SLOT_COUNT))]
    for shift in reversed(range(1, SLOT_COUNT)):
        update, wave, power = solved.pop(), roll_slots(waves, shift), roll_slots(powers, shift)
        update_real, update_imaginary = update * (power / (1 + power * _compute_gain(wave, update)))
        for index, vector in enumerate(solved):
            real = multiply_conjugate_real(vector, wave).sum(2, keepdim=True)
            imaginary = multiply_conjugate_imag(vector, wave).sum(2, keepdim=True)
            change = (
                update_real * real - update_imaginary * imaginary,
                update_real * imaginary + update_imaginary * real,
            )
            solved[index] = vector - torch.stack(change)
    return solved[0]
