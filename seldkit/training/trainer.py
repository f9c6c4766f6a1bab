"""The training loop: its budget of steps or time, validations, learning-rate schedule and checkpoints."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import torch

from seldkit.errors import SeldError, format_option
from seldkit.labels.detections import DecodingConfig, Detections
from seldkit.model_files import BEST_CHECKPOINT, LAST_CHECKPOINT
from seldkit.models.base import Model
from seldkit.models.checkpoint import Checkpoint
from seldkit.models.devices import explain_out_of_memory, has_fast_bf16
from seldkit.training.clip_corpus import ClipCorpus
from seldkit.training.clip_scenes import ClipSampler
from seldkit.training.corpus import Corpus
from seldkit.training.distributed import DistributedContext
from seldkit.training.recipe import Recipe
from seldkit.training.run_directory import redact_recipe, write_history
from seldkit.training.sampler import BatchSampler, Sampler
from seldkit.training.step import TrainStep
from seldkit.training.validation import ValidationResult, Validator
from seldkit.util.parallel import show_progress
from seldkit.util.signals import get_termination_signals

log = logging.getLogger(__name__)

SAVE_INTERVAL = 60  # seconds between saves of the last checkpoint
FINITE_CHECK_INTERVAL = 50  # steps between checks that the loss is finite; a check synchronizes host and device
MIN_STEPS = 300  # a limit in epochs gives at least this many steps, however small the data set is
MAX_VALIDATION_FRACTION = 0.06  # validations are skipped while they have used more than this fraction of the time
SINGLE_VALIDATION_FRACTION = 0.03  # a validation that would exceed this fraction of a time limit scores only excerpts
MIN_VALIDATION_SECONDS = 2.0  # one validation may always take this long, however short the time limit
MIN_TRAINING_FRACTION = 0.3  # training gets at least this fraction of a time limit, even if the run then exceeds it
VALIDATION_MARGIN = 1.2  # the time reserved for the last validation, as a multiple of the previous one's
EXIT_SECONDS = 1.0  # the time reserved for writing the checkpoints and exiting
FORMATS = {"step": "6d", "loss": ".4f", "ER": ".2f", "F": ".3f", "LE": "5.1f", "LR": ".3f", "RDE": ".3f", "SELD": ".3f"}
"""The history columns that are logged, with their format specifications."""


@dataclass
class TrainingState:
    """The progress of a run. last.pt stores these fields by name, so a rename needs a migration in `resume.py`."""

    step: int = 0
    validation_index: int = 0  # the number of scheduled validations that were run or skipped
    lr_scale: float = 1.0  # the factor that the plateau schedule applies to the learning rate
    best_score: float = math.inf  # the lowest SELD score
    validations_since_best: int = 0
    validations_since_decay: int = 0  # since the best score or the last learning-rate decay, whichever is later
    finished: bool = False
    validation_frame_limit: int | None = None  # the maximum number of label frames scored per validation group
    history: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    def __init__(
        self,
        model: Model,
        corpus: Corpus,
        recipe: Recipe,
        run: Path,
        distributed: DistributedContext,
        start_time: float,
        provenance: dict[str, Any],
    ) -> None:
        self.model, self.corpus, self.recipe, self.run = model, corpus, recipe, run
        self.distributed, self.provenance = distributed, provenance
        self.sampler: Sampler = (
            ClipSampler(corpus.scenes, model.spec, recipe, distributed.shard)
            if isinstance(corpus, ClipCorpus)
            else BatchSampler(corpus.train, model.spec, recipe, distributed.shard)
        )
        self.train_step = TrainStep(model, recipe, distributed)
        self.validator = Validator(model, corpus, recipe.calibrate, distributed)
        self.checksums = corpus.compute_checksums()
        # If set, called once with the name of the first checkpoint saved, to remove the rest of an earlier run.
        self.replace_run: Callable[[str], None] | None = None
        self.state, self.decoding = TrainingState(), DecodingConfig()
        self.scores: dict[str, float] = {}
        self.loss_sum = torch.zeros((), device=distributed.device)  # over the steps since the last validation
        step_limit = _compute_step_limit(recipe, self.sampler.steps_per_epoch)
        self.budget = TrainingBudget(step_limit, recipe.minutes, start_time)

    def load_state(self, last: Checkpoint) -> None:
        """Continue from a checkpoint that `load_last_checkpoint` returned."""
        assert last.training is not None
        last.load_into(self.model)
        self.train_step.load_state(last.training["stepper"])
        self.budget.load_state(last.training["budget"])
        self.loss_sum += last.training["loss_sum"]
        self.state = TrainingState(**last.training["state"])
        self.decoding, self.scores = last.decoding, last.scores
        self.distributed.run_on_rank_zero(lambda: write_history(self.run, self.state.history))

    def fit(self) -> None:
        """Train until the budget is used or early stopping applies. A stop signal saves the run and raises."""
        recipe, state, device = self.recipe, self.state, self.distributed.device
        if state.step:
            log.info("%s: %s step %d", self.run, "finished at" if state.finished else "resuming from", state.step)
        millions = sum(parameter.numel() for parameter in self.model.parameters()) / 1e6
        hardware = f"{self.distributed.world_size} x {device} in {'bf16' if has_fast_bf16(device) else 'fp32'}"
        log.info("%s, %.2f M parameters, on %s", recipe.model, millions, hardware)
        with explain_out_of_memory(
            f"lower {format_option('batch_size')} (now {recipe.batch_size}) "
            f"or the recipe's window (now {recipe.window:g} s)"
        ):
            self._choose_validation_excerpts()
            self._run_loop()
        log.info("best validation SELD %.3f, in %s", state.best_score, self.run / BEST_CHECKPOINT)

    def _run_loop(self) -> None:
        state, save_time = self.state, time.monotonic()
        batches = self.sampler.stream(state.step, self.distributed.device)
        with _catch_signals() as signals, show_progress("training", hidden=self.distributed.rank > 0) as update_bar:
            while not state.finished:
                # Reduced over the ranks, so that all of them take the same branch.
                progress, stop_signal, is_save_due, is_validation_over_budget = self.distributed.reduce_max(
                    self.budget.get_progress(state.step),
                    max(signals, default=0),
                    time.monotonic() - save_time > SAVE_INTERVAL,
                    not self.budget.has_validation_time(),
                )
                if stop_signal:
                    self._stop_on_signal(int(stop_signal))
                update_bar(progress)
                validation_index = int(progress * self.recipe.validations + 1e-9)
                is_validation_due = validation_index > state.validation_index
                if is_validation_due and is_validation_over_budget and progress < 1:
                    state.validation_index = validation_index  # skip this validation; the last one is never skipped
                elif is_validation_due:
                    self._run_validation(progress, validation_index, signals)
                    save_time = time.monotonic()
                elif is_save_due:
                    self._save_checkpoint(LAST_CHECKPOINT)
                    save_time = time.monotonic()
                else:
                    self._run_step(*next(batches), progress)

    def _run_step(self, audio: torch.Tensor, targets: Detections, progress: float) -> None:
        state = self.state
        learning_rate = self.recipe.get_learning_rate(progress, state.lr_scale)
        self.loss_sum += self.train_step(audio, targets, state.step, state.validation_index, learning_rate)
        state.step += 1
        if state.step % FINITE_CHECK_INTERVAL == 0:
            self._require_finite_values()

    def _stop_on_signal(self, signal_number: int) -> NoReturn:
        if self.replace_run:  # the earlier run is worth more than a few steps
            log.info("stopped before the first checkpoint; %s still contains the earlier run", self.run)
        else:
            self._save_checkpoint(LAST_CHECKPOINT)
            log.info("stopped at step %d; add %s to continue", self.state.step, format_option("resume", True))
        if signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal_number)

    def _choose_validation_excerpts(self) -> None:
        """Choose what to score. The choice is final after the first validation, so that all scores are comparable."""
        seconds = self.budget.validation_seconds
        if seconds and not self.state.history:
            self.state.validation_frame_limit, expected_seconds = self.validator.plan_frame_limit(seconds)
            self.budget.reserve_validation_time(expected_seconds)
        self.validator.set_frame_limit(self.state.validation_frame_limit)

    def _run_validation(self, progress: float, validation_index: int, signals: list[int]) -> None:
        """Score the model, update the history and the schedule, and save the checkpoints."""
        start_time = time.monotonic()
        self._require_finite_values()
        result = self.validator(is_interrupted=lambda: bool(signals))
        if result is None:
            return
        self.scores, self.decoding = result.scores, result.decoding
        # A tie goes to the later checkpoint, since a model that detects nothing yet is still learning.
        is_best = not self.scores["SELD"] > self.state.best_score
        self._add_history_row(progress)
        self._update_schedule(progress, validation_index)
        _log_validation(self.state.history[-1], result, is_best)
        if is_best:
            self._save_checkpoint(BEST_CHECKPOINT)
        self._save_checkpoint(LAST_CHECKPOINT)
        self.distributed.run_on_rank_zero(lambda: write_history(self.run, self.state.history))
        self.budget.record_validation_time(time.monotonic() - start_time)

    def _add_history_row(self, progress: float) -> None:
        state, curriculum = self.state, self.train_step.curriculum
        step_count = state.step - (state.history[-1]["step"] if state.history else 0)
        loss_sum = sum(self.distributed.all_gather(self.loss_sum.item())) / self.distributed.world_size
        row = {
            "step": state.step,
            "loss": loss_sum / max(step_count, 1),
            "learning_rate": self.recipe.get_learning_rate(progress, state.lr_scale),
            "curriculum": curriculum.get_level(state.validation_index),
            "strength": curriculum.get_strength(state.validation_index),
            **self.scores,
            "threshold": self.decoding.threshold,
            "smoothing": self.decoding.smoothing,
            "val_loss": self.validator.compute_loss(),
        }
        state.history.append(row)
        self.loss_sum.zero_()

    def _update_schedule(self, progress: float, validation_index: int) -> None:
        """Apply learning-rate decay on a plateau, and early stopping, to the latest score."""
        state, recipe = self.state, self.recipe
        improved = self.scores["SELD"] < state.best_score
        state.best_score = min(state.best_score, self.scores["SELD"])
        state.validations_since_best = 0 if improved else state.validations_since_best + 1
        is_plateau = not improved and progress > recipe.warmup
        state.validations_since_decay = state.validations_since_decay + 1 if is_plateau else 0
        if state.validations_since_decay > recipe.plateau_patience:
            state.lr_scale *= recipe.plateau_factor
            state.validations_since_decay = 0
        state.validation_index = validation_index
        state.finished = progress >= 1 or state.validations_since_best >= (recipe.stop_patience or math.inf)

    def _require_finite_values(self) -> None:
        sums = [tensor.sum() for tensor in self.model.state_dict().values() if tensor.is_floating_point()]
        is_finite = bool(torch.stack([self.loss_sum, *sums]).isfinite().all())
        if not all(self.distributed.all_gather(is_finite)):
            note = f"{self.run / BEST_CHECKPOINT} is kept" if self.state.history else "there is no best checkpoint yet"
            raise SeldError(
                f"the loss is no longer finite by step {self.state.step}, and {note}; "
                f"lower the recipe's learning_rate, for example to {self.recipe.learning_rate / 3:.1g}"
            )

    def _save_checkpoint(self, name: str) -> None:
        self._require_finite_values()
        training = {
            "state": asdict(self.state),
            "stepper": self.train_step.get_state(),
            "budget": self.budget.get_state(),
            "loss_sum": self.loss_sum.item(),
            **self.checksums,
            "validation_groups": self.corpus.validation_groups,
        }
        checkpoint = Checkpoint(
            spec=self.model.spec,
            weights=self.model.state_dict(),
            decoding=self.decoding,
            recipe=redact_recipe(self.recipe),
            step=self.state.step,
            scores=self.scores,
            training=training if name == LAST_CHECKPOINT else None,
            provenance=self.provenance,
        )
        self.distributed.run_on_rank_zero(lambda: checkpoint.save(self.run / name))
        if callback := self.replace_run:
            self.replace_run = None
            self.distributed.run_on_rank_zero(lambda: callback(name))


class TrainingBudget:
    """A limit in steps, in minutes from `start_time` (a `time.monotonic` value), or in whichever is reached first."""

    def __init__(self, step_limit: int | None, minutes: float | None, start_time: float) -> None:
        self.step_limit, self._start_time = step_limit, start_time
        self.seconds = minutes * 60 if minutes else None
        # Durations in seconds: the setup before training, all validations, and the latest validation.
        self._setup, self._all_validations, self._last_validation = self.elapsed, 0.0, 0.0
        self._progress = 0.0
        if self.seconds and self._setup > self.seconds * (1 - MIN_TRAINING_FRACTION):
            log.warning("setup took %.0f s, so the run will exceed %s", self._setup, format_option("minutes"))

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def validation_seconds(self) -> float | None:
        """The maximum duration of one validation, if there is a time limit."""
        return max(self.seconds * SINGLE_VALIDATION_FRACTION, MIN_VALIDATION_SECONDS) if self.seconds else None

    def get_progress(self, step: int) -> float:
        """Return the fraction of the run that is complete after `step` steps. It never decreases."""
        step_progress = step / self.step_limit if self.step_limit else 0
        self._progress = min(max(self._progress, self._compute_time_progress(step), step_progress), 1.0)
        return self._progress

    def reserve_validation_time(self, seconds: float) -> None:
        """Reserve time for the last validation, even if it is also the first."""
        self._last_validation = seconds

    def has_validation_time(self) -> bool:
        return not self.seconds or self._all_validations <= MAX_VALIDATION_FRACTION * self.elapsed

    def record_validation_time(self, seconds: float) -> None:
        self._all_validations += seconds
        self._last_validation = seconds

    def get_state(self) -> list[float]:
        """Return the durations, or none without a time limit, so that such a run's checkpoints are reproducible."""
        return [self.elapsed, self._setup, self._all_validations, self._last_validation] if self.seconds else []

    def load_state(self, state: list[float]) -> None:
        if state:
            elapsed, self._setup, self._all_validations, self._last_validation = state
            self._start_time = time.monotonic() - elapsed

    def _compute_time_progress(self, step: int) -> float:
        if not self.seconds or not step:
            return 0.0
        # The schedule spans from the end of the setup to the latest possible start of the last validation.
        available = self.seconds - self._setup - VALIDATION_MARGIN * self._last_validation - EXIT_SECONDS
        available = max(available, self.seconds * MIN_TRAINING_FRACTION)
        used = self.elapsed - self._setup
        step_seconds = (used - self._all_validations) / step
        return used / available if used + step_seconds <= available else 1.0


def _compute_step_limit(recipe: Recipe, steps_per_epoch: float) -> int | None:
    """Return the lower of the recipe's limits in steps and in epochs, or None if it has neither."""
    limits = [recipe.steps] if recipe.steps else []
    if recipe.epochs:
        limits.append(max(math.ceil(recipe.epochs * steps_per_epoch), MIN_STEPS))
    return min(limits, default=None)


def _log_validation(row: dict[str, Any], result: ValidationResult, is_best: bool) -> None:
    metrics = "  ".join(f"{name} {row[name]:{spec}}" for name, spec in FORMATS.items() if name in row)
    log.info("%s%s", metrics, "  best" if is_best else "")
    if len(result.group_scores) > 1:
        for name, scores in result.group_scores.items():
            log.info("  F %.3f  SELD %.3f  on %s", scores["F"], scores["SELD"], name)


@contextmanager
def _catch_signals() -> Iterator[list[int]]:
    """Collect SIGINT, SIGTERM and SIGHUP in a list, so that the run can stop between two steps."""
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = [signal.SIGINT, *get_termination_signals()] if is_main_thread else []
    handlers = {number: signal.signal(number, lambda number, frame: received.append(number)) for number in signals}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
