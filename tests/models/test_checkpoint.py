from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import DATA, FORMAT_1, encode_plane_wave, make_noise
from model_helpers import make_model_spec
from torch import nn

import seldkit
from seldkit.model_files import FORMAT_VERSION
from seldkit.models.checkpoint import PRETRAINED_PATH, Checkpoint, load_checkpoint
from seldkit.models.options import CustomOptions
from seldkit.models.registry import build_model

RELEASED_CHECKPOINTS = [FORMAT_1, *sorted((DATA / "releases").rglob("*.pt"))]


class RunsCodeOnLoad:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


class NetworkWithEquinetNames(nn.Module):
    def __init__(self, maps):
        super().__init__()
        self.feed, self.ranging = nn.Linear(maps, 4), nn.Linear(4, 4)
        self.blocks = nn.ModuleList([nn.ModuleDict({"merge": nn.Linear(4, 4)})])

    def forward(self, features):
        return self.ranging(self.feed(features.mean(3).mT))


def test_invalid_checkpoints_are_rejected_without_running_code(tmp_path):
    content = PRETRAINED_PATH.read_bytes()
    (tmp_path / "truncated.pt").write_bytes(content[:9999])
    (tmp_path / "corrupted.pt").write_bytes(content[:500_000] + bytes(64) + content[500_064:])
    (tmp_path / "empty.pt").touch()
    torch.save({"state_dict": {}}, tmp_path / "foreign.pt")
    torch.save(RunsCodeOnLoad(tmp_path / "code_ran"), tmp_path / "executable.pt")
    for path in tmp_path.glob("*.pt"):
        with pytest.raises(seldkit.SeldError, match="not a seldkit checkpoint"):
            load_checkpoint(path)
        assert seldkit.check(path)[0].faults
    assert not (tmp_path / "code_ran").exists()


def test_newer_format_is_rejected(tmp_path):
    torch.save({"format_version": FORMAT_VERSION + 1}, tmp_path / "new.pt")
    with pytest.raises(seldkit.SeldError, match="upgrade seldkit"):
        load_checkpoint(tmp_path / "new.pt")


def test_format_1_checkpoint_predicts_class_and_direction():
    predictor = seldkit.Predictor(FORMAT_1, device="cpu")
    audio = encode_plane_wave(make_noise(3, 1) * 0.02, 0, 80)
    hiss = torch.tensor(make_noise(1)).diff(prepend=torch.zeros(1)).numpy()
    audio[:, 24_000:48_000] += encode_plane_wave(hiss, 60, 20)
    labels = predictor(audio)
    assert predictor.classes[round(labels.class_id.mean())] == "hiss"
    assert (labels.frame.mean(), labels.azimuth.mean(), labels.elevation.mean()) == pytest.approx((14.5, 60, 20), abs=4)


@pytest.mark.parametrize("path", RELEASED_CHECKPOINTS, ids=lambda path: "-".join(path.parts[-3:]))
def test_migration_preserves_tensors_and_parameter_order(path):
    stored, checkpoint = torch.load(path, weights_only=True), load_checkpoint(path)
    assert stored["format_version"] < FORMAT_VERSION
    torch.testing.assert_close([*checkpoint.weights.values()], [*stored["weights"].values()], rtol=0, atol=0)
    if checkpoint.spec.name != "custom":  # optimizer states are keyed by this order
        assert list(checkpoint.weights) == list(build_model(checkpoint.spec).state_dict())


@pytest.mark.parametrize("name", ["crnn10", "sseldnet", "custom"])
def test_migration_renames_only_distance_head_of_accdoa_models(name, tmp_path):
    network = NetworkWithEquinetNames if name == "custom" else None
    options = network and CustomOptions(network=network.__name__)
    spec = replace(make_model_spec(name, options=options), distance=True)
    expected, path = build_model(spec, network).state_dict(), tmp_path / "model.pt"
    Checkpoint(spec, {key.replace("distance_head", "ranging"): value for key, value in expected.items()}).save(path)
    torch.save(torch.load(path, weights_only=True) | {"format_version": 2}, path)
    torch.testing.assert_close(load_checkpoint(path).build(network).state_dict(), expected, rtol=0, atol=0)


def test_migrated_checkpoint_is_saved_in_current_format(tmp_path):
    checkpoint = load_checkpoint(FORMAT_1)
    checkpoint.save(tmp_path / "model.pt")
    assert torch.load(tmp_path / "model.pt", weights_only=True)["format_version"] == FORMAT_VERSION
    torch.testing.assert_close(load_checkpoint(tmp_path / "model.pt").weights, checkpoint.weights, rtol=0, atol=0)
