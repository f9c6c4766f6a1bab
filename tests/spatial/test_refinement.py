import numpy as np
import pytest
from helpers import make_noise
from scipy import signal

from seldkit.inference.predictor import Predictor
from seldkit.inference.torch_backend import load_pretrained_backend
from seldkit.inference.windowing import AudioSource
from seldkit.spatial.coordinates import to_polar, to_xyz
from seldkit.spatial.formats import find_format
from seldkit.spatial.refinement import refine_directions

PAIRS = {
    "spherical head": {"positions": [[0, 0.0875, 0], [0, -0.0875, 0]], "rigid_sphere": True},
    "spaced pair": {"positions": [[0, 0.05, 0], [0, -0.05, 0]]},
}


def render_source(microphone, samples, azimuth):
    response, _ = microphone.compute_impulse_responses(to_xyz(azimuth, 0))
    return signal.fftconvolve(samples[None], response, axes=1)[:, : len(samples)].astype(np.float32)


def refine_azimuths(microphone, audio, azimuths):
    directions = np.tile(to_xyz(np.array(azimuths), 0), (10, 1, 1))
    return to_polar(refine_directions(microphone, audio, directions, np.ones(directions.shape[:2], bool)))[0]


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.slow
def test_dry_source_is_located_within_four_degrees(pair):
    microphone = find_format(PAIRS[pair]).microphone
    predictor = Predictor.from_backend(load_pretrained_backend(microphone, "cpu"))
    for azimuth in (-75, -45, 0, 20, 33, 60, 82):
        audio = render_source(microphone, np.pad(make_noise(1), 12_000), azimuth)
        audio += np.stack([make_noise(2, seed) for seed in (1, 2)]) / 100
        labels = predictor.predict_sources([AudioSource.from_samples(audio, 20)])[0]
        frames = labels.select((labels.frame > 5) & (labels.frame < 14))
        assert len(frames) == 8, azimuth
        assert np.abs(frames.azimuth - azimuth).max() < 4, azimuth


def test_diffuse_sound_keeps_estimate():
    audio = np.stack([make_noise(1, seed) for seed in (1, 2)])
    np.testing.assert_allclose(refine_azimuths(find_format(PAIRS["spaced pair"]).microphone, audio, [41]), 41)


def test_loud_source_does_not_attract_another():
    microphone = find_format(PAIRS["spherical head"]).microphone
    azimuths = refine_azimuths(microphone, render_source(microphone, make_noise(1), 10), [15, -15])
    np.testing.assert_allclose(azimuths, np.tile([10, -15], (10, 1)), atol=1)
