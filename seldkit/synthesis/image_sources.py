"""Simulated environments: image sources that arrive as plane waves, followed by a diffuse tail."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seldkit.constants import FRAME_RATE, SAMPLES_PER_FRAME
from seldkit.spatial.coordinates import to_xyz
from seldkit.spatial.microphone import Microphone
from seldkit.synthesis.room import (
    SPEEDS,
    Receiver,
    SourceTrajectory,
    convolve_response,
    convolve_sparse,
    make_dense_responses,
)
from seldkit.util.types import Floats, Ints, Samples

LAST_IMAGE = 1535  # taps; the longest delay of an image source
GRAIN_CHANNELS = 64  # grains times channels of a moving source that are rendered at once
ELEVATIONS = (-45, 45)  # degrees
TABLE_ELEVATIONS = (0, 60)  # the same for a device that cannot resolve up from down, and so lies on a table

_TRIANGLE = np.bartlett(2 * SAMPLES_PER_FRAME + 1)[:-1].astype(np.float32)


@dataclass(frozen=True, eq=False)
class ImageSourceModel(ABC):
    """The rendering that rooms and open fields share. Gains and delays are relative to the direct sound."""

    tail_direction: Floats = field(default_factory=lambda: np.zeros(3), kw_only=True)
    """The direction from which a fraction of the tail's power comes. Its length is that fraction."""

    @abstractmethod
    def _compute_image_sources(self, offsets: Floats) -> tuple[Floats, Floats, Floats]:
        """For sources at `offsets` (n, 3) from the microphone: each image's direction, delay in taps, and gain."""

    @abstractmethod
    def _compute_envelopes(self, offset: Floats) -> Samples:
        """The tail's amplitude at low and at high frequencies, (2, taps). Without a tail, `taps` is 0."""

    def make_trajectory(self, positions: Floats, receiver: Receiver) -> SourceTrajectory:
        direct_fraction = 1 / self.compute_energy(positions[0])
        return SourceTrajectory(
            positions, lambda samples: self.render(samples * direct_fraction**0.5, positions, receiver), direct_fraction
        )

    def compute_energy(self, offset: Floats) -> float:
        """The energy of the entire response at low frequencies, relative to that of the direct sound."""
        return float(
            np.square(self._compute_image_sources(offset[None])[2]).sum()
            + np.square(self._compute_envelopes(offset)[0]).sum()
        )

    def render(self, samples: Samples, positions: Floats, receiver: Receiver) -> Samples:
        """As `SourceTrajectory.render` for a source at `positions`, but with a direct gain of 1."""
        taps, delays, arrival = self._compute_reflections(positions[:1], receiver.perturbed_microphone)
        tail = self._generate_tail(positions[0], receiver)
        response = np.zeros((len(tail), max(arrival + tail.shape[1], LAST_IMAGE + taps.shape[-1])), np.float32)
        response[:, arrival : arrival + tail.shape[1]] = tail
        if len(positions) == 1:
            (early,) = make_dense_responses(taps, delays)
            response[:, : early.shape[-1]] += early
        wet = convolve_response(response, samples)
        if len(positions) > 1:
            self._add_moving_early(wet, samples, positions, receiver.perturbed_microphone)
        return wet[:, arrival:]

    def _add_moving_early(self, wet: Samples, samples: Samples, positions: Floats, microphone: Microphone) -> None:
        """Add a moving source's early sound to `wet`, as cross-faded grains that each have one frame's position."""
        fades = np.tile(_TRIANGLE, (len(positions), 1))
        fades[0, :SAMPLES_PER_FRAME] = fades[-1, SAMPLES_PER_FRAME:] = 1
        windows = sliding_window_view(np.pad(samples, SAMPLES_PER_FRAME // 2), 2 * SAMPLES_PER_FRAME)
        grains = windows[::SAMPLES_PER_FRAME] * fades
        batch = max(GRAIN_CHANNELS // microphone.channel_count, 1)
        for first in range(0, len(positions), batch):
            frames = slice(first, first + batch)
            taps, delays, _ = self._compute_reflections(positions[frames], microphone)
            for frame, segment in enumerate(convolve_sparse(taps, delays, grains[frames]), first):
                start = frame * SAMPLES_PER_FRAME - SAMPLES_PER_FRAME // 2
                target = wet[:, max(start, 0) : start + segment.shape[1]]
                target += segment[:, max(-start, 0) :][:, : target.shape[1]]

    def _compute_reflections(self, offsets: Floats, microphone: Microphone) -> tuple[Floats, Ints, int]:
        """Each image's taps (n, images, channels, taps) and delay (n, images), and the tap of the direct sound."""
        directions, delays, gains = self._compute_image_sources(offsets)
        taps, arrival = microphone.compute_impulse_responses(directions)
        return gains[..., None, None] * taps, np.rint(delays * (gains > 0)).astype(int), arrival

    def _generate_tail(self, offset: Floats, receiver: Receiver) -> Samples:
        """The late reverberation, (channels, taps), from a direct sound of gain 1 on."""
        envelopes = self._compute_envelopes(offset)
        if not envelopes.size:
            return np.zeros((receiver.device.channel_count, 1), np.float32)
        tail, mono = receiver.generate_tail_noise(envelopes)
        if fraction := float(np.linalg.norm(self.tail_direction)):
            wave, arrival = receiver.perturbed_microphone.compute_impulse_responses(self.tail_direction / fraction)
            tail *= (1 - fraction) ** 0.5
            tail += convolve_response(wave * fraction**0.5, mono)[:, arrival : arrival + len(mono)]
        return tail


def draw_directions(frame_count: int, moving: bool, device: Microphone, rng: np.random.Generator) -> Floats:
    """The unit vectors to one source: (frames, 3), or (1, 3) if it is static."""
    seconds = np.arange(frame_count if moving else 1) / FRAME_RATE
    lowest, highest = TABLE_ELEVATIONS if _is_tabletop_array(device) else ELEVATIONS
    azimuth = rng.integers(-180, 180) + rng.choice([-1, 1]) * rng.uniform(*SPEEDS) * seconds
    elevation = rng.integers(lowest, highest, endpoint=True) + rng.uniform(-4, 4) * seconds
    return to_xyz(azimuth, elevation.clip(lowest, highest))


def _is_tabletop_array(device: Microphone) -> bool:
    """Whether `device` cannot distinguish directions below it from those above."""
    return bool(device.domain == "upper" and device.project_directions(to_xyz(0, -45))[2] > 0.5)
