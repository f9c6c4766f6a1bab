"""The accuracy of `locate`: its detections, their classes, and the directions that it adds to event annotations."""

from functools import partial
from pathlib import Path

from benchmarks.accuracy.data import TestSplit
from benchmarks.accuracy.directories import ensure_directory
from benchmarks.accuracy.runs import Scores, Trials, get_cached_scores, run_seldkit
from benchmarks.accuracy.sets.annotations import write_annotations
from benchmarks.accuracy.sets.sources import AUDIOSET_MAP


def score_detections(trials: Trials, test: TestSplit, format_name: str = "foa") -> Scores:
    """The scores of the detections, with all classes merged."""
    detections = _run_locate(trials, test, format_name, "found")
    one_class = detections.with_name("one_class.csv")
    one_class.write_text("from,to\n" + "".join(f"{label},0\n" for label in range(test.class_count)))
    return _score_output(detections, test, "--classes", 1, "--ref-map", one_class)


def score_completed(trials: Trials, test: TestSplit, format_name: str) -> Scores:
    """The scores of the annotations with estimated directions."""
    annotations = ensure_directory(
        _get_directory(trials, test) / "annotations", partial(write_annotations, test.labels)
    )
    completed = _run_locate(trials, test, format_name, "completed", "--labels", annotations)
    return _score_output(completed, test, "--classes", test.class_count)


def score_classified(trials: Trials, test: TestSplit) -> Scores:
    """The scores of the encoder's AudioSet classes, mapped to those of ESC-10."""
    options = "--classify", "--map", AUDIOSET_MAP, "--encoder", trials.encoder
    classified = _run_locate(trials, test, "foa", f"classified_{Path(trials.encoder).name}", *options)
    return _score_output(classified, test, "--classes", test.class_count)


def _get_directory(trials: Trials, test: TestSplit) -> Path:
    return trials.data.work / "runs" / f"locate_{trials.budget.device}" / test.name


def _run_locate(trials: Trials, test: TestSplit, format_name: str, output_name: str, *options: object) -> Path:
    arguments = test.audio, "--format", format_name, "--device", trials.budget.device, *options, "--out"
    return ensure_directory(_get_directory(trials, test) / output_name, partial(run_seldkit, "locate", *arguments))


def _score_output(predictions: Path, test: TestSplit, *options: object) -> Scores:
    directory = predictions.with_name(f"{predictions.name}_scores")
    return get_cached_scores(directory, predictions, test.labels, "--edition", 2022, *options)
