"""Exact directions of dry sound, for a pair of channels such as a dummy head's.

A network reads a direction from broad beams, which a pair's are, so that reverberation does not mislead it. That biases
its estimate by up to 25 degrees at the sides. Where the sound is a plane wave, that wave's direction replaces it.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.dsp.backend import rfft
from seldkit.spatial.beamforming import Steering
from seldkit.spatial.coordinates import HalfCircle, normalize_vectors
from seldkit.spatial.microphone import Microphone
from seldkit.util.types import Complexes, Floats, Samples

FFT_SIZE = SAMPLES_PER_FRAME // 2
BINS = slice(15, 375, 3)  # 300 Hz to 7.5 kHz; adjacent bins of a Hann window are redundant
ANGLES = np.radians(np.arange(-90, 91, 2))  # of the candidates, from the front
RESIDUAL = 0.005  # a bin fits a plane wave by half if the wave leaves this fraction of its power unexplained
MIN_FIT = 0.25  # the mean over the bins, from which a sound counts as dry; diffuse sound has 0.03
SEARCH_RANGE = 0.25  # in the sine of the angle, around the network's estimate; 14 degrees in front, 41 at the sides
PEAK_EXPONENT = 40  # the candidates are averaged with this power of their fit, which interpolates between them


def refine_directions(
    microphone: Microphone, samples: Samples, directions: Floats, is_active: NDArray[np.bool_]
) -> Floats:
    """Refine the active ones of `directions` (frames, ..., 3) in `samples` (channels, samples), if those are a pair."""
    if microphone.channel_count != 2 or not isinstance(microphone.doa_range, HalfCircle):
        return directions
    steering, candidates, beams = _make_candidates(microphone)
    frame_count = len(directions)
    windows = samples[:, : frame_count * SAMPLES_PER_FRAME].reshape(2, -1, FFT_SIZE)
    spectra = rfft(windows * np.hanning(FFT_SIZE).astype(np.float32))[..., BINS].T[: len(beams)]
    explained = np.abs(steering.whiten_spectra(spectra) @ beams) ** 2  # (bins, windows, candidates)
    amplitudes = np.abs(spectra).sum(-1, keepdims=True)
    sums = (amplitudes * RESIDUAL / (RESIDUAL + 1 - explained)).sum(0), amplitudes.sum(0) + 1e-20
    fits = np.divide(*(values.reshape(frame_count, -1, values.shape[-1]).sum(1) for values in sums))
    padded = np.pad(fits, ((0, 0), (1, 1)))
    is_peak = (fits >= padded[:, :-2]) & (fits >= padded[:, 2:]) & (fits >= MIN_FIT)

    frames, estimates = np.nonzero(is_active)[0], directions[is_active]
    is_near = np.abs((estimates @ microphone.doa_range.axis)[:, None] - np.sin(ANGLES)) < SEARCH_RANGE
    near_fits = fits[frames] * is_near
    maxima = near_fits.max(-1, keepdims=True)
    # A maximum at the edge of the range is no peak, but the flank of another source.
    is_dry = (is_peak[frames] & is_near & (near_fits == maxima)).any(-1, keepdims=True)
    weights = (near_fits / (maxima + 1e-20)).clip(min=0.5) ** PEAK_EXPONENT
    refined = directions.copy()
    refined[is_active] = np.where(is_dry, normalize_vectors(weights @ candidates), estimates)
    return refined


@lru_cache(maxsize=4)
def _make_candidates(microphone: Microphone) -> tuple[Steering, Floats, Complexes]:
    """The steering, the candidates (n, 3), and their whitened beams (bins, channels, n)."""
    half_circle = microphone.doa_range
    assert isinstance(half_circle, HalfCircle)
    candidates = np.outer(np.sin(ANGLES), half_circle.axis) + np.outer(np.cos(ANGLES), half_circle.pole)
    steering = Steering(microphone, np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)[BINS])
    beams = steering.whiten_spectra(steering.compute_plane_waves(candidates)).conj().mT
    return steering, candidates.astype(np.float32), np.ascontiguousarray(beams)
