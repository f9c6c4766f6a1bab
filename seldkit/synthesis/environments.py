"""The mixture of simulated environments in a data set: rooms, open fields and the free field."""

from dataclasses import dataclass

import numpy as np

from seldkit.errors import SeldError, format_option
from seldkit.synthesis.open_field import OpenField
from seldkit.synthesis.room import Room
from seldkit.synthesis.shoebox import Shoebox


@dataclass(frozen=True)
class Environments:
    decay: tuple[float, float] = (0.2, 1.5)  # s; the range of the rooms' RT60
    outdoor: float = 0.2  # the fraction of open fields
    dry: float = 0.1  # the fraction of free fields
    for_distance: bool = False  # whether distance is to be learned

    @classmethod
    def from_options(
        cls, decay: tuple[float, float] | None, outdoor: float | None, dry: float | None, for_distance: bool
    ) -> "Environments":
        """By default there are only rooms with a `decay`, and for distance, which is learned from reverberation."""
        scale = 0 if decay or for_distance else 1
        if outdoor is None:
            outdoor = min(cls.outdoor * scale, 1 - (dry or 0))
        if dry is None:
            dry = min(cls.dry * scale, 1 - outdoor)
        if round(outdoor + dry, 9) > 1:
            names = f"{format_option('outdoor')} and {format_option('dry')}"
            raise SeldError(f"{names} must sum to at most 1, got {outdoor} and {dry}")
        return cls(decay or cls.decay, outdoor, dry, for_distance)

    def draw_room(self, rng: np.random.Generator) -> Room:
        selector = rng.random()
        if selector < self.outdoor:
            return OpenField.draw(rng, self.for_distance)
        return OpenField() if selector < self.outdoor + self.dry else Shoebox.draw(rng, self.decay, self.for_distance)
