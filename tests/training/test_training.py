"""Training runs from start to end."""

import shutil
import tomllib

import numpy as np
import pandas
import pytest
import torch
from helpers import QUICK_TRAINING, compute_angle, encode_plane_wave, make_noise, save_audio, write_static_labels
from model_helpers import BUILT_IN

import seldkit
from seldkit.constants import SAMPLE_RATE
from seldkit.labels.detections import Detections
from seldkit.model_files import FORMAT_VERSION
from seldkit.models.checkpoint import load_checkpoint
from seldkit.spatial.coordinates import to_xyz
from seldkit.spatial.formats import FOA
from seldkit.training.recipe import Recipe, read_shipped_recipes
from seldkit.training.step import Curriculum


def read_history(run):
    return pandas.read_csv(run / "history.csv")


def make_hum(seconds, seed=0):
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return 0.1 * np.sin(2 * np.pi * 400 * time) + 0.1 * make_noise(seconds, seed)


@pytest.mark.slow
@pytest.mark.parametrize("model", BUILT_IN)
def test_model_overfits_small_data_set(model, tmp_path):
    for index, (azimuth, elevation) in enumerate([(30, 10), (-100, -30), (170, 40), (80, -10)]):
        for split in ("train", "val"):
            sound = (make_noise, make_hum)[index % 2](0.3, index)
            path = save_audio(tmp_path / "data" / split / f"{index}.wav", encode_plane_wave(sound, azimuth, elevation))
            write_static_labels(path.with_suffix(".csv"), 3, azimuth, elevation, index % 2)
    steps = {"equinet": 60, "crnn10": 30}.get(model, 130)
    options = {"window": 0.3, "batch_size": 4, "optimizer": "adam", "validations": 1, "format": "foa", "seed": 0}
    run = seldkit.train(tmp_path / "data", tmp_path / "run", model=model, augment=False, steps=steps, **options)
    assert read_history(run)["F"].iloc[-1] > 0.9


@pytest.mark.slow
def test_run_files_exist_and_scores_match_score_command(small_run, small_set, tmp_path):
    assert {path.name for path in small_run.glob("[!.]*")} == {
        "best.pt",
        "last.pt",
        "recipe.toml",
        "history.csv",
        "provenance.json",
    }
    seldkit.predict(small_run, small_set / "foa_dev/dev-val", tmp_path, device="cpu")
    scores = seldkit.score(tmp_path, small_set / "metadata_dev/dev-val").overall
    assert scores["F"] > 0.5
    assert load_checkpoint(small_run).scores == pytest.approx(scores)
    assert torch.load(small_run / "best.pt", weights_only=True)["format_version"] == FORMAT_VERSION


@pytest.mark.slow
def test_stored_recipe_reproduces_identical_bytes(small_set, tmp_path):
    first = seldkit.train(small_set, tmp_path / "a", steps=4, **QUICK_TRAINING)
    second = seldkit.train(small_set, tmp_path / "b", recipe=first / "recipe.toml", device="cpu")
    third = seldkit.train(small_set, tmp_path / "c", recipe=first / "recipe.toml", device="cpu")
    for name in ("best.pt", "last.pt"):
        assert (second / name).read_bytes() == (third / name).read_bytes()
        # The first run's provenance has another command, so only its weights are compared.
        torch.testing.assert_close(*(load_checkpoint(run / name).weights for run in (first, second)), rtol=0, atol=0)
    for name in ("history.csv", "recipe.toml"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


def test_training_skips_test_split_and_logs_holdout(cli, small_set, tmp_path):
    data = shutil.copytree(small_set, tmp_path / "data", ignore=shutil.ignore_patterns("dev-val"))
    for path in data.glob("*/dev-test/*"):
        path.write_text("not to be read")
    outcome = cli("train", data, "--steps", 1, "--out", tmp_path / "run")
    assert (outcome.status, outcome.out) == (0, f"{tmp_path / 'run'}\n")
    assert "held out: room" in outcome.err
    assert "left unread" in outcome.err


def test_all_invalid_files_are_reported_before_training(cli, small_set, tmp_path):
    data = shutil.copytree(small_set, tmp_path / "data")
    truncated, unlabeled = sorted(data.glob("foa_dev/dev-train/*"))[:2]
    truncated.write_bytes(truncated.read_bytes()[:5000])
    next(data.rglob(f"{unlabeled.stem}.csv")).unlink()
    outcome = cli("train", data, tmp_path / "typo", "--out", tmp_path / "run")
    assert outcome.status == 1
    assert not (tmp_path / "run").exists()
    assert "typo: no such file" in outcome.err
    assert f"{truncated}: truncated" in outcome.err
    assert f"{unlabeled}: has no labels" in outcome.err


def test_single_track_model_logs_ignored_label_count(cli, tmp_path):
    path = save_audio(tmp_path / "a.wav", encode_plane_wave(make_noise(), 0, 0))
    path.with_suffix(".csv").write_text("0,0,0,10,0\n0,0,1,100,0\n1,0,0,10,0\n1,1,0,10,0\n")
    outcome = cli("train", tmp_path, "--steps", 1, "--set", "tracks=1", "--set", "window=1", "--out", tmp_path / "run")
    assert "1 of 4 training labels (25.0%) are ignored" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in read_shipped_recipes() if name != "default"])
def test_published_recipe_applies_schedule_and_curriculum(name, tmp_path):
    for seed in range(2):  # one class, so that it is in both of the short scenes
        save_audio(tmp_path / f"clips/noise/{seed}.wav", make_noise(1, seed)[None])
    options = {"scenes": 2, "seconds": 0.4, "split": (1, 1, 0), "format": "mic+foa", "seed": 4}
    seldkit.synth(tmp_path / "data", events=tmp_path / "clips", **options)
    run = seldkit.train(tmp_path / "data", tmp_path / "run", recipe=name, steps=8, batch_size=2, window=0.3, seed=0)
    rows = read_history(run)
    if name.endswith("2022"):
        assert rows["curriculum"].is_monotonic_increasing
        assert set(rows["curriculum"].iloc[[0, -1]]) == {0, 5}
        assert rows["learning_rate"].iloc[0] < rows["learning_rate"].max() == 1e-3
    else:
        assert load_checkpoint(run).spec.format.name == "mic+foa"
        assert rows["learning_rate"].min() < 1e-3


def test_no_augment_disables_all_augmentation(cli, small_set, tmp_path):
    recipe = tmp_path / "all.toml"
    recipe.write_text(
        "steps = 1\nwindow = 0.5\nbatch_size = 2\n"
        "effects = ['gain']\ncurriculum = ['noise']\nparameters.noise.snr = [10, 20]\nmix = 0.5\njitter = 1\n"
    )
    for name, options in (("on", []), ("off", ["--no-augment"])):
        assert cli("train", small_set, "--recipe", recipe, *options, "--out", tmp_path / name).status == 0
    on, off = (tomllib.loads((tmp_path / name / "recipe.toml").read_text()) for name in ("on", "off"))
    for key in ("effects", "curriculum", "parameters", "mix", "jitter"):
        assert on[key]
        assert not off[key]


def test_curriculum_rotates_targets_with_audio():
    audio = torch.from_numpy(encode_plane_wave(make_noise(0.1), 30, 10)).expand(16, -1, -1)
    targets = Detections.from_accdoa(torch.from_numpy(to_xyz(30, 10)).float().expand(16, 1, 1, 3, 3).contiguous())
    audio, targets = Curriculum(Recipe(effects=["rotate"]), FOA)(audio, targets, 0, np.random.default_rng(0))
    intensity = (audio[:, :1] * audio[:, [3, 1, 2]]).mean(-1).double().numpy()
    assert compute_angle(intensity, targets.direction[:, 0, 0, 0].double().numpy()).max() < 0.1
    assert len(intensity) > len({tuple(row) for row in intensity.round(5)}) > 4


@pytest.mark.slow
def test_fine_tuning_keeps_weights_of_common_classes(small_run, small_set, tmp_path):
    old = load_checkpoint(small_run)
    names = ["new", *old.spec.classes[::-1]]
    data = shutil.copytree(small_set, tmp_path / "data")
    (data / "classes.txt").write_text("\n".join(names))
    run = seldkit.train(data, tmp_path / "run", init=small_run, steps=1, learning_rate=1e-9, **QUICK_TRAINING)
    new = load_checkpoint(run)
    assert new.spec.classes == tuple(names)
    torch.testing.assert_close(new.weights["head.weight"][-4:], old.weights["head.weight"][:4])
    torch.testing.assert_close(new.weights["embed.weight"], old.weights["embed.weight"])
