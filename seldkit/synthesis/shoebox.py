"""Shoebox rooms, as impulse responses from a source to the microphone.

The direct sound and the reflections of up to second order arrive as plane waves from their image sources. All later
sound is a diffuse tail, whose level follows from the room's volume and decay time.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from seldkit.constants import SAMPLE_RATE
from seldkit.spatial.coordinates import SOUND_SPEED
from seldkit.synthesis.image_sources import LAST_IMAGE, ImageSourceModel, draw_directions
from seldkit.synthesis.room import Receiver, SourceTrajectory
from seldkit.util.types import Floats, Samples

DISTANCES = (0.8, 3.5)  # m from the microphone, or less in a small room
WALL_GAP = 0.3  # m that a source keeps from the walls
MIN_DECAY = 0.01  # s; a room with a shorter decay time has no tail
HIGH_DECAY = 0.7  # the decay time at the highest frequencies, relative to that at low ones

# Real rooms are less even than this model, so each event draws its own departures from it:
OCCLUDED_FRACTION = 0.7  # the fraction of sources that do not face the microphone, or are partly hidden from it
ECHO_DB = 10.0  # the most by which that raises the reflections over the direct sound
IMAGE_GAINS = (0.2, 1.2)  # the range of each reflection's own gain, since walls differ and sources are directional
SCATTER = (0.3, 1.0)  # the range of the amplitude of early scattered sound, relative to the tail
SCATTER_RISE = 0.004  # seconds in which the scattered sound sets in
MAX_DIRECTIONAL_TAIL = 0.35  # the largest fraction of the tail's power that comes from one direction

# Where distance is to be learned, sources come nearer and go further, and occlusion must not imitate distance:
LEARNED_DISTANCES = (0.5, 5.0)  # m, drawn evenly in their logarithm, as errors of distance are relative
LEARNED_ECHO_DB = 4.0

_IMAGES = np.array([offset for offset in product(range(-2, 3), repeat=3) if np.abs(offset).sum() <= 2])
"""The mirrored copies of the room up to second order, (images, 3), as offsets in room lengths."""
_ORDERS = np.abs(_IMAGES).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Shoebox(ImageSourceModel):
    size: Floats  # m
    receiver_position: Floats  # the microphone's position, in m from a corner
    decay: float  # the reverberation time (RT60) in seconds
    for_distance: bool = False  # whether distance is to be learned from this room's scenes
    echo: float = 1.0  # the gain of all but the direct sound
    image_gains: Floats | float = 1.0  # a further gain for each reflection
    scatter: float = 0.0  # the amplitude of the sound that furniture scatters before the tail begins

    @classmethod
    def draw(cls, rng: np.random.Generator, decays: tuple[float, float], for_distance: bool = False) -> "Shoebox":
        size = rng.uniform((4.5, 4, 2.7), (15, 11, 5.5))
        return cls(size, size * rng.uniform(0.35, 0.65, 3), rng.uniform(*decays), for_distance)

    def draw_trajectory(
        self, frame_count: int, moving: bool, receiver: Receiver, rng: np.random.Generator
    ) -> SourceTrajectory:
        directions = draw_directions(frame_count, moving, receiver.device, rng)
        distance = np.exp(rng.uniform(*np.log(LEARNED_DISTANCES))) if self.for_distance else rng.uniform(*DISTANCES)
        positions = directions * min(distance, self._compute_max_distance(directions))
        return self.perturb_reflections(rng).make_trajectory(positions, receiver)

    def perturb_reflections(self, rng: np.random.Generator) -> "Shoebox":
        """This room as one real source would sound in it: with a weaker direct sound, and echoes from one side.

        The mean intensity then points away from the source, so a model has to learn to trust the onsets.
        """
        direction, echo_db = rng.standard_normal(3), LEARNED_ECHO_DB if self.for_distance else ECHO_DB
        return replace(
            self,
            echo=10 ** (rng.uniform(0, echo_db) / 20) if rng.random() < OCCLUDED_FRACTION else 1.0,
            image_gains=rng.uniform(*IMAGE_GAINS, len(_IMAGES)),
            scatter=rng.uniform(*SCATTER),
            tail_direction=direction / np.linalg.norm(direction) * rng.uniform(0, MAX_DIRECTIONAL_TAIL),
        )

    @property
    def reflection_coefficient(self) -> float:
        """The pressure reflection coefficient of the walls, by Eyring's formula."""
        surface = 2 * self.size.prod() * (1 / self.size).sum()
        return float(np.exp(-12 * np.log(10) * self.size.prod() / (SOUND_SPEED * surface * max(self.decay, 1e-6))))

    def _compute_max_distance(self, directions: Floats) -> float:
        """The greatest distance at which a source stays inside along all of `directions` (n, 3)."""
        to_walls = np.where(directions > 0, self.size - self.receiver_position, self.receiver_position) - WALL_GAP
        return float(1 / (np.abs(directions) / to_walls).max())

    def _compute_image_sources(self, offsets: Floats) -> tuple[Floats, Floats, Floats]:
        sources = (self.receiver_position + offsets)[:, None]
        mirrored = (_IMAGES + _IMAGES % 2) * self.size + (-1.0) ** _IMAGES * sources - self.receiver_position
        paths, direct = np.linalg.norm(mirrored, axis=-1), np.linalg.norm(offsets, axis=-1, keepdims=True)
        delays = (paths - direct) * SAMPLE_RATE / SOUND_SPEED
        gains = (
            self.reflection_coefficient**_ORDERS * np.where(_ORDERS, self.echo * self.image_gains, 1) * direct / paths
        )
        return mirrored / paths[..., None], delays, gains * (delays < LAST_IMAGE)

    def _compute_envelopes(self, offset: Floats) -> Samples:
        if self.decay < MIN_DECAY:
            return np.zeros((2, 0), np.float32)
        time = np.arange(int(self.decay * SAMPLE_RATE), dtype=np.float32) / SAMPLE_RATE
        # Reflections grow denser as fast as spreading weakens them, so the level is constant but for absorption.
        distance = math.hypot(*offset)
        level = self.echo * distance * math.sqrt(4 * math.pi * SOUND_SPEED / (self.size.prod() * SAMPLE_RATE))
        # The tail fades in where third-order reflections begin, after about two mean free paths.
        onset = np.clip(time * float(SOUND_SPEED * (1 / self.size).sum() / 2) - 1.5, 0, 1)
        onset += (1 - onset) * (self.scatter * np.minimum(time / SCATTER_RISE, 1)) ** 2
        time_constants = np.array([[self.decay], [self.decay * HIGH_DECAY]], np.float32) / math.log(1000)
        return level * np.sqrt(onset) * np.exp((time + distance / SOUND_SPEED) / -time_constants)
