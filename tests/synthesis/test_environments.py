"""Open fields, dry scenes, wind and steady sources."""

import numpy as np
import pytest
from helpers import CLEAN_SCENES, compute_angle, load_audio, make_noise, read_rows, save_audio
from scipy import signal

import seldkit
from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.spatial.coordinates import to_xyz
from seldkit.spatial.formats import FOA
from seldkit.synthesis.clip_library import is_steady, loop_samples
from seldkit.synthesis.degradation import add_wind
from seldkit.synthesis.environments import Environments
from seldkit.synthesis.open_field import OpenField, apply_air_absorption
from seldkit.synthesis.room import Receiver
from seldkit.synthesis.shoebox import Shoebox

IMPULSE = np.eye(1, SAMPLES_PER_FRAME, dtype=np.float32)[0]


def test_ground_reflection_follows_geometry():
    """A source 3 m away at the microphone's height of 2 m has an image 5 m away."""
    receiver = Receiver(FOA, np.random.default_rng(0))
    response = OpenField(height=2, reflection=0.5).render(IMPULSE, np.array([[3.0, 0, 0]]), receiver)
    delay = round(2 / 343 * SAMPLE_RATE)
    assert np.flatnonzero(np.abs(response[0]) > 1e-4).tolist() == [0, delay]
    np.testing.assert_allclose(response[:, delay], 0.5 * 3 / 5 * np.array([1, 0, -4 / 5, 3 / 5]), atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_outdoor_source_is_above_ground_and_has_unit_gain(seed):
    rng = np.random.default_rng(seed)
    field = OpenField.draw(rng)
    trajectory = field.draw_trajectory(20, seed % 2 == 0, Receiver(FOA, rng), rng)
    assert trajectory.positions[:, 2].min() > -field.height
    assert np.ptp(np.linalg.norm(trajectory.positions, axis=1)) < 1e-9
    noise = make_noise(2).astype(np.float32)
    assert np.square(trajectory.render(noise)[0]).sum() == pytest.approx(np.square(noise).sum(), rel=0.35)


def test_air_absorption_matches_iso_9613():
    """At 20 degrees C and 50% humidity, the standard gives 4.7 dB/km at 1 kHz, 30 at 4 kHz and 105 at 8 kHz."""
    noise = make_noise(4)
    frequencies, before = signal.welch(noise, SAMPLE_RATE, nperseg=240)
    decibels = 10 * np.log10(signal.welch(apply_air_absorption(noise, 100), SAMPLE_RATE, nperseg=240)[1] / before)
    at_1, at_4, at_8 = np.interp([1000, 4000, 8000], frequencies, decibels)
    assert (at_1 - at_4, at_1 - at_8) == pytest.approx((3.0 - 0.47, 10.5 - 0.47), abs=0.3)


def test_wind_is_low_in_frequency_and_has_no_direction():
    audio = np.zeros((4, 20 * SAMPLE_RATE), np.float32)
    add_wind(audio, np.random.default_rng(0))
    frequencies, density = signal.welch(audio[0], SAMPLE_RATE, nperseg=2400)
    assert density[frequencies < 400].sum() > 0.9 * density.sum()
    assert np.abs(np.corrcoef(audio) - np.eye(4)).max() < 0.15
    levels = np.log(audio.reshape(4, 20, -1).var(-1))
    assert np.corrcoef(levels).min() > 0.8  # the gusts are common


def test_loop_keeps_level_and_has_no_period():
    clip = make_noise(3).astype(np.float32)
    looped = loop_samples(clip, 600, np.random.default_rng(0))
    assert len(looped) == 600 * SAMPLES_PER_FRAME
    np.testing.assert_allclose(looped.reshape(600, -1).std(1), clip.std(), rtol=0.1)
    assert signal.correlate(looped, looped)[len(looped) :].max() < 0.3 * looped @ looped


def test_only_long_even_clips_are_steady():
    noise = make_noise(3)
    assert is_steady(noise)
    assert not is_steady(noise[:SAMPLE_RATE])
    assert not is_steady(noise * np.exp(-np.arange(len(noise)) / SAMPLE_RATE))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((None, None, None, False), (0.2, 0.1)),
        (((0.3, 0.6), None, None, False), (0, 0)),
        ((None, None, None, True), (0, 0)),
        ((None, 1, None, False), (1, 0)),
        ((None, None, 1, False), (0, 1)),
        (((0.3, 0.6), 0.5, None, False), (0.5, 0)),
    ],
)
def test_environments_have_requested_fractions(options, expected):
    rng, environments = np.random.default_rng(0), Environments.from_options(*options)
    rooms = [environments.draw_room(rng) for _ in range(2000)]
    fields = [room.is_outdoors for room in rooms if not isinstance(room, Shoebox)]
    assert (fields.count(True) / 2000, fields.count(False) / 2000) == pytest.approx(expected, abs=0.03)


def test_fractions_above_one_are_rejected(tmp_path):
    with pytest.raises(seldkit.SeldError, match="must sum to at most 1"):
        seldkit.synth(tmp_path, outdoor=0.7, dry=0.6)


def test_dry_steady_scene_matches_its_labels(tmp_path):
    (tmp_path / "clips/pump").mkdir(parents=True)
    save_audio(tmp_path / "clips/pump/a.wav", make_noise(3)[None])
    options = {"scenes": 1, "seconds": 30, "polyphony": 1, "snr": 60, "seed": 1, **CLEAN_SCENES}
    (path,) = seldkit.synth(tmp_path / "data", events=tmp_path / "clips", dry=1, steady=1, **options)
    rows = read_rows(next((tmp_path / "data/metadata_dev").rglob("*.csv")))
    first_event = rows[:100]
    assert (np.diff(first_event[:, 0]) == 1).all()  # far longer than the clip
    frames = load_audio(path).reshape(4, -1, SAMPLES_PER_FRAME)[:, first_event[:, 0].astype(int)]
    intensity = (frames[[3, 1, 2]] * frames[0]).mean(-1).T / frames[0].var(-1)[:, None]
    np.testing.assert_allclose(np.linalg.norm(intensity, axis=1), 1, atol=0.02)  # one plane wave
    assert compute_angle(intensity, to_xyz(*first_event[:, 3:5].T)).max() < 1
