"""Scoring a model on the validation scenes, or on excerpts of them, and calibrating its decoding."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import torch

from seldkit.constants import FRAME_RATE, SAMPLES_PER_FRAME
from seldkit.errors import format_option
from seldkit.inference.decoding import merge_tracks, to_labels
from seldkit.inference.torch_backend import TorchBackend
from seldkit.inference.windowing import detect_recording
from seldkit.labels.detections import DecodingConfig
from seldkit.labels.frame_labels import Labels
from seldkit.models.base import Model
from seldkit.models.devices import use_mixed_precision
from seldkit.scoring.config import EDITIONS, ScoringConfig
from seldkit.scoring.counts import Count, count_recording
from seldkit.scoring.metrics import compute_classwise_metrics
from seldkit.scoring.scores import Scores
from seldkit.training.clip_corpus import ClipCorpus
from seldkit.training.corpus import Corpus, Scene, collect_classes, count_frames
from seldkit.training.distributed import DistributedContext
from seldkit.training.recipe import Recipe
from seldkit.training.sampler import BatchSampler
from seldkit.util.types import Floats, Samples

log = logging.getLogger(__name__)

CANDIDATE_DECODINGS = [
    DecodingConfig(threshold, smoothing) for smoothing in (1, 5) for threshold in (0.5, 0.4, 0.6, 0.3)
]
CLIP_DECODINGS = [DecodingConfig(0.4), DecodingConfig(0.3)]
"""For validation on the training clips, whose confidence is higher than that of new sounds and would favor more."""
MIN_CALIBRATION_SECONDS = 30  # of references in a validation group, for a class to get its own threshold
MAX_LOSS_EXAMPLES = 32  # the maximum number of examples in the validation loss
MAX_LOSS_FRACTION = 0.2  # their maximum duration, as a fraction of the scored audio
EXCERPT_FRAMES = 50  # the length of an excerpt in label frames, unless the model's window is longer
DISTANCE_SCORING = replace(EDITIONS[2024], edition=None, scored_frames=ScoringConfig().scored_frames)
"""The metrics of DCASE 2024, on every frame."""


@dataclass(frozen=True)
class Excerpt:
    """A segment of a scene, in label frames."""

    scene: Scene
    start: int
    frame_count: int

    @property
    def labels(self) -> Labels:
        if self.frame_count == self.scene.audio.frame_count:
            return self.scene.labels  # including those past the end of the audio, which `score` counts too
        return self.scene.crop_labels(self.start, self.frame_count)

    @property
    def classes(self) -> set[int]:
        labels = self.labels
        return set(labels.class_id[labels.frame < self.frame_count].tolist())

    def read_samples(self, start: int, stop: int) -> Samples:
        offset = self.start * SAMPLES_PER_FRAME
        return self.scene.audio.read(offset + start, offset + stop)


@dataclass(frozen=True)
class ValidationResult:
    group_scores: dict[str, dict[str, float]]  # by validation group, which is normally a data set
    decoding: DecodingConfig

    @property
    def scores(self) -> dict[str, float]:
        """The mean over the groups, so that a large synthetic data set does not dominate a small real one."""
        rows = self.group_scores.values()
        names = dict.fromkeys(name for row in rows for name in row)  # only some groups may have distance
        return {name: fmean(row[name] for row in rows if name in row) for name in names}


class Validator:
    def __init__(self, model: Model, corpus: Corpus, calibrate: bool, distributed: DistributedContext) -> None:
        self.model, self.groups, self.distributed = model, corpus.group_validation_scenes(), distributed
        self.scenes = [scene for scenes in self.groups.values() for scene in scenes]
        candidates = CLIP_DECODINGS if isinstance(corpus, ClipCorpus) else CANDIDATE_DECODINGS
        self.decodings = candidates if calibrate else [DecodingConfig()]
        self.configs = {name: self._choose_scoring_config(scenes) for name, scenes in self.groups.items()}
        self.excerpts: list[tuple[str, Excerpt]] = []  # the scored excerpts, with their group names

    def plan_frame_limit(self, seconds: float) -> tuple[int | None, float]:
        """Return the frame limit per group that fits into `seconds` (None if all fit), and the expected duration."""
        (frame_seconds,) = self.distributed.reduce_max(self._measure_frame_time() / self.distributed.world_size)
        sizes = [count_frames(scenes) for scenes in self.groups.values()]
        return allocate_frames(seconds / frame_seconds, sizes), min(sum(sizes) * frame_seconds, seconds)

    def set_frame_limit(self, frame_limit: int | None) -> None:
        """Choose the excerpts that every validation scores: at most `frame_limit` frames per group, or all."""
        self.excerpts = []
        for name, scenes in self.groups.items():
            excerpts = choose_excerpts(scenes, frame_limit, self.model.window)
            self.excerpts += [(name, excerpt) for excerpt in excerpts]
            scored = sum(excerpt.frame_count for excerpt in excerpts) / FRAME_RATE
            if scored < (total := count_frames(scenes) / FRAME_RATE):
                log.info("to save time, validation scores a fixed %.0f s of the %.0f s in %s", scored, total, name)
                if missing := collect_classes(scenes).difference(*(excerpt.classes for excerpt in excerpts)):
                    names = ", ".join(self.model.spec.classes[class_id] for class_id in sorted(missing))
                    log.warning("classes missing from those excerpts (raise %s): %s", format_option("minutes"), names)

    def __call__(self, is_interrupted: Callable[[], bool]) -> ValidationResult | None:
        """Return the result of the decoding with the best SELD score, or None if the run is interrupted.

        The scores are those of its common threshold, since ER cannot be combined from the counts of several decodings.
        """
        names = list(self.groups)
        counts = np.zeros((len(self.decodings), len(names), len(self.model.spec.classes), len(Count)))
        self.distributed.broadcast_batch_norm(self.model)
        with _use_eval_mode(self.model):
            for name, excerpt in self.excerpts[self.distributed.shard]:
                if is_interrupted():
                    break
                counts[:, names.index(name)] += self._count_excerpt(excerpt, self.configs[name])
        if any(self.distributed.all_gather(is_interrupted())):
            return None
        results, counts = [], np.sum(self.distributed.all_gather(counts), axis=0)
        for decoding, totals in zip(self.decodings, counts, strict=True):
            scores = {name: self._compute_scores(total, name) for name, total in zip(names, totals, strict=True)}
            results.append(ValidationResult(scores, decoding))
        best = min(results, key=lambda result: result.scores["SELD"])
        configs = [self.configs[name] for name in names]
        return replace(best, decoding=calibrate_class_thresholds(best.decoding, self.decodings, counts, configs))

    def compute_loss(self) -> float:
        """Return the training loss, without augmentation, on fixed crops of the validation scenes."""
        model, device = self.model, self.distributed.device
        sampler = BatchSampler(self.scenes, model.spec, Recipe.model_validate({"batch_size": 1}))
        frame_count = sum(excerpt.frame_count for _, excerpt in self.excerpts)
        example_count = min(max(int(MAX_LOSS_FRACTION * frame_count / sampler.frame_count), 1), MAX_LOSS_EXAMPLES)
        with torch.no_grad(), _use_eval_mode(model), use_mixed_precision(device):
            batches = (sampler.read_to_device(index, device) for index in range(example_count))
            losses = [model.compute_loss(model.compute_features(audio), targets) for audio, targets in batches]
        return torch.stack(losses).mean().item()

    def _choose_scoring_config(self, scenes: Sequence[Scene]) -> ScoringConfig:
        """Score distance if the model predicts it and every label in `scenes` has it."""
        columns = (scene.labels.distance for scene in scenes if len(scene.labels))
        is_complete = all(distance is not None and distance.all() for distance in columns)
        return DISTANCE_SCORING if self.model.spec.distance and is_complete else ScoringConfig()

    def _compute_scores(self, counts: Floats, group: str) -> dict[str, float]:
        return Scores(self.configs[group], self.model.spec.classes, ("all",), counts[None], all_classes=False).overall

    def _count_excerpt(self, excerpt: Excerpt, config: ScoringConfig) -> Sequence[Floats]:
        """Return the counts (classes, len(Count)) of every decoding."""
        sources = merge_tracks(detect_recording(TorchBackend(self.model), excerpt.read_samples, excerpt.frame_count))
        labels, class_count = excerpt.labels, len(self.model.spec.classes)
        predictions = (to_labels(sources, decoding) for decoding in self.decodings)
        return [count_recording(labels, prediction, config, class_count) for prediction in predictions]

    def _measure_frame_time(self) -> float:
        """Return the seconds that it takes to predict and score one label frame."""
        longest = max(self.scenes, key=lambda scene: scene.audio.frame_count)
        excerpt = Excerpt(longest, 0, min(longest.audio.frame_count, max(self.model.window, EXCERPT_FRAMES)))
        with _use_eval_mode(self.model):
            self._count_excerpt(excerpt, ScoringConfig())  # warm-up, which loads kernels and plans FFTs
            start_time = time.perf_counter()
            self._count_excerpt(excerpt, ScoringConfig())
            return (time.perf_counter() - start_time) / excerpt.frame_count


def calibrate_class_thresholds(
    common: DecodingConfig, candidates: Sequence[DecodingConfig], counts: Floats, configs: Sequence[ScoringConfig]
) -> DecodingConfig:
    """Return `common` with another threshold for each class whose F is clearly higher with it, at the same smoothing.

    `counts` is (candidates, groups, classes, len(Count)), and `configs` is by group. A class's gain in F is the mean
    over the groups that have MIN_CALIBRATION_SECONDS of it. The gain must exceed the largest standard error of F, which
    is 0.5 / sqrt(n) for one group with n seconds.
    """
    f_scores = np.stack(
        [compute_classwise_metrics(counts[:, group], config, True)["F"] for group, config in enumerate(configs)], axis=1
    )
    seconds = counts[0, ..., Count.REFERENCES] * [[config.segment_frames] for config in configs] / FRAME_RATE
    is_eligible = seconds >= MIN_CALIBRATION_SECONDS  # (groups, classes)
    # Both are for the sum over the groups, which compares as the mean does.
    gains = ((f_scores - f_scores[candidates.index(common)]) * is_eligible).sum(1)
    standard_error = 0.5 * np.sqrt((is_eligible / seconds.clip(min=1)).sum(0))
    gains[[candidate.smoothing != common.smoothing for candidate in candidates]] = 0
    best_thresholds = np.array([candidate.threshold for candidate in candidates])[gains.argmax(0)]
    return common.replace_thresholds(np.where(gains.max(0) > standard_error, best_thresholds, common.threshold))


def allocate_frames(frame_budget: float, sizes: Sequence[int]) -> int | None:
    """Return the frame limit per group that keeps the total within `frame_budget`, or None if all frames fit.

    Groups of these `sizes` get equal quotas, and the unused quota of a small group goes to the others.
    """
    for index, size in enumerate(sorted(sizes)):
        quota = frame_budget / (len(sizes) - index)
        if size > quota:
            return max(int(quota), 1)
        frame_budget -= size
    return None


def choose_excerpts(scenes: Sequence[Scene], frame_limit: int | None, window: int) -> list[Excerpt]:
    """Return the entire scenes if they fit into `frame_limit`, or else at least one excerpt of them.

    The choice is deterministic. Excerpts are sampled from all scenes, and those that add a class come first.
    """
    if frame_limit is None or count_frames(scenes) <= frame_limit:
        return [Excerpt(scene, 0, scene.audio.frame_count) for scene in scenes]
    length = max(window, EXCERPT_FRAMES)
    excerpts = [
        Excerpt(scene, start, min(length, scene.audio.frame_count - start))
        for scene in sorted(scenes, key=lambda scene: scene.recording.scene)
        for start in range(0, scene.audio.frame_count, length)
    ]
    shuffled = [excerpts[index] for index in np.random.default_rng(0).permutation(len(excerpts))]
    ordered = _sort_by_class_coverage(shuffled)
    excerpt_count = int((np.cumsum([excerpt.frame_count for excerpt in ordered]) <= frame_limit).sum())
    return ordered[: max(excerpt_count, 1)]


def _sort_by_class_coverage(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    """Move a greedy set cover of the classes to the front."""
    cover, remaining = [], list(excerpts)
    new_classes = [excerpt.classes for excerpt in remaining]
    while any(new_classes):
        best = int(np.argmax([len(classes) for classes in new_classes]))
        cover.append(remaining.pop(best))
        added = new_classes.pop(best)
        new_classes = [classes - added for classes in new_classes]
    return cover + remaining


@contextmanager
def _use_eval_mode(model: Model) -> Iterator[None]:
    model.eval()
    yield
    model.train()
