"""The code common to both sets: clips, their timing and levels, and the scene files."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile as sf
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import signal

RATE = 24_000
SAMPLES_PER_FRAME = 2_400  # of a label frame
FRAME_COUNT = 600  # label frames in a scene
MAX_CLIP_SECONDS = 8
MAX_SNR = 30  # dB

Array = NDArray[Any]
Row = tuple[int, ...]  # frame, class, track, azimuth, elevation and any distance


class Clip(NamedTuple):
    label: int
    audio: Array  # (samples,), at unit level
    active: Array  # (frames,), true where the clip is audible


def load_clip(path: Path, label: int = 0) -> Clip:
    """A clip, cut to the span of its frames that are within 25 dB of the loudest."""
    audio, file_rate = sf.read(path, always_2d=True)
    audio = signal.resample_poly(audio[: MAX_CLIP_SECONDS * file_rate].mean(1), RATE, file_rate)
    frames = audio[: len(audio) // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME].reshape(-1, SAMPLES_PER_FRAME)
    power = frames.var(1)
    active = power > power.max() * 10**-2.5
    loud = np.flatnonzero(active)
    for start, stop in itertools.pairwise(loud):
        active[start:stop] |= stop - start <= 4  # a short pause does not end a label
    span = slice(loud[0], loud[-1] + 1)
    audio = (frames[span] - frames[span].mean()).ravel() / np.sqrt(power[loud].mean())
    return Clip(label, audio.astype(np.float32), active[span])


def load_clips(events: Path, folds: str) -> list[Clip]:
    """The clips of the ESC `folds`, such as "123". The classes are the directories of `events`, sorted by name."""
    classes = sorted(path for path in events.iterdir() if path.is_dir())
    return [
        load_clip(path, label)
        for label, directory in enumerate(classes)
        for path in sorted(directory.glob(f"[{folds}]-*"))
    ]


def schedule_clips(rng: Generator, clips: Sequence[Clip]) -> Iterator[tuple[int, Clip]]:
    """Clips with their first frames, one after another with pauses, until one does not fit into the scene."""
    start = int(rng.integers(0, 30))
    while True:
        clip = clips[int(rng.integers(len(clips)))]
        if start + len(clip.active) > FRAME_COUNT:
            return
        yield start, clip
        start += len(clip.active) + int(rng.integers(3, 40))


def sample_noise_gain(rng: Generator, max_snr: float = MAX_SNR) -> np.float32:
    """The gain that puts noise of unit level 6 to `max_snr` dB below the events."""
    return np.float32(10 ** (-rng.uniform(6, max_snr) / 20))


def add_event(rng: Generator, mix: Array, event: Array, start: int) -> None:
    """Add `event` to `mix` at the frame `start`, with a gain within 5 dB. Both are (channels, samples)."""
    target = mix[:, start * SAMPLES_PER_FRAME : start * SAMPLES_PER_FRAME + event.shape[1]]
    target += event[:, : target.shape[1]] * np.float32(10 ** (rng.uniform(-5, 5) / 20))


def sample_peak_level(rng: Generator) -> float:
    """The peak of a scene: 1 to 12 dB below full scale."""
    return 10 ** (-rng.uniform(1, 12) / 20)


def write_scene(
    output_directory: Path, split: str, name: str, recordings: dict[str, Array], rows: Iterable[Sequence[object]]
) -> None:
    """Write the labels, and the (channels, samples) of each format, in the layout of TAU-NIGENS 2021."""
    for format_name in (*recordings, "metadata"):
        (output_directory / f"{format_name}_dev" / split).mkdir(parents=True, exist_ok=True)
    for format_name, audio in recordings.items():
        sf.write(output_directory / f"{format_name}_dev" / split / f"{name}.wav", audio.T, RATE, "PCM_16")
    lines = (",".join(map(str, row)) + "\n" for row in rows)
    (output_directory / "metadata_dev" / split / f"{name}.csv").write_text("".join(lines))
