"""`locate --classify`, with an encoder whose outputs are constant, and `locate` on steady sound."""

from dataclasses import replace

import numpy as np
import pytest
from encoder_helpers import save_encoder
from helpers import encode_plane_wave, load_audio, make_noise, read_rows, save_audio

import seldkit
from seldkit.constants import SAMPLE_RATE
from seldkit.inference import predictor
from seldkit.inference.decoding import unify_classes
from seldkit.labels.audioset import get_audioset_names
from seldkit.labels.frame_labels import Labels
from seldkit.spatial.formats import FOA
from seldkit.synthesis.room import Receiver
from seldkit.synthesis.shoebox import Shoebox


def save_constant_encoder(path, logits):
    return save_encoder(path, logits={get_audioset_names().index(name): logit for name, logit in logits.items()})


def save_take(path, format="foa", seconds=3):
    audio = encode_plane_wave(np.pad(make_noise(seconds - 2), SAMPLE_RATE), 60, 20, format)
    return save_audio(path, audio + 0.02 * np.stack([make_noise(seconds, seed + 1) for seed in range(len(audio))]))


@pytest.mark.parametrize("format", ["foa", "respeaker4", "stereo"])
@pytest.mark.slow
def test_sound_is_named_on_any_microphone(format, cli, tmp_path):
    encoder = save_constant_encoder(tmp_path / "encoder.pt", {"Animal": 2, "Dog": 1, "Inside, small room": 3})
    take = save_take(tmp_path / "take.wav", format)
    result = cli("locate", take, "--classify", "--encoder", encoder, "--format", format, "--events", "--out", "-")
    ((start, end, name, azimuth, *_),) = (line.split(",") for line in result.out.splitlines()[1:])
    assert name == "Dog"
    assert (float(start), float(end)) == pytest.approx((1, 2), abs=0.15)
    assert float(azimuth) == pytest.approx(60, abs=8)


@pytest.mark.parametrize(("logits", "expected"), [({"Bark": 0}, {1}), ({"Speech": 3}, set())])
@pytest.mark.slow
def test_map_restricts_classes(logits, expected, tmp_path):
    (tmp_path / "map.csv").write_text("from,to\nRain,rain\nDog,dog\nBark,dog\n")
    encoder, take = save_constant_encoder(tmp_path / "encoder.pt", logits), save_take(tmp_path / "take.wav")
    (path,) = seldkit.locate(
        take, tmp_path / "out", format="foa", classify=True, map=tmp_path / "map.csv", encoder=encoder
    )
    assert {int(line.split(",")[1]) for line in path.read_text().splitlines()} == expected


@pytest.mark.slow
def test_long_recording_is_decoded_in_segments(tmp_path, monkeypatch):
    audio = np.tile(load_audio(save_take(tmp_path / "a.wav")), 40)
    take = save_audio(tmp_path / "long.wav", audio)
    expected = read_rows(seldkit.locate(take, tmp_path / "whole.csv", format="foa")[0])
    monkeypatch.setattr(predictor, "MAX_SEGMENT_VALUES", 1)  # then a segment has ten windows
    actual = read_rows(seldkit.locate(take, tmp_path / "segments.csv", format="foa")[0])
    assert len(expected) >= 400
    np.testing.assert_array_equal(actual[:, :3], expected[:, :3])
    np.testing.assert_allclose(actual[:, 3:], expected[:, 3:], atol=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": "map.csv"}, "`map` requires classify"),
        ({"encoder": "mn10"}, "`encoder` requires classify"),
        ({"classify": True, "labels": "marks.txt"}, "`classify` cannot be combined with `labels`"),
    ],
)
def test_conflicting_options_are_rejected(options, message, tmp_path):
    with pytest.raises(seldkit.SeldError, match=message):
        seldkit.locate(save_take(tmp_path / "take.wav"), tmp_path / "out", **options)


def test_each_sound_gets_one_class():
    """A sound at azimuth 0 changes its class and has two in frame 5. Another at 90 overlaps it."""
    rows = [(frame, 1 if frame < 6 else 2, 0, 0, 0) for frame in range(8)] + [(5, 2, 0, 1, 0)]
    rows += [(frame, 2, 0, 90, 0) for frame in range(3, 6)] + [(20, 2, 0, 0, 0)]
    labels = Labels.from_rows(rows).sort_by_frame()
    unified = unify_classes(replace(labels, confidence=np.full(len(labels), 0.8)))
    expected = [(frame, 1) for frame in range(8)] + [(frame, 2) for frame in (3, 4, 5, 20)]
    assert list(zip(unified.frame.tolist(), unified.class_id.tolist(), strict=True)) == sorted(expected)


@pytest.mark.parametrize("decay", [0, 0.5])
@pytest.mark.parametrize("active", [range(50, 450), range(500)], ids=["40 s", "never stops"])
@pytest.mark.slow
def test_steady_pump_is_located(active, decay, tmp_path):
    rng, time = np.random.default_rng(0), np.arange(52 * SAMPLE_RATE) / SAMPLE_RATE - 2
    pump = sum(np.sin(2 * np.pi * (97 * number * time + rng.random())) / number for number in range(1, 25))
    pump = pump + 0.3 * rng.standard_normal(len(time))
    pump *= ((time >= active.start / 10) | (active.start == 0)) & (time < active.stop / 10)
    receiver = Receiver(FOA, rng)
    audio = Shoebox.draw(rng, (decay, decay)).render(pump, np.array([[1.0, 1.0, 0.3]]), receiver)[:, 2 * SAMPLE_RATE :]
    audio = audio[:, : 50 * SAMPLE_RATE] / audio[0, 10 * SAMPLE_RATE : 40 * SAMPLE_RATE].std()
    audio += receiver.generate_diffuse_noise(50 * SAMPLE_RATE, 10**-2.8, 1, 100)
    rows = read_rows(seldkit.locate(save_audio(tmp_path / "pump.wav", 0.05 * audio), tmp_path / "out", format="foa")[0])
    found = set(rows[np.abs(rows[:, 3] - 45) < 20, 0].astype(int))
    assert len(found & set(active)) >= 0.9 * len(active)
    assert len(set(rows[:, 0].astype(int)) - set(active)) <= 10
