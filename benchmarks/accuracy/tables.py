"""The tables of docs/accuracy.md. Each generates its test sets first, so that a missing source fails early."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.accuracy.locating import score_classified, score_completed, score_detections
from benchmarks.accuracy.runs import Budget, Scores, System, Trials, average_scores, read_step_count
from benchmarks.accuracy.sets.microphones import ARRAYS
from benchmarks.accuracy.sets.recorders import DEGRADATIONS
from benchmarks.tools import format_table

CONFORMER = f"{Path(__file__).parents[2] / 'docs/resnet_conformer.py'}:ResNetConformer"
SYNTH = System("synth", "synth", "foa")
FOA = System("rooms10_foa", "rooms10", "foa")
MIC = System("rooms10_mic", "rooms10", "mic")

METRICS = "ER", "F", "LE", "LR", "SELD"
NUMBER_FORMATS = {"ER": ".2f", "F": ".3f", "LE": ".1f", "LR": ".2f", "RDE": ".3f", "SELD": ".3f", "False alarms": ".1%"}


def format_scores(seed_scores: Sequence[Scores], metrics: Sequence[str]) -> list[str]:
    """The means over the seeds. F is followed by its range."""
    means = average_scores(seed_scores)
    texts = {name: format(means[name], NUMBER_FORMATS[name]) for name in metrics}
    if len(seed_scores) > 1:
        f_scores = [scores["F"] for scores in seed_scores]
        texts["F"] += f" ({min(f_scores):.2f} to {max(f_scores):.2f})"
    return list(texts.values())


def measure_rooms(trials: Trials) -> str:
    tests = {
        "Measured10": trials.data.get_test_split("measured10"),
        "Measured10 with other sounds": trials.data.get_test_split("measured10_others"),
        "Rooms10": trials.data.get_test_split("rooms10"),
    }
    metrics = *METRICS, "False alarms"
    rows = [
        [trained, tested, *format_scores(trials.get_scores(system, test), metrics)]
        for trained, system in {"`synth`": SYNTH, "Rooms10": FOA}.items()
        for tested, test in tests.items()
    ]
    rows.append(
        ["Rooms10, MIC"] * 2
        + format_scores(trials.get_scores(MIC, trials.data.get_test_split("rooms10", "mic")), metrics)
    )
    return format_table(["Trained on", "Tested on", *metrics], rows)


def measure_recorders(trials: Trials) -> str:
    rows = []
    for format_name, system in {"foa": FOA, "mic": MIC}.items():
        clean = trials.data.get_test_split("rooms10", format_name)
        tests = [clean, *(trials.data.get_degraded_split(clean, name) for name in DEGRADATIONS)]
        rows.append(
            [format_name.upper(), *(f"{average_scores(trials.get_scores(system, test))['F']:.3f}" for test in tests)]
        )
    return format_table(["", "Clean", *(degradation.title for degradation in DEGRADATIONS.values())], rows)


def measure_prediction(trials: Trials) -> str:
    test = trials.data.get_test_split("rooms10")
    modes = {"Entire files": (), "`--live`": ("--live",), "`--tta`": ("--tta",)}
    rows = [[mode, *format_scores(trials.get_scores(FOA, test, flags=flags), METRICS)] for mode, flags in modes.items()]
    rows.append(["All seeds, by `--with`", *format_scores([trials.get_ensemble_scores(FOA, test)], METRICS)])
    return format_table(["Prediction", *METRICS], rows)


def measure_arrays(trials: Trials) -> str:
    tests = {name: trials.data.get_test_split(name, "mic") for name in ARRAYS}
    systems = {name: System(name, name, str(path)) for name, path in ARRAYS.items()}
    rows = [
        [f"`{name}`", *format_scores(trials.get_scores(systems[name], test), METRICS)] for name, test in tests.items()
    ]
    return format_table(["Array", *METRICS], rows)


def format_distance_table(
    edition: int, official: list[Scores], with_distance: list[Scores], without_distance: list[Scores]
) -> str:
    """A model with the metrics of `edition`; then it and one without distance with those of 2022."""
    metrics = "F", "LE", "RDE"
    rows = [
        ["With", str(edition), *format_scores(official, metrics)],
        ["With", "2022", *format_scores(with_distance, metrics[:2]), ""],
        ["Without", "2022", *format_scores(without_distance, metrics[:2]), ""],
    ]
    return format_table(["Distance", "Edition", *metrics], rows)


def measure_distance(trials: Trials) -> str:
    test, system = trials.data.get_test_split("rooms10_distance"), System("rooms10_distance", "rooms10_distance", "foa")
    return format_distance_table(
        2024, trials.get_scores(system, test, 2024), trials.get_scores(system, test), trials.get_scores(FOA, test)
    )


def measure_stereo(trials: Trials) -> str:
    test, system = (
        trials.data.get_test_split("rooms10_stereo", "stereo"),
        System("rooms10_stereo", "rooms10_stereo", "stereo"),
    )
    without_distance = system._replace(name="rooms10_stereo_no_distance", options=("--set", "distance=false"))
    horizontal = trials.data.get_horizontal_split(test)
    return format_distance_table(
        2025,
        trials.get_scores(system, test, 2025),
        trials.get_scores(system, horizontal),
        trials.get_scores(without_distance, horizontal),
    )


def measure_short(trials: Trials) -> str:
    return format_table(
        METRICS, [format_scores(trials.get_scores(FOA, trials.data.get_test_split("rooms10")), METRICS)]
    )


def measure_long(trials: Trials) -> str:
    tests = {"Measured10": trials.data.get_test_split("measured10"), "Rooms10": trials.data.get_test_split("rooms10")}
    conformer = FOA._replace(name="rooms10_foa_conformer", network=CONFORMER)
    rows = [
        [
            model,
            f"{read_step_count(trials.get_directories(system)[0]):,}",
            tested,
            *format_scores(trials.get_scores(system, test), METRICS),
        ]
        for model, system in {"`equinet`": FOA, "ResNet-Conformer": conformer}.items()
        for tested, test in tests.items()
    ]
    return format_table(["Model", "Steps", "Tested on", *METRICS], rows)


def measure_locate(trials: Trials) -> str:
    sets = {"Rooms10": ("rooms10", "foa"), "Rooms10, MIC": ("rooms10", "mic"), "Measured10": ("measured10", "foa")}
    rows = []
    for tested, (name, format_name) in sets.items():
        test = trials.data.get_test_split(name, format_name)
        detection_scores = score_detections(trials, test, format_name)
        completed = score_completed(trials, test, format_name)
        rows.append([tested, *format_scores([detection_scores], METRICS[:4]), *format_scores([completed], ("F", "LE"))])
    return format_table(["Tested on", *METRICS[:4], "F of annotations", "LE of annotations"], rows)


def measure_completed(trials: Trials) -> str:
    test = trials.data.get_test_split("rooms10")
    systems = {"True": FOA, "From `locate --labels`": System("rooms10_completed", "rooms10_completed", "foa")}
    rows = [
        [directions, *format_scores(trials.get_scores(system, test), METRICS)] for directions, system in systems.items()
    ]
    return format_table(["Directions", *METRICS], rows)


def measure_classes(trials: Trials) -> str:
    sets = {
        "Rooms10": "rooms10",
        "Measured10": "measured10",
        "Measured10 with other sounds": "measured10_others",
        "Outdoor10": "outdoor10",
        "Rooms50": "rooms50",
    }
    *esc10_tests, rooms50 = map(trials.data.get_test_split, sets.values())
    encoder_name, (_, length, unit, _) = Path(trials.encoder).name, trials.budget
    short_length = math.ceil(length / 5) if unit == "steps" else length / 5
    short_trials = replace(trials, budget=trials.budget._replace(length=short_length), used=set())
    clips, five_clips, esc50_clips = (
        System(f"{name}_{encoder_name}", name, "foa", ("--encoder", trials.encoder))
        for name in ("esc10_clips", "esc10_five_clips", "esc50_clips")
    )
    scores = {
        "`train CLIPS`, ESC folds 1 to 4": [
            *(trials.get_scores(clips, test) for test in esc10_tests),
            trials.get_scores(esc50_clips, rooms50),
        ],
        f"`train CLIPS --{unit} {short_length:g}`, five clips a class": [
            short_trials.get_scores(five_clips, test) for test in esc10_tests
        ],
        "`locate --classify --map`": [[score_classified(trials, test)] for test in esc10_tests],
        "`synth` and `train`, no encoder": [trials.get_scores(SYNTH, test) for test in esc10_tests],
        "`locate`, all classes as one": [[score_detections(trials, test)] for test in (*esc10_tests, rooms50)],
    }
    rows = [
        [system, *(format_scores(cell, ["F"])[0] for cell in cells), *[""] * (len(sets) - len(cells))]
        for system, cells in scores.items()
    ]
    return f"{format_table(['F', *sets], rows)}\n\nThe encoder is `{encoder_name}`."


class Table(NamedTuple):
    measure: Callable[[Trials], str]
    standard: Budget  # the budget of the published figures


TABLES = {
    "rooms": Table(measure_rooms, Budget(seed_count=3, length=5)),
    "classes": Table(measure_classes, Budget(seed_count=3, length=5)),
    "recorders": Table(measure_recorders, Budget(seed_count=3, length=5)),
    "prediction": Table(measure_prediction, Budget(seed_count=3, length=5)),
    "arrays": Table(measure_arrays, Budget(seed_count=2, length=5)),
    "distance": Table(measure_distance, Budget(seed_count=2, length=5)),
    "stereo": Table(measure_stereo, Budget(seed_count=2, length=5)),
    "short": Table(measure_short, Budget(seed_count=3, length=1.5)),
    "long": Table(measure_long, Budget(seed_count=1, length=30)),
    "locate": Table(measure_locate, Budget(seed_count=1, length=0)),  # it trains nothing
    "completed": Table(measure_completed, Budget(seed_count=2, length=1500, unit="steps")),
}
