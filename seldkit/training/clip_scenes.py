"""Scenes that are rendered from the user's clips during training, so that every clip plays in many rooms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from seldkit.constants import SAMPLES_PER_FRAME
from seldkit.datasets.format_resolver import SceneAudio
from seldkit.labels.frame_labels import Labels
from seldkit.models.base import ModelSpec
from seldkit.spatial.microphone import Microphone
from seldkit.synthesis.clip_library import Clip
from seldkit.synthesis.environments import Environments
from seldkit.synthesis.scene import SceneOptions, make_scene
from seldkit.training.recipe import Recipe
from seldkit.training.sampler import Example, Sampler
from seldkit.util.parallel import map_in_threads
from seldkit.util.types import Samples

BACKGROUND_PROBABILITY = 0.5  # that a scene has an excerpt of the site's recordings, or plays its clips
BACKGROUND_DB = (-15, 3)  # the range of its level, relative to the scene
EXAMPLES_PER_SCENE = 2  # since a room costs as much as several seconds of sound in it
EPOCH_SECONDS = 12  # of scenes for each clip, in which it plays about four times


@dataclass(frozen=True)
class ClipScenes:
    microphone: Microphone
    classes: Sequence[Sequence[Clip]]
    interference: Sequence[Clip]  # played without labels
    backgrounds: Sequence[SceneAudio]  # recordings of `microphone`, which are added as they are
    distance: bool  # whether the labels have it
    speed_octaves: float  # the largest change in the speed of a clip, which makes it resemble others of its class

    def render_scene(self, frame_count: int, rng: np.random.Generator) -> Example:
        options = SceneOptions(self.microphone, frame_count, distance=self.distance, speed_octaves=self.speed_octaves)
        room = Environments.from_options(None, None, None, self.distance).draw_room(rng)
        interference = self.interference if rng.random() < BACKGROUND_PROBABILITY else []
        audio, labels = make_scene(room, self.classes, interference, options, rng)
        if self.backgrounds and rng.random() < BACKGROUND_PROBABILITY:
            self._add_background(audio, rng)
        return audio, labels if self.distance else replace(labels, distance=None)

    def _add_background(self, audio: Samples, rng: np.random.Generator) -> None:
        lengths = np.array([background.frame_count for background in self.backgrounds])
        background = self.backgrounds[rng.choice(len(lengths), p=lengths / lengths.sum())]
        start = int(rng.integers(max(background.frame_count * SAMPLES_PER_FRAME - audio.shape[1], 0) + 1))
        excerpt = background.read(start, start + audio.shape[1])
        gain = 10 ** (rng.uniform(*BACKGROUND_DB) / 20) * audio.std() / (excerpt.std(axis=1).mean() + 1e-9)
        audio += np.float32(gain) * (excerpt - excerpt.mean(axis=1, keepdims=True))
        audio /= max(np.abs(audio).max(), 1)


class ClipSampler(Sampler):
    """Examples from new scenes at every step."""

    def __init__(self, scenes: ClipScenes, spec: ModelSpec, recipe: Recipe, shard: slice) -> None:
        super().__init__(spec, recipe, shard)
        self.scenes = scenes
        self.steps_per_epoch = EPOCH_SECONDS * sum(map(len, scenes.classes)) / (recipe.batch_size * recipe.window)

    def read_examples(self, step: int) -> list[Example]:
        indices = range(self.recipe.batch_size)[self.shard]
        length = math.ceil(self.spec.sample_count / SAMPLES_PER_FRAME)

        def render_scene(scene_index: int) -> Example:
            rng = np.random.default_rng([self.recipe.seed or 0, step, 3, scene_index])
            return self.scenes.render_scene(EXAMPLES_PER_SCENE * length, rng)

        # Examples are ordered by their position in a scene, so that the strided shard of a rank has entire scenes.
        scene_count = math.ceil(self.recipe.batch_size / EXAMPLES_PER_SCENE)
        scene_indices = sorted({index % scene_count for index in indices})
        scenes = dict(zip(scene_indices, map_in_threads(render_scene, scene_indices), strict=True))
        return [
            _crop_example(*scenes[index % scene_count], index // scene_count * length, self.spec) for index in indices
        ]


def _crop_example(audio: Samples, labels: Labels, start: int, spec: ModelSpec) -> Example:
    samples = audio[:, start * SAMPLES_PER_FRAME :][:, : spec.sample_count]
    return samples, labels.crop_frames(start, start + spec.sample_count // SAMPLES_PER_FRAME)
