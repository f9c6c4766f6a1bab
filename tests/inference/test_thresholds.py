"""A threshold for each class: the argument, decoding, ensembles and stored models."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import FORMAT_1, read_rows, save_audio
from inference_helpers import make_hiss_scene, save_hiss_detector

import seldkit
from seldkit import model_files
from seldkit.inference.backend import ModelInfo
from seldkit.inference.decoding import Decoder
from seldkit.inference.ensemble import Ensemble
from seldkit.inference.onnx_backend import to_metadata
from seldkit.inference.thresholds import apply_threshold
from seldkit.labels.detections import DecodingConfig, Detections
from seldkit.models.checkpoint import load_checkpoint
from seldkit.spatial.formats import find_format

CLASSES = "dog", "Baby cry, infant cry", "rain"
STORED = DecodingConfig(0.4, 5, (0.4, 0.3, 0.6))


def make_info(decoding):
    return ModelInfo(CLASSES, find_format("foa"), 1, False, 24_000, 10, np.eye(3)[None], decoding)


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (0.2, DecodingConfig(0.2, 5)),
        ("0", DecodingConfig(0, 5)),
        ("DOG=0.7", DecodingConfig(0.4, 5, (0.7, 0.3, 0.6))),
        ("0.5,dog=0.7", DecodingConfig(0.5, 5, (0.7, 0.5, 0.5))),
        ("0.5,2=1", DecodingConfig(0.5, 5, (0.5, 0.5, 1))),
        ("0=.1, baby cry, infant cry = 0.9,rain=2e-1", DecodingConfig(0.4, 5, (0.1, 0.9, 0.2))),
        ({"Rain": 0.1, 0: 0.2}, DecodingConfig(0.4, 5, (0.2, 0.3, 0.1))),
        ({}, STORED),
    ],
)
def test_argument_replaces_specified_thresholds(threshold, expected):
    assert apply_threshold(STORED, threshold, CLASSES) == expected


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ("dgo=0.5", "no class 'dgo'; did you mean dog"),
        ("3=0.5", "numbers are 0 to 2"),
        ("dog=0.5,0=0.6", "two values"),
        ("dog=70", "from 0 to 1, got 70"),
        ({"dog": float("nan")}, "from 0 to 1, got nan"),
        *((text, "must be P, CLASS=P") for text in ("", "dog", "dog=", "=0.5", "0,5", "dog=0,1", "dog=0.7,0.5")),
    ],
)
def test_invalid_argument_is_rejected(threshold, message):
    with pytest.raises(seldkit.SeldError, match=message):
        apply_threshold(STORED, threshold, CLASSES)


@pytest.mark.parametrize(("hysteresis", "expected"), [(0, [0, 1]), (1.3, [0])])
def test_decoder_uses_threshold_of_each_class(hysteresis, expected):
    detections = Detections.from_accdoa(np.tile(np.float32([0.6, 0, 0]), (1, 3, 1, 1)))
    decoder = Decoder(make_info(DecodingConfig(0.9, 1, (0.3, 0.5, 0.7))), hysteresis)  # onsets need 0.5, 0.7 and 0.84
    assert decoder(detections).class_id.tolist() == expected


def test_ensemble_averages_thresholds_by_class():
    def get_decoding(*decodings):
        return Ensemble([SimpleNamespace(info=make_info(decoding)) for decoding in decodings], decodings).info.decoding

    assert get_decoding(STORED, DecodingConfig(0.2)).class_thresholds == pytest.approx((0.3, 0.25, 0.4))
    assert not get_decoding(*map(DecodingConfig, (0.1, 0.2, 0.3))).class_thresholds


def test_export_without_class_thresholds_keeps_format_1():
    metadata = to_metadata(make_info(DecodingConfig(0.4, 5)))
    assert (metadata["seldkit_format"], json.loads(metadata["decoding"])) == ("1", {"threshold": 0.4, "smoothing": 5})


def test_predictor_accepts_mapping_with_numpy_numbers():
    predictor = seldkit.Predictor(FORMAT_1, threshold={np.int64(1): np.float32(0.75)})
    assert predictor.decoding.class_thresholds[:2] == (load_checkpoint(FORMAT_1).decoding.threshold, 0.75)


@pytest.mark.slow
def test_stored_thresholds_apply_until_overridden(cli, tmp_path, monkeypatch):
    stored = load_checkpoint(path := save_hiss_detector(tmp_path / "a.pt"))
    decoding = apply_threshold(stored.decoding, "hiss=1", stored.spec.classes)
    replace(stored, decoding=decoding).save(path)
    exported = seldkit.export(path, tmp_path / "a.onnx")
    assert seldkit.Predictor(path).decoding == seldkit.Predictor(exported).decoding == decoding
    wav = save_audio(tmp_path / "audio/a.wav", make_hiss_scene(3, (1, 2, 60)))
    for model, *options in [[path], [exported], [exported, "--live"], [path, "--with", exported]]:
        arguments = "predict", model, wav, *options, "--out", "-"
        default = cli(*arguments)
        assert (default.status, default.out) == (0, "")
        assert len(read_rows(cli(*arguments, "--threshold", "HISS=0.4").out.splitlines())) > 5
    monkeypatch.setattr(model_files, "EXPORT_VERSION", 1)
    with pytest.raises(seldkit.SeldError, match="export format 2 is newer"):
        seldkit.Predictor(exported)
