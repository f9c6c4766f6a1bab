"""A simulated outdoor site: one ground reflection, and weak scattering from vegetation."""

import numpy as np
from numpy.random import Generator

from benchmarks.accuracy.sets.microphones import SOUND_SPEED, Microphone, encode_plane_waves, generate_diffuse_noise
from benchmarks.accuracy.sets.scenes import RATE, Array
from benchmarks.accuracy.sets.shoebox import EARLY_SAMPLE_COUNT

TAIL_SAMPLE_COUNT = RATE // 2  # in which the scattered sound decays by 60 dB


class OpenField:
    """Has the methods of `Shoebox`. It scales distances of 1 to 3 m, so that sources are 3 to 30 m away."""

    def __init__(self, rng: Generator) -> None:
        self.receiver_height, self.distance_scale = rng.uniform(1, 2), rng.uniform(3, 10)
        self.reflection, self.scattering_db = rng.uniform(0.1, 0.7), rng.uniform(-40, -18)

    def compute_max_distance(self, directions: Array) -> float:
        return np.inf

    def compute_early_response(self, offset: Array, mic: Microphone | None) -> Array:
        x, y, z = offset * self.distance_scale
        images = np.array([[x, y, z], [x, y, -z - 2 * self.receiver_height]])
        distance = np.linalg.norm(images, axis=1)
        delays = ((distance - distance[0]) / SOUND_SPEED * RATE).round().astype(int)
        gains = np.array([1, self.reflection]) * (distance[0] / distance)
        return encode_plane_waves(images / distance[:, None], delays, gains, EARLY_SAMPLE_COUNT, mic)

    def generate_tail(self, rng: Generator, distance: float, mic: Microphone | None) -> Array:
        envelope = 10 ** (-3 * np.arange(TAIL_SAMPLE_COUNT) / TAIL_SAMPLE_COUNT)
        return generate_diffuse_noise(rng, envelope / np.linalg.norm(envelope) * 10 ** (self.scattering_db / 20), mic)
