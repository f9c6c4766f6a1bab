"""The mono clips that scenes are made of: finding and loading them, and their active frames."""

import logging
import math
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seldkit.audio.encodings import CONTAINERS
from seldkit.audio.reader import Audio, open_audio
from seldkit.constants import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.datasets.split_names import parse_split_name
from seldkit.errors import SeldError
from seldkit.labels.class_list import make_name_key
from seldkit.synthesis.procedural import SOUNDS
from seldkit.util.files import find_files
from seldkit.util.parallel import run_batch
from seldkit.util.types import Samples

log = logging.getLogger(__name__)

ACTIVE_DB = 25  # a frame is active if it is within this many dB of the clip's loudest frame
MAX_PAUSE_FRAMES = 3  # a pause up to this long does not end an event
MAX_SECONDS = 20  # a longer clip is split into segments of this length, and an event plays one of them
VARIATIONS = 60  # clips made from each built-in sound
MIN_IN_BAND_POWER = 1e-3  # the fraction of a clip's power that must lie below SAMPLE_RATE / 2
SURROUND_CHANNELS = 6
MIN_STEADY_FRAMES, MAX_STEADY_DB = 20, 4  # a steady clip's length, and the standard deviation of its frames' levels
LOOP_FADE_SAMPLES = 3 * SAMPLES_PER_FRAME


@dataclass(frozen=True, eq=False)  # cached by identity, so a file that was replaced is read again
class Clip:
    """A file, or one variation of a built-in sound."""

    source: Path | str  # the file, or the name of the sound
    read: Callable[[int], Samples]  # returns the segment with the given index, in mono at SAMPLE_RATE
    segment_count: int = 1

    def draw_segment(self, rng: np.random.Generator, speed_octaves: float = 0) -> tuple[Samples, NDArray[np.bool_]]:
        """Load a random segment as `load_clip` does, and change its speed by up to `speed_octaves`."""
        samples, active = load_clip(self, int(rng.integers(self.segment_count)))
        if not speed_octaves or not len(samples):
            return samples, active
        import soxr

        speed = 2 ** rng.triangular(-speed_octaves, 0, speed_octaves)
        return trim_silence(soxr.resample(samples, speed * SAMPLE_RATE, SAMPLE_RATE, "LQ"))


@lru_cache(maxsize=512)
def load_clip(clip: Clip, segment: int) -> tuple[Samples, NDArray[np.bool_]]:
    return trim_silence(clip.read(segment))


def trim_silence(samples: Samples) -> tuple[Samples, NDArray[np.bool_]]:
    """The samples from the first active frame to the last, at unit level, and which of those frames are active."""
    padded = np.pad(samples - samples.mean(), (0, -len(samples) % SAMPLES_PER_FRAME))
    frames = padded.reshape(-1, SAMPLES_PER_FRAME).astype(np.float32)
    power = frames.var(axis=1)
    active_indices = np.flatnonzero(power > max(float(power.max()) * 10 ** (-ACTIVE_DB / 10), 1e-14))
    if not len(active_indices):
        return np.zeros(0, np.float32), np.zeros(0, bool)
    # A quiet frame is active too if the loud frames on either side of it are close together.
    span = np.arange(active_indices[0], active_indices[-1] + 1)
    gaps = (
        active_indices[np.searchsorted(active_indices, span)]
        - active_indices[np.searchsorted(active_indices, span, side="right") - 1]
    )
    return frames[span].ravel() / np.sqrt(power[active_indices].mean()), gaps <= MAX_PAUSE_FRAMES + 1


def is_steady(samples: Samples) -> bool:
    """Whether the result of `trim_silence` keeps its level, as rain or an engine does, so that it can be looped."""
    levels = 10 * np.log10(samples.reshape(-1, SAMPLES_PER_FRAME).var(axis=1) + 1e-9)
    return len(levels) >= MIN_STEADY_FRAMES and bool(levels.std() <= MAX_STEADY_DB)


def loop_samples(samples: Samples, frame_count: int, rng: np.random.Generator) -> Samples:
    """`frame_count` frames of excerpts of `samples`. They start at random, so that the loop has no period."""
    looped = np.zeros(frame_count * SAMPLES_PER_FRAME + LOOP_FADE_SAMPLES, np.float32)
    fade = np.sin(np.linspace(0, np.pi / 2, LOOP_FADE_SAMPLES, dtype=np.float32))  # of constant power
    start = 0
    while start < len(looped):
        excerpt = samples[rng.integers(len(samples) // 2) :].copy()
        excerpt[:LOOP_FADE_SAMPLES] *= fade
        excerpt[-LOOP_FADE_SAMPLES:] *= fade[::-1]
        looped[start : start + len(excerpt)] += excerpt[: len(looped) - start]
        start += len(excerpt) - LOOP_FADE_SAMPLES
    return looped[LOOP_FADE_SAMPLES:]


def make_built_in_clips(seed: int) -> dict[str, list[Clip]]:
    """The variations of each built-in sound, by class name."""

    def make_variation(name: str, index: int) -> Clip:
        return Clip(name, lambda segment: SOUNDS[name](np.random.default_rng(seed * VARIATIONS + index)))

    return {name: [make_variation(name, index) for index in range(VARIATIONS)] for name in SOUNDS}


def find_clips(directories: Sequence[Path], pattern: str = "*") -> list[Clip]:
    """The clips at any depth whose names match `pattern`. Silent, duplicate and test clips are skipped."""
    for directory in directories:
        if not directory.is_dir():
            raise SeldError(f"{directory}: no such directory")
    found = [(root, path) for root in directories for path in find_files(root, CONTAINERS) if path.match(pattern)]
    paths = [path for root, path in found if "test" not in map(parse_split_name, path.relative_to(root).parent.parts)]
    if len(paths) < len(found):
        log.info("%s: %d clips of the test split are skipped", directories[0], len(found) - len(paths))
    if not (clips := open_clips(paths)):
        named = "" if pattern == "*" else f" named {pattern}"
        raise SeldError(f"{', '.join(map(str, directories))}: contains no audible clip{named}")
    return clips


def open_clips(paths: Sequence[Path]) -> list[Clip]:
    """The distinct audible clips among `paths`, sorted by path."""
    distinct: dict[tuple[int, int], Clip] = {}
    for fingerprint, clip in filter(None, run_batch(_open_and_fingerprint, paths, "reading clips")):
        distinct.setdefault(fingerprint, clip)
    return sorted(distinct.values(), key=lambda clip: str(clip.source))


def _open_and_fingerprint(path: Path) -> tuple[tuple[int, int], Clip] | None:
    """The checksum and length of the clip's first audible segment, and the clip. None if it is silent."""
    clip = _open_clip(path)
    for segment in range(clip.segment_count):
        samples, _ = load_clip(clip, segment)
        if len(samples):
            return (zlib.crc32(samples.tobytes()), len(samples)), clip
    audio = open_audio(path)
    if audio.rate > SAMPLE_RATE and any(_to_mono(block).var() > 1e-12 for block in audio.blocks()):
        raise SeldError(
            f"{path}: the clip has no signal below {SAMPLE_RATE // 2000} kHz, the upper limit of scenes and models; "
            "remove it, or slow it down (sox IN OUT speed 0.1)"
        )
    log.warning("%s: the clip is silent, so it is skipped", path)
    return None


def _open_clip(path: Path) -> Clip:
    audio = open_audio(path)
    if audio.seconds > MAX_SECONDS:
        audio.verify()
    segment_count = math.ceil(audio.frames / (MAX_SECONDS * FRAME_RATE))
    if segment_count > 1:  # a long file stays open, so that a compressed one is decoded only once
        return Clip(path, lambda segment: _read_segment(audio, segment), segment_count)
    return Clip(path, lambda segment: _read_segment(open_audio(path), segment), segment_count)


def _read_segment(audio: Audio, segment: int) -> Samples:
    start = segment * MAX_SECONDS * SAMPLE_RATE
    stop = min(start + MAX_SECONDS * SAMPLE_RATE, audio.frames * SAMPLES_PER_FRAME)
    samples = _to_mono(audio.read_at(SAMPLE_RATE, start, stop))
    if audio.rate > SAMPLE_RATE:
        original = _to_mono(audio.read(start * audio.rate // SAMPLE_RATE, stop * audio.rate // SAMPLE_RATE))
        if samples.var() < MIN_IN_BAND_POWER * original.var():
            samples[:] = 0  # the residue of ultrasound would be normalized and labeled as an event
    return samples


def _to_mono(samples: Samples) -> Samples:
    """The first channel of Ambisonics (W) or of an array, whose mean cancels some directions; else the mean."""
    return samples[0] if len(samples) >= 4 and len(samples) != SURROUND_CHANNELS else samples.mean(axis=0)


def find_classes(roots: Sequence[Path], pattern: str) -> dict[str, list[Clip]]:
    """The clips of each class, from the subdirectory of that name in any of the `roots`."""
    by_name: dict[str, list[Path]] = {}
    for root in roots:
        if not root.is_dir():
            raise SeldError(f"{root}: no such directory")
        directories = [path for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX"))]
        if not directories:
            raise SeldError(f"{root}: has no subdirectories; put the clips of each class in a directory named after it")
        for directory in sorted(directories):
            by_name.setdefault(make_name_key(directory.name), []).append(directory)
    classes = {directories[0].name: directories for directories in by_name.values()}
    return {name: find_clips(classes[name], pattern) for name in sorted(classes, key=_make_numeric_key)}


def _make_numeric_key(name: str) -> tuple[str, str]:
    """A sort key that puts class_2 before class_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
