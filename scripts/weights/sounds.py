"""Synthetic sound classes that resemble calls, speech, machines, rattles, ticks, wind and many others.

A class is a point in a space of parameters, each from 0 to 1. Its sounds are sampled around that point, except for a
few uniformly distributed parameters. A parameter's name is part of its seed, so renaming one changes the sounds.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from seldkit.constants import SAMPLE_RATE
from seldkit.synthesis.procedural import generate_harmonic_tone
from seldkit.util.types import Floats

PARAMETER_STD = 0.07  # the standard deviation of a parameter within a class
FREE_FRACTION = 0.15  # of the parameters, which are independent of the class
SAMPLE_COUNT = 5 * SAMPLE_RATE  # the longest sound
TIME = np.arange(SAMPLE_COUNT) / SAMPLE_RATE
OCTAVES = np.log2(np.maximum(fft.rfftfreq(SAMPLE_COUNT, 1 / SAMPLE_RATE), 20) / 1000)  # of each bin, from 1 kHz
MACHINE_INTERVAL = 10  # every class whose index is a multiple of this is a machine
RELEASE_TIME = 0.015  # seconds in which a note fades out


class _Parameters:
    """The parameters of one sound. Each is sampled on first use, around a mean that `class_seed` determines."""

    def __init__(self, class_seed: tuple[int, ...], rng: Generator) -> None:
        self.class_seed, self.rng = class_seed, rng
        self._values: dict[str, float] = {}

    def _get_class_values(self, name: str) -> Floats:
        return np.random.default_rng([*self.class_seed, *name.encode()]).random(2)

    def choose_key(self, name: str, probabilities: Mapping[str, float]) -> str:
        """A key of `probabilities`, which is the same for all sounds of the class."""
        return list(probabilities)[
            np.searchsorted(np.cumsum(list(probabilities.values())), self._get_class_values(name)[0])
        ]

    def get_linear(self, name: str, low: float, high: float) -> float:
        if name not in self._values:
            mean, selector = self._get_class_values(name)
            value = self.rng.random() if selector < FREE_FRACTION else mean + self.rng.normal(0, PARAMETER_STD)
            self._values[name] = min(max(float(value), 0), 1)
        return low + (high - low) * self._values[name]

    def get_log(self, name: str, low: float, high: float) -> float:
        return low * (high / low) ** self.get_linear(name, 0, 1)


def _generate_curve(rng: Generator, hz: float) -> Floats:
    """A random curve of about unit variance, with `hz` knots per second."""
    knots = rng.normal(size=int(TIME[-1] * hz) + 3)
    return np.interp(TIME * hz + rng.random(), np.arange(len(knots)), knots)


def _generate_notes(params: _Parameters) -> tuple[Floats, Floats, Floats]:
    """For each sample: the amplitude, the position within its note from 0 to 1, and a random value per note."""
    rng = params.rng
    rhythm = params.choose_key("rhythm", {"steady": 0.35, "repeated": 0.5, "single": 0.15})
    if rhythm == "steady":
        swell = params.get_linear("swell", 0, 1) ** 2 * _generate_curve(rng, params.get_log("swell rate", 0.4, 6))
        return np.exp(swell), TIME / TIME[-1], _generate_curve(rng, 1)
    period = params.get_log("period", 0.12, 1.8)
    unevenness = params.get_linear("unevenness", -0.3, 0.7) if rhythm == "repeated" else 0
    gaps = period * np.exp(max(unevenness, 0) * rng.normal(size=80))
    starts = np.append(0, np.cumsum(gaps) if rhythm == "repeated" else 1.6 * period) * SAMPLE_RATE
    amplitude, phase, note_value = np.zeros((3, SAMPLE_COUNT))
    for start, end in pairwise(starts.astype(int).clip(max=SAMPLE_COUNT)):
        length = int((end - start) * params.get_linear("duty", 0.3, 1))
        time, note = TIME[:length], slice(start, start + length)
        rise = np.minimum(time / (params.get_log("attack", 0.001, 0.5) * period + 1e-3), 1)
        fall = np.exp(-time / params.get_log("fall", 0.015, 4)) * np.minimum(time[::-1] / RELEASE_TIME, 1)
        amplitude[note] = rise * fall * np.exp(unevenness * rng.normal() * 0.7)
        phase[note], note_value[note] = np.linspace(0, 1, length), rng.normal()
    return amplitude, phase, note_value


def _generate_voice(params: _Parameters, phase: Floats, note_value: Floats) -> Floats:
    """A harmonic tone with glide, vibrato and jitter."""
    rng = params.rng
    contour = params.get_linear("glide", -1, 1) ** 3 * (phase - 0.5)
    contour += params.get_linear("arch", -0.7, 1) ** 3 * np.sin(np.pi * phase)
    contour += params.get_linear("melody", 0, 0.7) ** 2 * note_value
    contour += params.get_linear("waver", 0, 0.6) ** 3 * _generate_curve(rng, params.get_log("waver rate", 2, 20))
    contour += params.get_linear("hoarseness", 0, 0.55) ** 3 * _generate_curve(rng, 400)
    pitch = (params.get_log("pitch", 55, 1600) * 2**contour).clip(25, 5000)
    tone = generate_harmonic_tone(pitch, 120, params.get_linear("rolloff", 0, 1.5))
    return tone / tone.std() * (1 + params.get_log("breath", 0.02, 0.8) * rng.normal(size=SAMPLE_COUNT))


def _generate_grains(params: _Parameters) -> Floats:
    """Short bursts of noise: random as in rain and fire, or periodic as in rotors and engines."""
    rng, hz = params.rng, params.get_log("grain rate", 4, 600)
    if params.choose_key("timing", {"random": 0.6, "in step": 0.4}) == "random":
        heights = np.exp(params.get_linear("unlikeness", 0.3, 1.6) * rng.normal(size=SAMPLE_COUNT))
        impulses = (rng.random(SAMPLE_COUNT) < hz / SAMPLE_RATE) * heights
    else:
        oscillator_phase = (
            np.cumsum(hz**0.75 * 2 ** (params.get_linear("revving", 0, 0.5) ** 2 * _generate_curve(rng, 1.5)))
            / SAMPLE_RATE
        )
        impulses = np.diff(np.floor(oscillator_phase), prepend=-1)
    decay = np.exp(-1 / (params.get_log("grain length", 0.0003, 0.02) * SAMPLE_RATE))
    envelope = signal.lfilter([1], [1, -decay], impulses)
    return (envelope + params.get_log("bed", 0.03, 1) * envelope.std()) * rng.normal(size=SAMPLE_COUNT)


def _generate_partials(params: _Parameters, phase: Floats, note_value: Floats) -> Floats:
    """Inharmonic tones, of which the higher decay faster, as those of struck objects do."""
    lowest = params.get_log("pitch", 120, 3500) * 2 ** (params.get_linear("melody", 0, 0.7) ** 2 * note_value)
    oscillator_phase, sound = 2 * np.pi * np.cumsum(lowest) / SAMPLE_RATE, np.zeros(SAMPLE_COUNT)
    for index in range(int(params.get_linear("partials", 1, 8))):
        ratio = params.get_log(f"ratio {index}", 1, 9) if index else 1
        if ratio * np.median(lowest) < 0.45 * SAMPLE_RATE:
            sound += np.sin(ratio * oscillator_phase) * np.exp(-phase * (ratio - 1) / 2) * params.rng.uniform(0.3, 1)
    return sound + params.get_log("breath", 0.003, 0.3) * params.rng.normal(size=SAMPLE_COUNT)


def _generate_envelope(params: _Parameters, shift: float) -> Floats:
    """The gain of each bin: a broad band with resonances, which move at random by `shift` octaves."""
    distance = OCTAVES - params.get_linear("centre", -3, 2.7)
    slopes = params.get_linear("slope below", 0, 10), params.get_linear("slope above", 1, 10)
    decibels = -np.abs(distance) * np.where(distance < 0, *slopes)
    for index in range(4):
        center = params.get_linear(f"resonance {index}", -2.5, 3) + shift * params.rng.normal()
        width = params.get_log(f"width {index}", 0.08, 0.8)
        decibels += params.get_linear("resonance", 2, 22) / (1 + np.square((OCTAVES - center) / width))
    return 10 ** (decibels / 20)


def _generate_layer(params: _Parameters) -> Floats:
    amplitude, phase, note_value = _generate_notes(params)
    match params.choose_key("source", {"voice": 0.42, "noise": 0.2, "grains": 0.26, "partials": 0.12}):
        case "voice":
            source = _generate_voice(params, phase, note_value)
        case "noise":
            source = params.rng.normal(size=SAMPLE_COUNT)
        case "grains":
            source = _generate_grains(params)
        case _:
            source = _generate_partials(params, phase, note_value)
    # The sound crossfades between three spectral envelopes, like vowels.
    spectrum, shift = fft.rfft(source * amplitude), params.get_linear("articulation", 0, 0.8) ** 2
    weights = np.exp([2 * _generate_curve(params.rng, params.get_log("articulation rate", 0.5, 8)) for _ in range(3)])
    versions = [fft.irfft(spectrum * _generate_envelope(params, shift), SAMPLE_COUNT) for _ in weights]
    sound = (weights * versions).sum(axis=0) / weights.sum(axis=0)
    return sound / (np.abs(sound) ** 4).mean() ** 0.25  # sparse sounds are normalized more by their peaks


def _generate_machine(params: _Parameters) -> Floats:
    """A stationary sound, as of a pump or a fan: harmonics of a constant pitch, and colored noise."""
    pitch = np.full(SAMPLE_COUNT, 35 * 15 ** params.rng.random())
    tone = generate_harmonic_tone(pitch, int(params.rng.integers(8, 60)), params.get_linear("rolloff", 0.3, 1.5))
    noise = fft.irfft(fft.rfft(params.rng.normal(size=SAMPLE_COUNT)) * _generate_envelope(params, 1) ** 0.5)
    return tone / tone.std() + noise / noise.std() * params.get_log("noise", 0.05, 5)


def generate_sound(class_index: int, rng: Generator) -> Floats:
    """Mono samples of one sound: a main layer, and often quieter ones."""
    params = _Parameters((class_index,), rng)
    if class_index % MACHINE_INTERVAL == 0:
        sound = _generate_machine(params)
        return sound / np.abs(sound).max()
    sound = _generate_layer(_Parameters((class_index, 0), rng))
    for index in range(1, int(params.get_linear("layers", 1, 3.5))):
        sound += _generate_layer(_Parameters((class_index, index), rng)) * 10 ** (
            params.get_linear(f"level {index}", -22, 0) / 20
        )
    # Real clips have reverberation of their own.
    tail = rng.normal(size=SAMPLE_RATE // 2) * 10 ** (-3 * TIME[: SAMPLE_RATE // 2] / rng.uniform(0.05, 0.7))
    echo = signal.fftconvolve(sound, tail / np.linalg.norm(tail))[:SAMPLE_COUNT]
    sound += echo * 10 ** (rng.uniform(-25, 0) / 20)
    length = int(min(params.get_linear("seconds", 1, 8), rng.uniform(2, 8)) * SAMPLE_RATE)
    return sound[:length] / np.abs(sound).max()
