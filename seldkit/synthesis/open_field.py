"""Open fields, with distant sources, a ground reflection and weak scattering; and the free field, which has neither."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from seldkit.constants import SAMPLE_RATE
from seldkit.dsp.backend import choose_fft_size
from seldkit.spatial.coordinates import SOUND_SPEED
from seldkit.synthesis.image_sources import ImageSourceModel, draw_directions
from seldkit.synthesis.room import Receiver, SourceTrajectory
from seldkit.util.types import Floats, Samples

HEIGHTS = (0.5, 3)  # m of the microphone above the ground
MIN_SOURCE_HEIGHT = 0.1  # m
GROUND_REFLECTIONS = (0.05, 0.9)  # the pressure reflection coefficient, from snow to asphalt
SCATTERING_DB = (-45, -12)  # the energy that vegetation and buildings scatter, relative to the direct sound
SCATTERING_DECAYS = (0.2, 1.0)  # s in which it falls by 60 dB
OUTDOOR_DISTANCES, FREE_FIELD_DISTANCES = (2, 100), (0.5, 5)  # m, drawn evenly in their logarithm
MAX_LEARNED_DISTANCE = 15  # m; where level follows distance, a further source would be below the noise
AIR_ABSORPTION = 1.6e-9  # dB per meter and Hz squared: 0.1 dB/m at 8 kHz, as at 20 degrees C and 50% humidity


@dataclass(frozen=True, eq=False)
class OpenField(ImageSourceModel):
    """The default is a free field."""

    height: float = math.inf  # m of the microphone above the ground
    reflection: float = 0  # the pressure reflection coefficient of the ground
    scattering: float = 0  # the energy of the tail, relative to the direct sound
    decay: float = 0  # s in which the tail falls by 60 dB
    distances: tuple[float, float] = FREE_FIELD_DISTANCES

    @classmethod
    def draw(cls, rng: np.random.Generator, for_distance: bool = False) -> "OpenField":
        distances = OUTDOOR_DISTANCES[0], MAX_LEARNED_DISTANCE if for_distance else OUTDOOR_DISTANCES[1]
        height, reflection = rng.uniform(*HEIGHTS), rng.uniform(*GROUND_REFLECTIONS)
        scattering = 10 ** (rng.uniform(*SCATTERING_DB) / 10)
        return cls(height, reflection, scattering, rng.uniform(*SCATTERING_DECAYS), distances)

    @property
    def is_outdoors(self) -> bool:
        return math.isfinite(self.height)

    def draw_trajectory(
        self, frame_count: int, moving: bool, receiver: Receiver, rng: np.random.Generator
    ) -> SourceTrajectory:
        distance = float(np.exp(rng.uniform(*np.log(self.distances))))
        positions = draw_directions(frame_count, moving, receiver.device, rng) * distance
        # A source that would be underground stands on the ground, at the same azimuth and distance.
        positions[:, 2] = positions[:, 2].clip(min=MIN_SOURCE_HEIGHT - self.height)
        positions[:, :2] *= np.sqrt((distance**2 - positions[:, 2:] ** 2) / np.square(positions[:, :2]).sum(1)[:, None])
        trajectory = self.make_trajectory(positions, receiver)
        if not self.is_outdoors:
            return trajectory
        return replace(trajectory, render=lambda samples: trajectory.render(apply_air_absorption(samples, distance)))

    def compute_energy(self, offset: Floats) -> float:
        """At a grazing angle, the reflection arrives with the direct sound, and their amplitudes add."""
        _, delays, gains = self._compute_image_sources(offset[None])
        return super().compute_energy(offset) + 2 * float(gains[0, 1:] @ (delays[0, 1:] < 0.5))

    def _compute_image_sources(self, offsets: Floats) -> tuple[Floats, Floats, Floats]:
        images = offsets[:, None]
        if self.is_outdoors:
            images = np.stack([offsets, offsets * (1, 1, -1) - (0, 0, 2 * self.height)], axis=1)
        paths = np.linalg.norm(images, axis=-1)
        gains = np.array([1, self.reflection])[: paths.shape[1]] * paths[:, :1] / paths
        return images / paths[..., None], (paths - paths[:, :1]) * SAMPLE_RATE / SOUND_SPEED, gains

    def _compute_envelopes(self, offset: Floats) -> Samples:
        envelope = np.logspace(0, -3, int(self.decay * SAMPLE_RATE), dtype=np.float32)
        return np.tile(envelope * math.sqrt(self.scattering / max(float(envelope @ envelope), 1)), (2, 1))


def apply_air_absorption(samples: Samples, distance: float) -> Samples:
    """Mono `samples` with the high frequencies that are left after `distance` meters, at their original level."""
    size = choose_fft_size(len(samples))
    decibels = (-AIR_ABSORPTION * distance * np.fft.rfftfreq(size, 1 / SAMPLE_RATE) ** 2).astype(np.float32)
    filtered = fft.irfft(fft.rfft(samples, size) * 10 ** (decibels / 20), size)[: len(samples)]
    return filtered * (samples.std() / (filtered.std() + 1e-12))
