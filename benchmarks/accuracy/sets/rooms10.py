"""Rooms10: ESC-10 in simulated rooms. No clip or room is in two splits, and all variants have the same events.

Outdoor10 has open fields in place of the rooms, and Rooms50 has the clips of ESC-50.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng
from scipy import signal

from benchmarks.accuracy.sets import scenes
from benchmarks.accuracy.sets.microphones import (
    Microphone,
    OpenArray,
    compute_tetrahedron_responses,
    generate_diffuse_noise,
    to_unit_vectors,
)
from benchmarks.accuracy.sets.open_field import OpenField
from benchmarks.accuracy.sets.scenes import FRAME_COUNT, SAMPLES_PER_FRAME, Array, Clip, Row
from benchmarks.accuracy.sets.shoebox import Shoebox

Room = Shoebox | OpenField


class Split(NamedTuple):
    name: str
    fold: int  # in the names of the files
    esc_folds: str
    room_count: int


SPLITS = Split("dev-train", 1, "123", 12), Split("dev-val", 5, "4", 3), Split("dev-test", 6, "5", 5)
ELEVATIONS = -40, 40
PLANAR_ELEVATIONS = 0, 45  # a horizontal array cannot distinguish up from down
OUTDOOR_ELEVATIONS = 0, 40
OUTDOOR_MAX_SNR = 45  # dB
STEREO_HEADER = "frame", "class", "source", "azimuth", "distance", "onscreen"


def render_static(room: Room, audio: Array, offset: Array, tail: Array, mic: Microphone | None) -> Array:
    """Add the early response of a source at `offset` to its reverberant `tail`: (channels, samples)."""
    early = signal.fftconvolve(audio[None], room.compute_early_response(offset, mic), axes=1)
    tail[:, : early.shape[1]] += early
    return tail


def render_moving(room: Room, audio: Array, offsets: Array, tail: Array, mic: Microphone | None) -> Array:
    """As `render_static`, for a source that crossfades from each of `offsets` to the next within a frame."""
    padded = np.pad(audio, SAMPLES_PER_FRAME)
    fade = signal.windows.hann(2 * SAMPLES_PER_FRAME, sym=False).astype(np.float32)
    wet = np.pad(tail, ((0, 0), (SAMPLES_PER_FRAME, SAMPLES_PER_FRAME)))
    for frame, offset in enumerate(offsets):
        grain = padded[None, frame * SAMPLES_PER_FRAME : (frame + 2) * SAMPLES_PER_FRAME] * fade
        early = signal.fftconvolve(grain, room.compute_early_response(offset, mic), axes=1)
        wet[:, frame * SAMPLES_PER_FRAME : frame * SAMPLES_PER_FRAME + early.shape[1]] += early
    return wet[:, SAMPLES_PER_FRAME:]


def render_event(
    rng: Generator, room: Room, clip: Clip, mic: Microphone | None, elevations: tuple[int, int]
) -> tuple[Array, Array, float, float]:
    """A clip, static or circling the receiver: its audio, azimuth per frame, elevation and distance."""
    edge_count = len(clip.active) + 1
    speed = rng.choice([0, 0, 0, 10, 20, 40]) * rng.choice([-1, 1])  # degrees per second
    azimuths = rng.uniform(-180, 180) + speed * 0.1 * np.arange(edge_count)
    elevation = rng.uniform(*elevations)
    trajectory = to_unit_vectors(np.radians(azimuths), np.full(edge_count, np.radians(elevation)))
    distance = min(rng.uniform(1, 3), room.compute_max_distance(trajectory))
    tail = signal.fftconvolve(clip.audio[None], room.generate_tail(rng, distance, mic), axes=1)
    if speed:
        wet = render_moving(room, clip.audio, trajectory * distance, tail, mic)
    else:
        wet = render_static(room, clip.audio, trajectory[0] * distance, tail, mic)
    return wet, azimuths[:-1] + speed * 0.05, elevation, distance


def generate_ambience(rng: Generator, mic: Microphone | None) -> Array:
    """Diffuse noise of unit level that falls with frequency."""
    repeat_count = 6 if isinstance(mic, OpenArray) else 1  # this noise dominates the rendering time
    length = FRAME_COUNT * SAMPLES_PER_FRAME // repeat_count
    noise = np.tile(generate_diffuse_noise(rng, np.ones(length), mic)[:, :length], repeat_count)
    colored = signal.lfilter([1], [1, -rng.uniform(0.8, 0.98)], noise)
    return (colored / colored[0].std()).astype(np.float32)


def render_scene(
    rng: Generator, room: Room, clips: Sequence[Clip], mic: Microphone | None, elevations: tuple[int, int]
) -> tuple[dict[str, Array], list[Row]]:
    """One minute with up to three sources at once, as "foa" and any "mic", and its labels with distances in cm."""
    max_snr = OUTDOOR_MAX_SNR if isinstance(room, OpenField) else scenes.MAX_SNR
    mix = generate_ambience(rng, mic) * scenes.sample_noise_gain(rng, max_snr)
    rows: list[Row] = []
    for track in range(rng.integers(1, 4)):
        for start, clip in scenes.schedule_clips(rng, clips):
            wet, azimuths, elevation, distance = render_event(rng, room, clip, mic, elevations)
            scenes.add_event(rng, mix, wet, start)
            for frame in np.flatnonzero(clip.active).tolist():
                azimuth = (round(azimuths[frame]) + 180) % 360 - 180
                rows.append((start + frame, clip.label, track, azimuth, round(elevation), round(distance * 100)))
    peak = scenes.sample_peak_level(rng)
    formats = {"foa": mix[:4], "mic": mix[4:]} if mic else {"foa": mix}
    return {name: audio * (peak / np.abs(audio).max()) for name, audio in formats.items()}, sorted(rows)


def render_array_scene(
    rng: Generator, device_rng: Generator, room: Room, clips: Sequence[Clip], array: Path
) -> tuple[dict[str, Array], list[Row]]:
    """A scene recorded by a perturbed open array, with sensor noise 45 dB below the signal."""
    positions = np.loadtxt(array, delimiter=",", skiprows=1)
    is_planar = np.ptp(positions[:, 2]) == 0
    recordings, rows = render_scene(
        rng, room, clips, OpenArray(positions, device_rng), PLANAR_ELEVATIONS if is_planar else ELEVATIONS
    )
    audio = recordings["mic"]
    return {"mic": audio + device_rng.normal(0, audio.std() * 10 ** (-45 / 20), audio.shape)}, rows


def convert_to_stereo(foa: Array, rows: Sequence[Row]) -> tuple[Array, list[Row]]:
    """Two cardioids that face left and right, and labels with azimuths folded to the front, as in DCASE 2025."""
    folded: list[Row] = [
        (frame, label, track, int(np.sign(azimuth) * min(abs(azimuth), 180 - abs(azimuth))), distance, 0)
        for frame, label, track, azimuth, _, distance in rows
    ]
    return np.stack([foa[0] + foa[1], foa[0] - foa[1]]) / 2, folded


def write_dataset(
    output_directory: Path,
    events: Path,
    *,
    mic: bool = False,
    array: Path | None = None,
    stereo: bool = False,
    distance: bool = False,
    outdoor: bool = False,
    seed: int = 0,
    file_counts: Sequence[int] = (60, 15, 30),
) -> None:
    """Write the set in FOA, with `file_counts` scenes per split. `events` has one directory of clips per class.

    `mic` adds the DCASE tetrahedron. `array`, a CSV of x,y,z in meters, or `stereo` replaces FOA.
    `distance` adds that column to the labels; stereo always has it. `outdoor` replaces the rooms with open
    fields, and is for FOA or `mic` without distances.
    """
    room_type, elevations = (OpenField, OUTDOOR_ELEVATIONS) if outdoor else (Shoebox, ELEVATIONS)
    for split, count in zip(SPLITS, file_counts, strict=True):
        clips = scenes.load_clips(events, split.esc_folds) if count else []
        for index in range(count):
            room = room_type(default_rng([seed, split.fold, index % split.room_count]))
            rng = default_rng([seed, split.fold, index, 1])
            if array:
                recordings, rows = render_array_scene(
                    rng, default_rng([seed, split.fold, index, 2]), room, clips, array
                )
            else:
                recordings, rows = render_scene(
                    rng, room, clips, compute_tetrahedron_responses if mic else None, elevations
                )
            name = f"fold{split.fold}_room{index % split.room_count + 1}_mix{index + 1:03}"
            if stereo:
                audio, rows = convert_to_stereo(recordings["foa"], rows)
                scenes.write_scene(output_directory, split.name, name, {"stereo": audio}, [STEREO_HEADER, *rows])
            else:
                scenes.write_scene(
                    output_directory, split.name, name, recordings, rows if distance else [row[:5] for row in rows]
                )
