"""Training, predicting and scoring with the commands, each once for a work directory."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.accuracy.data import TestSplit, WorkDirectory
from benchmarks.accuracy.directories import ensure_directory
from benchmarks.accuracy.sets.scenes import FRAME_COUNT
from benchmarks.accuracy.sets.sources import read_table
from benchmarks.tools import build_command, describe_hardware

Scores = dict[str, float]


class Budget(NamedTuple):
    seed_count: int
    length: float
    unit: str = "minutes"  # or "steps"
    device: str = "cpu"


class System(NamedTuple):
    """A training configuration and its data set."""

    name: str
    data: str
    format: str  # always explicit, since the strong dipoles of some measured rooms look like FuMa
    options: tuple[str, ...] = ()  # of `train`
    network: str | None = None  # FILE.py:CLASS

    @property
    def shared_options(self) -> tuple[str, ...]:
        """The options of both `train` and `predict`."""
        return "--format", self.format, *(("--model", self.network) if self.network else ())


def run_seldkit(*arguments: object) -> str:
    """Run a command with its stderr visible, and return its stdout."""
    print("$ seldkit", *arguments, file=sys.stderr, flush=True)
    return subprocess.run(build_command(*arguments), check=True, stdout=subprocess.PIPE, text=True).stdout


def read_labeled_frames(path: Path) -> set[int]:
    first_fields = (line.partition(",")[0] for line in path.read_text("utf-8").splitlines())
    return {int(text) for text in first_fields if text.isdigit()}


def compute_false_alarm_rate(predictions: Path, references: Path) -> float:
    """The fraction of unlabeled frames that have a detection."""
    unlabeled_count = alarm_count = 0
    for path in references.glob("*.csv"):
        frames = set(range(FRAME_COUNT)) - read_labeled_frames(path)
        unlabeled_count += len(frames)
        alarm_count += len(frames & read_labeled_frames(predictions / path.name))
    return alarm_count / unlabeled_count


def score_predictions(predictions: Path, references: Path, *options: object) -> Scores:
    """The overall scores, with NaN for one that is undefined, and the false alarms."""
    overall = json.loads(run_seldkit("score", predictions, references, *options, "--json"))["overall"]
    scores = {name: float("nan") if value is None else value for name, value in overall.items()}
    return scores | {"False alarms": compute_false_alarm_rate(predictions, references)}


def get_cached_scores(directory: Path, predictions: Path, references: Path, *options: object) -> Scores:
    """`score_predictions`, cached in `directory`."""

    def write_scores(output_directory: Path) -> None:
        (output_directory / "scores.json").write_text(json.dumps(score_predictions(predictions, references, *options)))

    ensure_directory(directory, write_scores)
    return json.loads((directory / "scores.json").read_text())


def average_scores(seed_scores: Sequence[Scores]) -> Scores:
    return {name: fmean(scores[name] for scores in seed_scores) for name in seed_scores[0]}


def read_step_count(trial: Path) -> int:
    return int(read_table(trial / "run/history.csv")[-1]["step"])


@dataclass
class Trials:
    """The runs of one table. A trial's directory holds a run, its hardware description, predictions and scores."""

    data: WorkDirectory
    budget: Budget
    encoder: str  # a name or a path, for the systems that have one
    used: set[Path] = field(default_factory=set)

    def get_directories(self, system: System) -> list[Path]:
        """The finished trial of each seed."""
        return [self._ensure_trial(system, seed) for seed in range(1, self.budget.seed_count + 1)]

    def get_scores(
        self, system: System, test: TestSplit, edition: int = 2022, flags: Sequence[str] = ()
    ) -> list[Scores]:
        """The scores of each seed, with the official metrics of `edition`. `flags` are passed to `predict`."""
        name = f"{test.name}_{edition}{''.join(flags)}"
        return [self._score_trial(trial, name, system, test, edition, flags) for trial in self.get_directories(system)]

    def get_ensemble_scores(self, system: System, test: TestSplit) -> Scores:
        """The scores of all seeds as one ensemble, with the metrics of 2022."""
        first, *others = self.get_directories(system)
        members = [argument for trial in others for argument in ("--with", str(trial / "run"))]
        return self._score_trial(first, f"{test.name}_ensemble{self.budget.seed_count}", system, test, 2022, members)

    def describe_method(self) -> str:
        """A sentence on the runs that have been used."""
        seed_count, length, unit, device = self.budget
        if not self.used:
            hardware = describe_hardware(gpu=device.startswith("cuda"))
            return f"With the weights that come with the package, on {hardware}."
        step_counts = [read_step_count(trial) for trial in self.used]
        step_range = " to ".join(f"{count:,}" for count in sorted({min(step_counts), max(step_counts)}))
        machines = " and on ".join(sorted({(trial / "hardware.txt").read_text() for trial in self.used}))
        runs = "One seed" if seed_count == 1 else f"Mean of {seed_count} seeds"
        return f"{runs} of `train --{unit} {length:g}`, which made {step_range} steps on {machines}."

    def _ensure_trial(self, system: System, seed: int) -> Path:
        _, length, unit, device = self.budget

        def train(output_directory: Path) -> None:
            data = self.data.get_directory(system.data)
            budget = f"--{unit}", length, "--seed", seed, "--device", device
            options = *system.shared_options, *system.options, *budget
            run_seldkit("train", data, *options, "--out", output_directory / "run")
            (output_directory / "hardware.txt").write_text(describe_hardware(gpu=device.startswith("cuda")))

        trial = ensure_directory(self.data.work / "runs" / f"{system.name}_{length:g}{unit}_{device}_seed{seed}", train)
        self.used.add(trial)
        return trial

    def _score_trial(
        self, trial: Path, name: str, system: System, test: TestSplit, edition: int, flags: Sequence[str]
    ) -> Scores:
        # Only the layouts of 2024 and 2025 have the distance.
        layout = ("--edition", edition) if edition >= 2024 else ()
        options = *system.shared_options, *layout, *flags, "--device", self.budget.device
        predict = partial(run_seldkit, "predict", trial / "run", test.audio, *options, "--out")
        predictions = ensure_directory(trial / f"pred_{name}", predict)
        score_options = "--edition", edition, "--classes", test.class_count
        return get_cached_scores(trial / f"scores_{name}", predictions, test.labels, *score_options)
