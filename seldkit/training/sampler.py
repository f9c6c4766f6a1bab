"""Training batches. A batch depends only on the seed and its step, so resuming a run does not change it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seldkit.constants import FRAME_RATE, SAMPLES_PER_FRAME
from seldkit.labels.detections import Detections
from seldkit.labels.frame_labels import Labels
from seldkit.models.base import MAX_TRACKS, ModelSpec
from seldkit.training.corpus import Scene
from seldkit.training.recipe import Recipe
from seldkit.util.parallel import get_cpu_count
from seldkit.util.types import Samples

Crop = tuple[int, int]  # a scene index, and the label frame at which the example starts
Example = tuple[Samples, Labels]  # audio (channels, samples), and labels with frames counted from its start
Batch = tuple[Tensor, Detections]
RARE_CLASS_FRACTION = 0.25  # a class is rare if its label count is below this fraction of the mean over classes
MAX_PREFETCH_THREADS = 4


class Sampler(ABC):
    """Audio (batch, channels, samples) and targets (batch, frames, classes, MAX_TRACKS) for any step."""

    steps_per_epoch: float
    dtype = "float32"  # of the examples' audio

    def __init__(self, spec: ModelSpec, recipe: Recipe, shard: slice) -> None:
        """`shard` selects this process's examples from every batch."""
        self.spec, self.recipe, self.shard = spec, recipe, shard
        self.frame_count = spec.sample_count // SAMPLES_PER_FRAME

    @abstractmethod
    def read_examples(self, step: int) -> Iterable[Example]:
        """This process's examples of a step."""

    def stream(self, first_step: int, device: torch.device) -> Iterator[Batch]:
        """Yield batches on `device` indefinitely. For an accelerator, threads prefetch them into pinned memory."""
        if device.type == "cpu":  # the model occupies all cores
            for step in count(first_step):
                yield self.read_to_device(step, device)
        thread_count = min(get_cpu_count(), MAX_PREFETCH_THREADS)
        with ThreadPoolExecutor(thread_count) as pool:
            pending: deque[Future[Batch]] = deque()
            for step in count(first_step):
                pending.append(pool.submit(self._read_batch, step, device.type == "cuda"))
                if len(pending) > thread_count:
                    yield _to_device(*pending.popleft().result(), device)

    def read_to_device(self, step: int, device: torch.device) -> Batch:
        return _to_device(*self._read_batch(step), device)

    def _read_batch(self, step: int, pin_memory: bool = False) -> Batch:
        """Read a batch on the host. The audio is (batch, samples, channels)."""
        spec = self.spec
        shape = len(range(self.recipe.batch_size)[self.shard]), spec.sample_count, spec.microphone.channel_count
        audio = torch.empty(shape, dtype=getattr(torch, self.dtype), pin_memory=pin_memory)
        examples, class_count = [], len(spec.classes)
        for (samples, labels), row in zip(self.read_examples(step), audio.numpy(), strict=True):
            row[:] = samples.T
            examples.append(Detections.from_labels(labels, self.frame_count, class_count, MAX_TRACKS, spec.distance))
        targets = examples[0].map(lambda *arrays: torch.from_numpy(np.stack(arrays)), *examples[1:])
        return audio, targets.map(Tensor.pin_memory) if pin_memory else targets


class BatchSampler(Sampler):
    """Crops of recorded scenes."""

    def __init__(self, scenes: Sequence[Scene], spec: ModelSpec, recipe: Recipe, shard: slice = slice(None)) -> None:
        super().__init__(spec, recipe, shard)
        self.scenes = scenes
        self.lengths = np.array([scene.audio.frame_count for scene in scenes])
        self.last_starts = np.maximum(self.lengths - self.frame_count, 0)
        self.hop = round((recipe.hop or 0) * FRAME_RATE)  # label frames between fixed windows; 0 for random crops
        if self.hop:
            self.examples_per_scene = np.ceil(self.last_starts / self.hop).astype(int) + 1
        else:
            self.examples_per_scene = self.lengths / self.frame_count
        self.steps_per_epoch = float(self.examples_per_scene.sum()) / recipe.batch_size
        counts = np.array([np.bincount(scene.labels.class_id, minlength=len(spec.classes)) for scene in scenes]).T
        totals = counts.sum(axis=1)
        self.rare_classes = np.flatnonzero((totals > 0) & (totals < RARE_CLASS_FRACTION * totals.mean()))
        self.scene_probabilities = counts / np.maximum(totals[:, None], 1)  # (classes, scenes)
        self.dtype = "int16" if all(scene.audio.is_16_bit for scene in scenes) else "float32"

    def draw_crops(self, step: int) -> list[Crop]:
        size = self.recipe.batch_size
        if self.hop:
            return [self._get_fixed_window(position) for position in range(step * size, (step + 1) * size)]
        rng = np.random.default_rng([self.recipe.seed or 0, step, 0])
        # A batch repeats a scene only if there are fewer scenes than examples.
        scene_count = len(self.scenes)
        indices = rng.choice(scene_count, size, replace=scene_count < size, p=self.lengths / self.lengths.sum())
        return [self._draw_random_crop(index, rng) for index in indices.tolist()]

    def _draw_random_crop(self, scene_index: int, rng: np.random.Generator) -> Crop:
        if rng.random() < self.recipe.balance and len(self.rare_classes):
            return self._draw_rare_class_crop(rng)
        return scene_index, int(rng.integers(self.last_starts[scene_index] + 1))

    def _draw_rare_class_crop(self, rng: np.random.Generator) -> Crop:
        class_id = rng.choice(self.rare_classes)
        scene_index = int(rng.choice(len(self.scenes), p=self.scene_probabilities[class_id]))
        labels = self.scenes[scene_index].labels
        start = rng.choice(labels.frame[labels.class_id == class_id]) - rng.integers(self.frame_count)
        return scene_index, int(np.clip(start, 0, self.last_starts[scene_index]))

    def _get_fixed_window(self, position: int) -> Crop:
        """Return the fixed window at `position` in an infinite sequence of shuffled epochs."""
        ends = np.cumsum(self.examples_per_scene)
        epoch, index = divmod(position, int(ends[-1]))
        window = _permute_indices(self.recipe.seed or 0, epoch, int(ends[-1]))[index]
        scene_index = int(np.searchsorted(ends, window, side="right"))
        first_window = ends[scene_index] - self.examples_per_scene[scene_index]
        return scene_index, int(min((window - first_window) * self.hop, self.last_starts[scene_index]))

    def read_examples(self, step: int) -> Iterator[Example]:
        for scene_index, start in self.draw_crops(step)[self.shard]:
            scene, offset = self.scenes[scene_index], start * SAMPLES_PER_FRAME
            samples = scene.audio.read(offset, offset + self.spec.sample_count, self.dtype)
            yield samples, scene.crop_labels(start, self.frame_count)


@lru_cache(maxsize=2)
def _permute_indices(seed: int, epoch: int, window_count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch, 1]).permutation(window_count)


def _to_device(audio: Tensor, targets: Detections, device: torch.device) -> Batch:
    """Move a batch to `device`, and convert its audio to floats (batch, channels, samples)."""
    is_pinned = device.type == "cuda"  # only pinned memory is safe to copy asynchronously
    audio = audio.to(device, non_blocking=is_pinned)
    if audio.dtype == torch.int16:
        audio = audio.float().mul_(2**-15)
    return audio.mT, targets.map(lambda tensor: tensor.to(device, non_blocking=is_pinned))
