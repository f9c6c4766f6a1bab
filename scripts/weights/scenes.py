"""The pretraining scenes: synthetic sound classes in simulated rooms and outdoors, for several microphones."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from scripts.weights.sounds import generate_sound
from seldkit.audio.reader import open_audio
from seldkit.audio.writer import write_array
from seldkit.constants import FRAME_RATE, SAMPLE_RATE
from seldkit.datasets.discovery import Recording
from seldkit.datasets.format_resolver import SceneAudio
from seldkit.labels.frame_labels import Labels
from seldkit.spatial.formats import find_format
from seldkit.synthesis.clip_library import Clip
from seldkit.synthesis.environments import Environments
from seldkit.synthesis.scene import SceneOptions, make_scene
from seldkit.training.corpus import Scene
from seldkit.util.parallel import get_cpu_count

CLASS_COUNT, CLIP_COUNT = 64, 24  # the clip count is per class
EXAMPLE_COUNTS = {"foa": 3, "mic": 1, "respeaker4": 1, "stereo": 1}  # per batch
SECONDS = 30  # per scene; each scene has a different room
ENVIRONMENTS = Environments(decay=(0.15, 2.2), outdoor=0.15, dry=0.08)


def write_scenes(directory: Path, count: int) -> dict[str, list[Scene]]:
    """The scenes of each microphone: `count` for each of its examples in a batch."""
    formats = [format for format, examples in EXAMPLE_COUNTS.items() for _ in range(examples * count)]
    os.environ["OMP_NUM_THREADS"] = "1"  # each process has one core
    with ProcessPoolExecutor(get_cpu_count(), get_context("spawn")) as pool:
        list(pool.map(partial(_write_clips, directory), range(CLASS_COUNT)))
        written = list(pool.map(partial(_write_scene, directory), formats, range(len(formats))))
    scenes: dict[str, list[Scene]] = {format: [] for format in EXAMPLE_COUNTS}
    for format, (path, labels) in zip(formats, written, strict=True):
        recording = Recording(path, directory, labels=None, microphone=None, scene=path.stem)
        scenes[format].append(Scene(recording, SceneAudio((open_audio(path),)), labels))
    return scenes


def _get_clip_path(directory: Path, class_index: int, clip_index: int) -> Path:
    return directory / f"class{class_index}_{clip_index}.wav"


def _write_clips(directory: Path, class_index: int) -> None:
    for clip_index in range(CLIP_COUNT):
        sound = generate_sound(class_index, np.random.default_rng([class_index, clip_index]))
        path = _get_clip_path(directory, class_index, clip_index)
        write_array(path, sound[None].astype(np.float32), SAMPLE_RATE, "PCM_16")


@cache
def list_clips(directory: Path) -> list[list[Clip]]:
    def make_clip(path: Path) -> Clip:
        return Clip(path, lambda _: open_audio(path).read()[0])

    paths = [[_get_clip_path(directory, row, column) for column in range(CLIP_COUNT)] for row in range(CLASS_COUNT)]
    return [list(map(make_clip, row)) for row in paths]


def _write_scene(directory: Path, format: str, index: int) -> tuple[Path, Labels]:
    """Write one scene. Each event is labeled with its class, and again with a last class that matches every sound."""
    microphone, rng = find_format(format).microphone, np.random.default_rng(index)
    # Every sound with a direction is labeled, since the last class must match a machine that never stops.
    options = SceneOptions(
        microphone, SECONDS * FRAME_RATE, moving=0.4, distractors=0, steady=0.3, has_background=False
    )
    options = replace(options, snr=(6, 30) if rng.random() < 0.6 else (20, 55))
    audio, labels = make_scene(ENVIRONMENTS.draw_room(rng), list_clips(directory), [], options, rng)
    path = directory / f"scene{index}.wav"
    write_array(path, audio, SAMPLE_RATE, "PCM_16")
    duplicated = labels.select(np.tile(np.arange(len(labels)), 2))
    class_ids = np.append(labels.class_id, np.full(len(labels), CLASS_COUNT))
    return path, replace(duplicated, class_id=class_ids).sort_by_frame()
