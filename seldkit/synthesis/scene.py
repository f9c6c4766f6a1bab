"""One scene: choosing events, rendering them in a room, and labeling them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seldkit.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from seldkit.labels.frame_labels import Labels
from seldkit.labels.writer import to_stereo_labels
from seldkit.spatial.coordinates import to_polar
from seldkit.spatial.microphone import Microphone
from seldkit.synthesis.clip_library import Clip, is_steady, loop_samples, trim_silence
from seldkit.synthesis.degradation import add_capsule_errors, add_degradation, add_wind, limit_to_rate
from seldkit.synthesis.open_field import OpenField
from seldkit.synthesis.procedural import generate_distractor
from seldkit.synthesis.room import Receiver, Room, SourceTrajectory
from seldkit.util.types import Floats, Samples

LEVELS = (-6, 6)  # dB; the range of the level of an event, with its reverberation
INTERFERENCE_LEVELS = (-9, 5)  # dB; the same for unlabeled sounds
PEAK_LEVELS = (-12, -1)  # dBFS; the range of the peak level of a finished scene
PAUSES = (2, 35)  # frames between the events of one source
STEADY_FRAMES = (100, 6000)  # the range of the length of a steady event, which is drawn evenly in its logarithm

# Where level follows distance:
SOURCE_LEVELS = (-3, 3)  # dB; the range of the level that an event has at the reference distance
RECORDED_LEVELS = (-38, -32)  # dBFS; the range of that level in the files


@dataclass(frozen=True)
class SceneOptions:
    microphone: Microphone
    frame_count: int  # the length of a scene, in label frames
    polyphony: int = 3  # the most labeled events at once
    moving: float = 0.5  # the fraction of the events that move
    snr: tuple[float, float] = (6, 45)  # dB; the range of the ratio of an event to the noise
    distractors: float = 0.6  # the fraction of the scenes with unlabeled synthetic sounds
    degradation: float = 0.5  # the fraction of the scenes with device degradation
    distance: bool = False  # whether an event's level follows its distance
    is_stereo: bool = False  # whether the labels have the stereo layout of DCASE 2025
    steady: float = 0.15  # the fraction of the scenes whose first source loops each steady clip for up to minutes
    wind: float = 0.4  # the fraction of the outdoor scenes with wind noise
    speed_octaves: float = 0  # the largest random change in the speed of a clip
    has_background: bool = True  # whether a degraded scene may have an unlabeled steady sound from one direction


class SceneEvent(NamedTuple):
    start: int  # the first label frame
    samples: Samples  # mono, at the level that `trajectory` renders
    active: NDArray[np.bool_]  # for each of its label frames
    class_id: int | None  # None for an unlabeled sound
    source: int
    trajectory: SourceTrajectory


def make_scene(
    room: Room,
    classes: Sequence[Sequence[Clip]],
    interference: Sequence[Clip],
    options: SceneOptions,
    rng: np.random.Generator,
) -> tuple[Samples, Labels]:
    """Return audio (channels, samples) and its labels, which have a distance too."""
    receiver = make_receiver(options, rng)
    events = draw_events(room, receiver, classes, interference, options, rng)
    return render_events(events, room, receiver, options, rng)[0], _build_labels(events, options)


def make_receiver(options: SceneOptions, rng: np.random.Generator) -> Receiver:
    device = options.microphone
    return Receiver(device, rng, device.perturb_geometry(rng) if options.degradation else None)


def draw_events(
    room: Room,
    receiver: Receiver,
    classes: Sequence[Sequence[Clip]],
    interference: Sequence[Clip],
    options: SceneOptions,
    rng: np.random.Generator,
) -> list[SceneEvent]:
    """Each of up to `polyphony` sources plays one event after another.

    Unlabeled sounds play on one more source: `interference`, distractors, or half of each.
    """
    events = []
    class_ids = [class_id for class_id, clips in enumerate(classes) if clips]
    source_count = int(rng.integers(1, options.polyphony + 1))
    distracted, has_steady_source = rng.random() < options.distractors, rng.random() < options.steady
    for source in range(source_count + 1 if interference or distracted else source_count):
        labeled, is_looped = source < source_count, has_steady_source and source == 0
        start = int(rng.integers(min(PAUSES[1], options.frame_count // 3) + 1))
        if is_looped and rng.random() < 0.5:  # it was running before the recording began
            start = 0
        while start < options.frame_count:
            class_id = class_ids[rng.integers(len(class_ids))]
            clips = classes[class_id] if labeled else interference
            if not labeled and distracted and (not clips or rng.random() < 0.5):
                samples, active = trim_silence(generate_distractor(rng))
            else:
                samples, active = clips[int(rng.integers(len(clips)))].draw_segment(rng, options.speed_octaves)
            is_moving = rng.random() < options.moving
            if is_looped and is_steady(samples):
                frame_count = min(round(np.exp(rng.uniform(*np.log(STEADY_FRAMES)))), options.frame_count - start)
                samples, active, is_moving = loop_samples(samples, frame_count, rng), np.ones(frame_count, bool), False
            active = active[: options.frame_count - start]
            if len(active):
                trajectory = room.draw_trajectory(len(active), is_moving, receiver, rng)
                samples = samples[: len(active) * SAMPLES_PER_FRAME] * _draw_event_gain(
                    trajectory, labeled, options, rng
                )
                events.append(SceneEvent(start, samples, active, class_id if labeled else None, source, trajectory))
            start += len(active) + int(rng.integers(*PAUSES))
    return events


def render_events(
    events: Sequence[SceneEvent], room: Room, receiver: Receiver, options: SceneOptions, rng: np.random.Generator
) -> tuple[Samples, float]:
    """The recorded audio (channels, samples) of `events` over noise, and the gain that the recorder applied."""
    noise_power = 10 ** (-rng.uniform(*options.snr) / 10)  # between pink and brown, below an event of unit level
    audio = receiver.generate_diffuse_noise(
        options.frame_count * SAMPLES_PER_FRAME, noise_power, rng.uniform(1, 2), rng.uniform(50, 600)
    )
    for event in events:
        wet = event.trajectory.render(event.samples)
        target = audio[:, event.start * SAMPLES_PER_FRAME :][:, : wet.shape[1]]
        target += wet[:, : target.shape[1]]
    if isinstance(room, OpenField) and room.is_outdoors and rng.random() < options.wind:
        add_wind(audio, rng)
    return audio, _apply_device(audio, receiver, options, rng)


def _draw_event_gain(
    trajectory: SourceTrajectory, labeled: bool, options: SceneOptions, rng: np.random.Generator
) -> float:
    levels = (SOURCE_LEVELS if options.distance else LEVELS) if labeled else INTERFERENCE_LEVELS
    return 10 ** (rng.uniform(*levels) / 20) * (trajectory.distance_gain if options.distance else 1)


def _apply_device(audio: Samples, receiver: Receiver, options: SceneOptions, rng: np.random.Generator) -> float:
    """Change the ideal scene `audio` in place to what the device records, and return the gain."""
    device = receiver.device
    if receiver.perturbed_microphone is not device:
        add_capsule_errors(audio, rng)
    if rng.random() < options.degradation:
        add_degradation(audio, device, rng, options.has_background)
    if device.sample_rate and device.sample_rate < SAMPLE_RATE:
        limit_to_rate(audio, device.sample_rate)
    peak = max(audio.max(), -audio.min(), 1e-9)
    if options.distance:  # the level in the file indicates the distance too, unless it would clip
        gain = min(10 ** (rng.uniform(*RECORDED_LEVELS) / 20), 10 ** (PEAK_LEVELS[1] / 20) / peak)
    else:
        gain = 10 ** (rng.uniform(*PEAK_LEVELS) / 20) / peak
    audio *= gain
    return gain


def _make_label_rows(event: SceneEvent) -> Floats:
    """Rows of frame, class, source, x, y and z."""
    assert event.class_id is not None
    frames = np.flatnonzero(event.active)
    positions = np.broadcast_to(event.trajectory.positions, (len(event.active), 3))[frames]
    return np.column_stack([*np.broadcast_arrays(event.start + frames, event.class_id, event.source), positions])


def _build_labels(events: Sequence[SceneEvent], options: SceneOptions) -> Labels:
    """Labels in integer degrees and centimeters, projected into the DOA range of the microphone."""
    labeled = [event for event in events if event.class_id is not None]
    rows, device = np.concatenate([np.zeros((0, 6)), *map(_make_label_rows, labeled)]), options.microphone
    positions, is_stereo = rows[:, 3:], options.is_stereo
    directions = positions if is_stereo else device.project_directions(positions)  # `onscreen` needs the true direction
    labels = Labels.from_rows(np.column_stack([rows[:, :3], *np.rint(to_polar(directions))]))
    labels = replace(labels, distance=np.linalg.norm(positions, axis=1).round(2)).sort_by_frame()
    return to_stereo_labels(labels) if is_stereo else labels
