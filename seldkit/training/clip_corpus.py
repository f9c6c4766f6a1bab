"""Training data from directories of clips: loading them with any background, and rendering the validation scenes."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten

import numpy as np

from seldkit.audio.reader import open_audio
from seldkit.audio.writer import write_array
from seldkit.constants import FRAME_RATE, SAMPLE_RATE, FormatName
from seldkit.datasets.discovery import Recording, find_recordings
from seldkit.datasets.format_resolver import (
    FormatResolver,
    SceneAudio,
    choose_format,
    group_scene_files,
    open_scene_audio,
)
from seldkit.errors import SeldError, format_option
from seldkit.labels.class_list import Classes, ClassList
from seldkit.spatial.formats import Format, find_format
from seldkit.synthesis.clip_library import Clip, find_classes, open_clips
from seldkit.training.clip_scenes import ClipScenes
from seldkit.training.corpus import Corpus, Scene
from seldkit.training.recipe import Recipe
from seldkit.util.parallel import run_batch
from seldkit.util.text import format_count

log = logging.getLogger(__name__)

VALIDATION_SCENE_SECONDS = 10
VALIDATION_SCENE_COUNTS = (2, 48)  # the limits; between them, the count follows the length of the run
STEPS_PER_VALIDATION_SCENE, VALIDATION_SCENES_PER_MINUTE = 20, 10
MAX_CLIP_CHANNELS = 2  # a background with more channels must be a recording of the microphone


@dataclass(frozen=True)
class ClipCorpus(Corpus):
    """It has no `train` scenes, since every step renders its own. The validation scenes play the same clips."""

    scenes: ClipScenes
    inputs: dict[str, list[Recording]]

    @property
    def has_distance(self) -> bool:
        return self.scenes.distance

    def list_inputs(self) -> dict[str, list[Recording]]:
        return self.inputs

    def compute_checksums(self) -> dict[str, dict[str, int]]:
        """Hash the names and sizes of the files. Decoded samples may differ between machines."""
        checksums = {
            f"{role} file {recording.scene}": zlib.crc32(str(recording.path.stat().st_size).encode())
            for role, recordings in self.inputs.items()
            for recording in recordings
        }
        return {"data": checksums}


def load_clip_corpus(
    roots: Sequence[Path],
    background: Sequence[Path],
    recipe: Recipe,
    validation_directory: Path,
    classes: Classes | None,
    distance: bool | None,
) -> ClipCorpus:
    """Write validation scenes into `validation_directory`. By default only stereo has `distance`, as in `synth`."""
    if recipe.train_folds or recipe.val_folds:
        raise SeldError(
            f"{roots[0]}: clips have no folds; omit {format_option('train_folds')} and {format_option('val_folds')}"
        )
    explicit_format = find_format(recipe.format)
    recordings = find_recordings(background, format=explicit_format) if background else []
    format, backgrounds, interference = _load_background(recordings, explicit_format)
    by_class = _order_classes(find_classes(roots, "*"), ClassList.resolve(classes), roots[0])
    distance = format.is_stereo if distance is None else distance
    scenes = ClipScenes(
        format.microphone, list(by_class.values()), interference, backgrounds, distance, recipe.clip_speed
    )
    sources = {clip.source for clips in by_class.values() for clip in clips}
    inputs = {"training": [recording for recording in find_recordings(roots) if recording.path in sources]}

    def write_scene(index: int) -> Scene:
        rng = np.random.default_rng([recipe.seed or 0, index, 4])
        audio, labels = scenes.render_scene(VALIDATION_SCENE_SECONDS * FRAME_RATE, rng)
        path = validation_directory / f"scene{index:03}.wav"
        write_array(path, audio, SAMPLE_RATE, "PCM_16")
        recording = Recording(path, validation_directory, labels=None, microphone=None, scene=path.stem)
        return Scene(recording, SceneAudio((open_audio(path),)), labels)

    val = run_batch(write_scene, range(_count_validation_scenes(recipe)), "rendering validation scenes")
    log.info("format: %s, classes: %d (%s)", format, len(by_class), shorten(", ".join(by_class), 200))
    log.info("training: %s, in new scenes at every step", format_count(len(sources), "clip"))
    log.info("validation: other scenes of the same clips, so scores will be optimistic")
    groups = {scene.recording.scene: "the validation scenes" for scene in val}
    inputs |= {"background": recordings} if recordings else {}
    return ClipCorpus(format, tuple(by_class), [], val, groups, scenes, inputs)


def _load_background(
    recordings: Sequence[Recording], explicit_format: Format | None
) -> tuple[Format, list[SceneAudio], list[Clip]]:
    """Return the model's format, the `recordings` that are in it, and the others as clips."""
    channel_counts = {recording: open_audio(recording.path).channels for recording in recordings}
    spatial = [recording for recording in recordings if channel_counts[recording] > MAX_CLIP_CHANNELS]
    format = explicit_format or (choose_format(spatial) if spatial else find_format(FormatName.FOA))
    if format.microphone.channel_count == MAX_CLIP_CHANNELS:
        spatial = [recording for recording in recordings if channel_counts[recording] >= MAX_CLIP_CHANNELS]
    resolver = FormatResolver(spatial, explicit_format, format)
    groups = group_scene_files(spatial, format.microphone)
    opened = run_batch(lambda files: open_scene_audio(files, format.microphone, resolver), groups, "checking the data")
    clip_paths = sorted(recording.path for recording in set(recordings) - set(spatial))
    return format, opened, open_clips(clip_paths)


def _order_classes(by_class: dict[str, list[Clip]], explicit: ClassList, root: Path) -> dict[str, list[Clip]]:
    """Put the classes into the order of the user's class list, if there is one."""
    if not explicit:
        return by_class
    ordered: dict[str, list[Clip]] = {name: [] for name in explicit}
    for name, clips in by_class.items():
        if (index := explicit.index_of(name)) is None:
            raise SeldError(f"{root}: has clips of {name!r}, which the class list lacks; add it, or move the clips")
        ordered[explicit[index]] = clips
    return ordered


def _count_validation_scenes(recipe: Recipe) -> int:
    limits = [VALIDATION_SCENE_COUNTS[1]]
    limits += [recipe.steps // STEPS_PER_VALIDATION_SCENE] if recipe.steps else []
    limits += [int(recipe.minutes * VALIDATION_SCENES_PER_MINUTE)] if recipe.minutes else []
    return max(min(limits), VALIDATION_SCENE_COUNTS[0])
