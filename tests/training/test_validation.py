"""Validation scores and excerpts."""

import shutil

import numpy as np
import pytest
import torch
from helpers import QUICK_TRAINING
from training_helpers import interrupt_at_step, load_foa_corpus, write_recordings

import seldkit
from seldkit.labels.detections import DecodingConfig
from seldkit.models.checkpoint import load_checkpoint
from seldkit.scoring.config import ScoringConfig
from seldkit.scoring.counts import Count
from seldkit.training import validation
from seldkit.training.step import TrainStep
from seldkit.training.trainer import TrainingBudget
from seldkit.training.validation import (
    DISTANCE_SCORING,
    Validator,
    allocate_frames,
    calibrate_class_thresholds,
    choose_excerpts,
)


@pytest.mark.slow
def test_score_is_unweighted_mean_over_data_sets(small_run, small_set, tmp_path):
    takes = write_recordings(tmp_path / "takes", "train/a", "val/b")
    shutil.copy(small_set / "classes.txt", takes)

    def compute_score(name, *roots):
        # The weights and batch-norm statistics are frozen, so that all three runs score one model.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(TrainStep, "__call__", lambda *arguments: torch.zeros(()))
            run = seldkit.train(roots, tmp_path / name, init=small_run, steps=1, calibrate=False, **QUICK_TRAINING)
        return load_checkpoint(run).scores["SELD"]

    large, small = compute_score("large", small_set), compute_score("small", takes)
    assert large != small
    assert compute_score("both", small_set, takes) == pytest.approx((large + small) / 2)


def test_unused_frame_quota_goes_to_larger_groups():
    assert allocate_frames(1000, [5000, 100, 9000]) == 450
    assert allocate_frames(1000, [600, 400]) is None


def test_excerpts_respect_limit_and_cover_rare_class(tmp_path):
    write_recordings(tmp_path, "train/a")
    write_recordings(tmp_path, "val/b", "val/c", seconds=30)
    (tmp_path / "val/c.csv").write_text("222,1,0,30,10\n")
    scenes = load_foa_corpus(tmp_path).val
    common, rare = sorted(choose_excerpts(scenes, 100, 10), key=lambda excerpt: -len(excerpt.labels))
    assert (common.frame_count, len(common.labels), rare.start, rare.labels.frame.tolist()) == (50, 50, 200, [22])
    assert (rare.read_samples(0, 9) == rare.scene.audio.read(200 * 2400, 200 * 2400 + 9)).all()
    assert [excerpt.frame_count for excerpt in choose_excerpts(scenes, 600, 10)] == [300, 300]


@pytest.mark.slow
def test_excerpts_stay_constant_after_resume(tmp_path, monkeypatch):
    data = write_recordings(tmp_path / "data", "train/a", "val/b", "val/c", seconds=20)
    scored, count = [], Validator._count_excerpt

    def record_excerpt(validator, excerpt, config):
        scored.append((excerpt.scene.recording.scene, excerpt.start, excerpt.frame_count))
        return count(validator, excerpt, config)

    monkeypatch.setattr(Validator, "_count_excerpt", record_excerpt)
    monkeypatch.setattr(TrainingBudget, "has_validation_time", lambda budget: True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Validator, "_measure_frame_time", lambda validator: 1.0)
        interrupt_at_step(patch, 2)
        seldkit.train(data, tmp_path / "run", steps=4, minutes=60, **QUICK_TRAINING)
    seldkit.train(data, tmp_path / "run", resume=True, device="cpu")
    assert len(scored) == 4
    assert scored[:2] == scored[2:]
    assert {frames for *_, frames in scored} == {50}


def make_counts(reference_counts, f_scores):
    """Counts that give `f_scores` (candidates, groups, classes), with equal precision and recall."""
    counts = np.zeros((*np.shape(f_scores), len(Count)))
    counts[..., Count.REFERENCES] = counts[..., Count.PREDICTIONS] = reference_counts
    counts[..., Count.TP] = counts[..., Count.PAIRS] = np.multiply(reference_counts, f_scores)
    counts[..., Count.FP] = counts[..., Count.FN] = counts[..., Count.REFERENCES] - counts[..., Count.TP]
    return counts


@pytest.mark.parametrize(("config", "segments_per_second"), [(ScoringConfig(), 1), (DISTANCE_SCORING, 10)])
def test_class_threshold_requires_enough_references_and_clear_gain(config, segments_per_second):
    candidates = [DecodingConfig(0.3), DecodingConfig(0.5), DecodingConfig(0.6), DecodingConfig(0.4, smoothing=5)]
    seconds = np.array([100, 100, 100, 900, 29, 0])
    f_scores = [[[0.56, 0.4, 0.54, 0.54, 1, 0]], [[0.5] * 6], [[0.4, 0.6, 0.5, 0.5, 1, 0]], [[1] * 6]]
    counts = make_counts(seconds * segments_per_second, f_scores)
    decoding = calibrate_class_thresholds(candidates[1], candidates, counts, [config])
    assert decoding == DecodingConfig(0.5, 1, (0.3, 0.6, 0.5, 0.3, 0.5, 0.5))


def test_large_group_does_not_dominate_class_threshold():
    candidates = [DecodingConfig(0.5), DecodingConfig(0.3)]
    counts = make_counts([[9000], [60]], [[[0.5], [0.5]], [[0.6], [0.4]]])
    assert calibrate_class_thresholds(candidates[0], candidates, counts, [ScoringConfig()] * 2) == candidates[0]


@pytest.mark.slow
def test_run_stores_calibrated_class_thresholds(tmp_path, monkeypatch):
    def lower_thresholds(common, candidates, counts, configs):
        return common.replace_thresholds(np.full(counts.shape[2], 0.125))

    monkeypatch.setattr(validation, "calibrate_class_thresholds", lower_thresholds)
    data = write_recordings(tmp_path / "data", "train/a", "val/b")
    run = seldkit.train(data, tmp_path / "run", steps=2, **QUICK_TRAINING)
    assert set(load_checkpoint(run).decoding.class_thresholds) == {0.125}
