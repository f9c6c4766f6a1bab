"""`train CLIPS`, and models with an encoder from training to export."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from encoder_helpers import save_trained_encoder
from helpers import compute_angle, encode_plane_wave, make_noise, save_audio
from training_helpers import interrupt_at_step

import seldkit
from seldkit.constants import SAMPLE_RATE
from seldkit.models.checkpoint import load_checkpoint
from seldkit.spatial.coordinates import to_xyz
from seldkit.synthesis.procedural import generate_band_noise
from seldkit.training.corpus import is_clip_directory

pytestmark = pytest.mark.slow
SHORT_RUN = {"steps": 3, "window": 2, "batch_size": 2, "seed": 0, "device": "cpu"}


def make_sound(name, seed, seconds=2):
    rng, time = np.random.default_rng(seed), np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    if name == "beep":
        pitch = rng.uniform(1100, 1300)
        samples = sum(np.sin(2 * np.pi * pitch * harmonic * time) for harmonic in (1, 2, 3)) * (time % 0.25 < 0.15)
    else:
        samples = generate_band_noise(rng, len(time), {"hiss": 7000, "rumble": 350}[name], 1)
    return 0.1 * samples / samples.std()


def make_recording(*events, format="foa"):
    """Four seconds with each (name, azimuth) from 1 to 3 s."""
    audio = sum(
        encode_plane_wave(np.pad(make_sound(name, 9), SAMPLE_RATE), angle, 10, format) for name, angle in events
    )
    return (audio + 0.02 * np.stack([make_noise(4, seed) for seed in range(len(audio))])).astype(np.float32)


def list_sources(labels, frame=20):
    rows = labels.select(labels.frame == frame)
    return {labels.names[class_id]: direction for class_id, direction in zip(rows.class_id, rows.xyz, strict=True)}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_trained_encoder(tmp_path_factory.mktemp("encoder") / "synthetic.pt")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """One clip for each class."""
    root = tmp_path_factory.mktemp("clips")
    for name in ("beep", "hiss"):
        save_audio(root / name / "a.wav", make_sound(name, 0)[None])
    return root


@pytest.fixture(scope="module")
def run(clips, encoder, tmp_path_factory):
    """Its encoder's file is deleted after training, and the site has a rumble."""
    root = tmp_path_factory.mktemp("clip_run")
    copy, site = shutil.copy(encoder, root), save_audio(root / "site/night.wav", make_sound("rumble", 1, 5)[None])
    seldkit.train(clips, root / "run", encoder=copy, background=site.parent, steps=40, window=3, seed=0, device="cpu")
    (root / encoder.name).unlink()
    return root / "run"


def test_one_clip_per_class_gives_detector(run):
    sources = list_sources(seldkit.Predictor(run, format="foa")(make_recording(("beep", 40), ("hiss", -100))))
    assert sources.keys() == {"beep", "hiss"}
    assert compute_angle(np.array([sources["beep"], sources["hiss"]]), to_xyz(np.array([40, -100]), 10)).max() < 10


def test_background_sound_is_rejected(run):
    assert not len(seldkit.Predictor(run, format="foa")(make_recording(("rumble", 40))))


def test_live_and_ensemble_agree_with_offline(run):
    audio, predictor = make_recording(("hiss", 70)), seldkit.Predictor(run, format="foa")
    expected = list_sources(predictor(audio))
    for labels in predictor.live().push(audio), seldkit.Predictor(run, format="foa", ensemble=run, tta=True)(audio):
        assert list_sources(labels).keys() == expected.keys() == {"hiss"}
        assert compute_angle(list_sources(labels)["hiss"], expected["hiss"]) < 5


@pytest.mark.parametrize("format", ["foa", "stereo"])
def test_export_matches_pytorch(format, run, clips, encoder, tmp_path, fp32):
    if format == "stereo":
        run = seldkit.train(clips, tmp_path / "run", encoder=encoder, format=format, **SHORT_RUN | {"steps": 30})
    audio = np.tile(make_recording(("beep", 40), ("hiss", -60), format=format), 3)  # longer than a window
    exported = seldkit.export(run, tmp_path / "model.onnx")
    expected, actual = (seldkit.Predictor(path, format=format, threshold=0.3)(audio) for path in (run, exported))
    assert len(expected) > 20
    assert (expected.distance is not None) == (format == "stereo")
    np.testing.assert_array_equal(actual.class_id, expected.class_id)
    np.testing.assert_allclose(actual.confidence, expected.confidence, atol=0.01)
    assert compute_angle(actual.xyz, expected.xyz).max() < 0.5


def test_run_records_its_inputs_without_local_paths(run, tmp_path_factory):
    checkpoint = load_checkpoint(run)
    assert list(checkpoint.provenance["recordings"]["training"].values()) == [["beep/a", "hiss/a"]]
    assert list(checkpoint.provenance["recordings"]["background"].values()) == [["night"]]
    assert str(tmp_path_factory.getbasetemp()) not in json.dumps([checkpoint.provenance, checkpoint.recipe])


def test_resumed_run_equals_uninterrupted_run(clips, encoder, tmp_path, monkeypatch):
    copy = shutil.copy(encoder, tmp_path)
    expected = load_checkpoint(seldkit.train(clips, tmp_path / "a", encoder=copy, **SHORT_RUN)).weights
    with monkeypatch.context() as patch:
        interrupt_at_step(patch, 1, signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            seldkit.train(clips, tmp_path / "b", encoder=copy, **SHORT_RUN)
    (tmp_path / encoder.name).unlink()
    actual = load_checkpoint(seldkit.train(clips, tmp_path / "b", resume=True, device="cpu")).weights
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_resume_rejects_changed_clips(clips, encoder, tmp_path):
    copy = shutil.copytree(clips, tmp_path / "clips")
    seldkit.train(copy, tmp_path / "run", encoder=encoder, **SHORT_RUN)
    save_audio(copy / "beep/b.wav", make_sound("beep", 5)[None])
    with pytest.raises(seldkit.SeldError, match="training file beep/b is new"):
        seldkit.train(copy, tmp_path / "run", resume=True)


def test_init_keeps_classes_by_name_and_adds_one(run, clips, tmp_path):
    copy = shutil.copytree(clips, tmp_path / "clips")
    save_audio(copy / "a_rumble/a.wav", make_sound("rumble", 0)[None])
    old = load_checkpoint(run).weights
    new = load_checkpoint(seldkit.train(copy, tmp_path / "run", init=run, **SHORT_RUN))
    assert new.spec.classes == ("a_rumble", "beep", "hiss")
    assert (new.weights["head.known.total_weight"][1:] >= old["head.known.total_weight"]).all()
    torch.testing.assert_close(new.weights["encoder.features.0.0.weight"], old["encoder.features.0.0.weight"])


def test_encoder_learns_from_labeled_recordings(small_set, encoder, tmp_path):
    run = seldkit.train(small_set, tmp_path, encoder=encoder, steps=25, format="foa", seed=0, device="cpu")
    assert load_checkpoint(run).scores["F"] > 0.4  # chance is under 0.17


def test_distance_layers_learn_and_other_layers_stay_frozen(clips, encoder, tmp_path):
    first, second = (
        load_checkpoint(
            seldkit.train(clips, tmp_path / str(seed), encoder=encoder, distance=True, **SHORT_RUN | {"seed": seed})
        )
        for seed in range(2)
    )
    changed = {key.rpartition(".")[0] for key in first.weights if not first.weights[key].equal(second.weights[key])}
    assert first.spec.distance
    assert "extractor.locator.distance_head" in changed
    assert all(name.startswith("head") or "distance_head" in name or "direct_ratio_cue" in name for name in changed)


def test_clips_train_equinet_without_encoder(cli, clips, tmp_path):
    result = cli("train", clips, "--encoder", "none", "--steps", 2, "--format", "respeaker4", "--out", tmp_path)
    spec = load_checkpoint(tmp_path).spec
    assert (result.status, spec.name, str(spec.format), spec.classes) == (0, "equinet", "respeaker4", ("beep", "hiss"))


@pytest.mark.parametrize(
    ("names", "expected"),
    [("dog train", True), ("dog", True), ("train", False), ("train test", False), ("dog cat test", False)],
)
def test_split_names_are_no_classes_except_train(names, expected, tmp_path):
    for name in names.split():
        save_audio(tmp_path / name / "a.wav", make_noise()[None])
    assert is_clip_directory(tmp_path) == expected


def test_background_recording_of_another_microphone_is_rejected(clips, encoder, tmp_path):
    site = save_audio(tmp_path / "site.wav", make_recording(("rumble", 0), format="respeaker6"))
    with pytest.raises(seldkit.SeldError, match=r"site\.wav: foa needs 4 channels"):
        seldkit.train(clips, tmp_path / "run", encoder=encoder, background=site, format="foa", **SHORT_RUN)


def test_background_recording_is_mixed_into_scenes(clips, encoder, tmp_path):
    site = save_audio(tmp_path / "site.wav", np.tile(make_recording(("rumble", 0)), 2))
    options = SHORT_RUN | {"encoder": encoder, "format": "foa", "steps": 8}
    with_site, without_site = (
        load_checkpoint(seldkit.train(clips, tmp_path / name, background=background, **options)).weights
        for name, background in {"a": site, "b": None}.items()
    )
    assert with_site["head.other.total_weight"].sum() > without_site["head.other.total_weight"].sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "missing.pt"}, "missing.pt"),
        ({"encoder": "mn04", "model": "crnn10"}, "takes no encoder"),
        ({"encoder": "none", "model": "sourcenet"}, "needs an encoder"),
        ({"encoder": "mn04", "init": "run"}, "has its own encoder"),
        ({"encoder": "none", "val_folds": [1]}, "clips have no folds"),
    ],
)
def test_conflicting_options_are_rejected(options, message, clips, tmp_path):
    with pytest.raises(seldkit.SeldError, match=message):
        seldkit.train(clips, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_background_needs_clips(small_set, clips, tmp_path):
    with pytest.raises(seldkit.SeldError, match="needs directories of clips"):
        seldkit.train(small_set, tmp_path, background=clips)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_training_agrees_with_cpu_prediction(clips, encoder, tmp_path):
    run = seldkit.train(clips, tmp_path, encoder=encoder, steps=40, window=3, seed=0, device="cuda")
    audio = make_recording(("beep", 40), ("hiss", -100))
    on_cpu, on_cuda = (
        list_sources(seldkit.Predictor(run, format="foa", device=name)(audio)) for name in ("cpu", "cuda")
    )
    assert on_cpu.keys() == on_cuda.keys() == {"beep", "hiss"}
    assert max(compute_angle(on_cpu[name], on_cuda[name]) for name in on_cpu) < 1


def test_distributed_run_sums_statistics_of_all_ranks(clips, encoder, tmp_path):
    options = "--encoder", encoder, "--steps", 3, "--batch-size", 4, "--seed", 0, "--set", "window=2", "--device", "cpu"
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, "-m", "seldkit"
    subprocess.run(list(map(str, [*launcher, "train", clips, *options, "--out", tmp_path / "two"])), check=True)
    one = seldkit.train(clips, tmp_path / "one", encoder=encoder, **SHORT_RUN | {"batch_size": 4})
    expected, actual = (load_checkpoint(run).weights for run in (one, tmp_path / "two"))
    torch.testing.assert_close(actual["head.known.mean"], expected["head.known.mean"], atol=1e-4, rtol=1e-3)
