"""Device degradation: stationary background sounds, and errors in each channel's response.

Training applies its own to equinet's field. These are in the files, so that validation data has them too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from seldkit.constants import SAMPLE_RATE
from seldkit.dsp.backend import choose_fft_size, draw_white_spectrum
from seldkit.dsp.filters import apply_overlap_save
from seldkit.spatial.coordinates import to_xyz
from seldkit.spatial.microphone import Microphone
from seldkit.util.types import Complexes, Floats, Samples

PROBABILITY = 0.4  # of each background and each band limit, in a degraded scene

# Levels in dB, relative to the scene
BACKGROUND_DB, HUM_DB, HISS_DB = (-28, -12), (-30, -14), (-40, -20)
BACKGROUND_TILT_DB = (-6, 1)  # per octave
MAINS_HZ = (50, 60)
HUM_HARMONICS = 7

CAPSULE_GAIN_DB, SELF_NOISE_DB = (-1, 1), (-55, -35)  # of an array's capsules; the noise is relative to an event

WIND_DB = (-20, 6)  # relative to an event; nearly all of that power is below the corner frequency
WIND_CORNER_HZ = (30, 200)  # above which the spectrum of wind noise falls by 12 dB per octave
GUST_SECONDS, GUST_DB = 1.5, 6  # the interval between independent levels of the wind, and their standard deviation

GAIN_DB = 0.7  # the largest error in a channel's gain
PHASE_DEGREES = 3  # the largest error in a channel's phase at 1 kHz; it grows with frequency
SPACED_HZ = (3000, 6000)  # Ambisonics from spaced capsules is inaccurate above a frequency in this range
SPACED_DB, SPACED_DEGREES = (0, 7), 50  # an octave higher, the dipoles' excess gain and their largest phase error
HIGH_CUT_HZ, LOW_CUT_HZ = (7000, 11_000), (40, 200)
CUT_WIDTH_HZ = 500  # in which the low-pass of a lower sample rate falls to zero

FFT_SIZE, MARGIN = 2**15, 3000  # the FFT size, and the length of the filters on each side of their center
_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE).astype(np.float32)


@dataclass(frozen=True)
class _StationarySound:
    """A sound that lasts through the scene."""

    samples: Samples  # mono, and repeated if the scene is longer
    response: Complexes | Floats  # of each channel to it, (channels, bins)


def add_degradation(
    audio: Samples, microphone: Microphone, rng: np.random.Generator, has_background: bool = True
) -> None:
    """Change the scene `audio` (channels, samples) to what `microphone` would record of it, in place."""
    level, limits = math.sqrt(np.einsum("ct,ct->c", audio, audio).sum() / audio.size), _draw_band_limits(rng)
    response = np.concatenate([_draw_channel_errors(part, rng) for part in microphone.parts]) * limits
    stationary = []
    if rng.random() < PROBABILITY and has_background:
        noise, gain = rng.standard_normal(audio.shape[1:], np.float32), level * _draw_gain(BACKGROUND_DB, rng)
        stationary.append(_StationarySound(noise, _draw_background(microphone, rng) * response * gain))
    if rng.random() < PROBABILITY:
        channel_gains = rng.uniform(0.3, 1, (len(audio), 1)).astype(np.float32)
        stationary.append(_StationarySound(_draw_hum(rng) * (level * _draw_gain(HUM_DB, rng)), channel_gains * limits))
    hiss = limits * (level * _draw_gain(HISS_DB, rng) * FFT_SIZE**0.5) if rng.random() < PROBABILITY else None

    def filter_spectra(start: int, spectra: Complexes) -> Complexes:
        spectra *= response
        for sound in stationary:
            spectra += sound.response * fft.rfft(sound.samples.take(np.arange(start, start + FFT_SIZE), mode="wrap"))
        if hiss is not None:
            spectra += hiss * draw_white_spectrum(spectra.shape, int(rng.integers(2**62)), hiss)
        return spectra

    _filter_in_place(audio, filter_spectra)


def add_capsule_errors(audio: Samples, rng: np.random.Generator) -> None:
    """Give each channel of `audio` its capsule's own gain and noise. Events must be of about unit level."""
    width = 12**0.5 * _draw_gain(SELF_NOISE_DB, rng)  # of uniform noise, which is the fastest to draw
    for channel in audio:
        channel *= _draw_gain(CAPSULE_GAIN_DB, rng)
        channel += (rng.random(len(channel), np.float32) - 0.5) * width


def add_wind(audio: Samples, rng: np.random.Generator) -> None:
    """Add wind noise to `audio`, whose events are of about unit level.

    Turbulence is local to each capsule, so the channels are uncorrelated and share only the gusts.
    """
    size = choose_fft_size(audio.shape[1])
    color = 1 / (1 + (np.fft.rfftfreq(size, 1 / SAMPLE_RATE) / rng.uniform(*WIND_CORNER_HZ)) ** 2).astype(np.float32)
    positions = np.arange(audio.shape[1]) / (GUST_SECONDS * SAMPLE_RATE)
    knots = 10 ** (rng.normal(0, GUST_DB, int(positions[-1]) + 2) / 20)
    gusts = np.interp(positions, np.arange(len(knots)), knots).astype(np.float32)
    gusts *= _draw_gain(WIND_DB, rng) / np.sqrt(np.mean(gusts**2))
    for channel in audio:
        noise = fft.irfft(fft.rfft(rng.standard_normal(size, np.float32)) * color, size)[: len(channel)]
        channel += noise * gusts / noise.std()


def limit_to_rate(audio: Samples, sample_rate: int) -> None:
    """Remove from `audio` (channels, samples) what a device with a lower `sample_rate` cannot record."""
    gains = _design_low_pass(sample_rate / 2)
    _filter_in_place(audio, lambda start, spectra: np.multiply(spectra, gains, out=spectra))


def _filter_in_place(audio: Samples, filter_spectra: Callable[[int, Complexes], Complexes]) -> None:
    """Not in threads, since `filter_spectra` may draw random numbers."""
    blocks, start = np.split(audio, range(FFT_SIZE, audio.shape[1], FFT_SIZE), axis=1), 0
    for block in apply_overlap_save(blocks, filter_spectra, FFT_SIZE, MARGIN, fft=fft, threaded=False):
        audio[:, start : start + block.shape[1]] = block
        start += block.shape[1]


def _draw_gain(decibels: tuple[float, float], rng: np.random.Generator) -> float:
    return 10 ** (rng.uniform(*decibels) / 20)


def _draw_background(microphone: Microphone, rng: np.random.Generator) -> Complexes:
    """The response (channels, bins) that gives white noise a color and a direction, as a fan or a street has."""
    color = (np.maximum(_HZ, 125) / 1000) ** np.float32(rng.uniform(*BACKGROUND_TILT_DB) / 6)
    taps, _ = microphone.compute_impulse_responses(to_xyz(rng.uniform(-180, 180), rng.uniform(-45, 60)))
    return fft.rfft(taps.astype(np.float32), FFT_SIZE) * color / np.sqrt(np.mean(color**2))


def _draw_hum(rng: np.random.Generator) -> Samples:
    """One second of mains hum, at unit level."""
    numbers = np.arange(1, HUM_HARMONICS + 1)[:, None]
    cycles = rng.choice(MAINS_HZ) * numbers * np.arange(SAMPLE_RATE) / SAMPLE_RATE + rng.random(numbers.shape)
    second = (rng.random(numbers.shape) / numbers * np.sin(2 * np.pi * cycles)).sum(axis=0)
    return (second / second.std()).astype(np.float32)


def _draw_channel_errors(microphone: Microphone, rng: np.random.Generator) -> Complexes:
    """Each channel's response relative to the ideal, (channels, bins)."""

    def draw_errors(limit: float) -> Floats:
        return rng.uniform(-limit, limit, (microphone.channel_count, 1)).astype(np.float32)

    decibels, degrees = draw_errors(GAIN_DB) * np.ones_like(_HZ), draw_errors(PHASE_DEGREES) * _HZ / 1000
    if microphone.ambisonic:
        octaves_above = np.log2(np.maximum(_HZ / np.float32(rng.uniform(*SPACED_HZ)), 1)).clip(max=1)
        decibels[1:] += np.float32(rng.uniform(*SPACED_DB)) * octaves_above
        degrees[1:] += draw_errors(SPACED_DEGREES)[1:] * octaves_above
    return (10 ** (decibels / 20) * np.exp(1j * np.radians(degrees))).astype(np.complex64)


def _draw_band_limits(rng: np.random.Generator) -> Floats:
    """The gains (bins,) of a low-cut filter of second order, and of the steep low-pass that a lower sample rate has."""
    gains = np.ones_like(_HZ)
    if rng.random() < PROBABILITY:
        gains *= _HZ**2 / np.sqrt(_HZ**4 + np.float32(rng.uniform(*LOW_CUT_HZ)) ** 4)
    if rng.random() < PROBABILITY:
        gains *= _design_low_pass(rng.uniform(*HIGH_CUT_HZ))
    return gains


def _design_low_pass(hz: float) -> Floats:
    return np.clip((hz - _HZ) / CUT_WIDTH_HZ, 0, 1)
