"""`synth`: write a synthetic data set, laid out as the DCASE sets are."""

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from seldkit.audio.encodings import CONTAINERS
from seldkit.audio.writer import write_array
from seldkit.constants import FRAME_RATE, MICROPHONE_FILE, SAMPLE_RATE, FormatName, FormatSource, LayoutName
from seldkit.errors import SeldError, format_option
from seldkit.labels.class_list import CLASS_FILE
from seldkit.labels.layouts import LAYOUTS
from seldkit.labels.writer import format_labels
from seldkit.outputs.paths import is_output_file
from seldkit.outputs.policy import Group, Output, Outputs
from seldkit.spatial.formats import MICROPHONES, Format, find_format, serialize_format
from seldkit.spatial.microphone import Microphone
from seldkit.synthesis.clip_library import find_classes, find_clips, make_built_in_clips
from seldkit.synthesis.environments import Environments
from seldkit.synthesis.measured_rooms import load_rooms
from seldkit.synthesis.room import Room
from seldkit.synthesis.scene import SceneOptions, make_scene
from seldkit.synthesis.splits import SPLITS, SceneId, assign_rooms, count_scenes, merge_empty_splits, partition_clips
from seldkit.util.files import StrPath, find_files, to_path_list
from seldkit.util.parallel import run_batch
from seldkit.util.validation import choose_seed, require_range, validate_arguments

log = logging.getLogger(__name__)

MAX_SCENES, MAX_SECONDS, MAX_POLYPHONY = 100_000, 600, 16
DECAY_LIMITS, SNR_LIMITS = (0, 10), (-40, 200)  # s, dB
GROUP = Group("")  # the entire data set is committed at once
MAX_CHANNEL_SECONDS = 4800  # a scene's length times its channels; it is held in memory, and this much takes 460 MB


@validate_arguments
def synth(
    out: StrPath,
    *,
    events: StrPath | Iterable[StrPath] | None = None,
    match: str = "*",
    interference: StrPath | Iterable[StrPath] | None = None,
    format: FormatSource = FormatName.FOA,
    rooms: StrPath | Iterable[StrPath] | None = None,
    rooms_format: FormatSource | None = None,
    simulated: float = 0,
    scenes: int = 100,
    seconds: float = 60,
    split: Sequence[float] = (80, 10, 10),
    polyphony: int = SceneOptions.polyphony,
    moving: float = SceneOptions.moving,
    distractors: float = SceneOptions.distractors,
    flaws: float = SceneOptions.degradation,
    decay: float | tuple[float, float] | None = None,
    outdoor: float | None = None,
    dry: float | None = None,
    wind: float = SceneOptions.wind,
    steady: float = SceneOptions.steady,
    snr: float | tuple[float, float] = SceneOptions.snr,
    distance: bool = False,
    seed: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a labeled data set of clips played in simulated or measured rooms, and outdoors.

    Args:
        out: The data set's directory.
        events: Directories with a subdirectory of mono clips for each class. Default: built-in sounds.
        match: A glob that selects among those clips.
        interference: Directories of clips that are played without labels.
        format: The microphone.
        rooms: Measured rooms: SOFA files, directories of those, or tables of impulse responses.
        rooms_format: What their channels mean. Default: `format`.
        simulated: The fraction of scenes in simulated rooms, if there are measured ones.
        scenes: The number of scenes in all splits.
        seconds: The length of a scene.
        split: The proportions of training, validation and test, which share no clip and no room.
        polyphony: The maximum number of simultaneous labeled events.
        moving: The fraction of events that move.
        distractors: The fraction of scenes with unlabeled synthetic sounds.
        flaws: The fraction of scenes with hum, hiss, band limits and channel errors.
        decay: The RT60 of simulated rooms in seconds, or its range. Default: (0.2, 1.5).
        outdoor: The fraction of simulated scenes in open fields. Default: 0.2, or 0 with `decay` or `distance`.
        dry: The fraction of simulated scenes without reflections. Default: 0.1, or 0 with `decay` or `distance`.
        wind: The fraction of outdoor scenes with wind noise.
        steady: The fraction of scenes in which one source loops its steady clips, for 10 s up to the entire scene.
        snr: The signal-to-noise ratio in dB, or its range.
        distance: Make level and reverberation depend on distance, and label it. Always set for stereo.
        seed: Default: random, and logged.
        overwrite: Also replace files that were edited, or that synth did not write.

    Returns:
        The paths of the audio files.

    Raises:
        SeldError: For an invalid argument or input, or a conflict with an existing file.
    """
    out, scene_format = Path(out), find_format(format)
    microphone, responses_format = scene_format.microphone, find_format(rooms_format) or scene_format
    is_output_file(out, suffixes=())
    if rooms is None and (rooms_format is not None or simulated):
        name = "simulated" if simulated else "rooms_format"
        raise SeldError(f"{format_option(name)} needs {format_option('rooms')}; add that")
    if events is None and match != "*":
        raise SeldError(f"{format_option('match')} selects among the clips of {format_option('events')}; add that")
    _validate_formats(scene_format, responses_format)
    if len(split) != len(SPLITS) or not (min(split) >= 0 and 0 < sum(split) < math.inf):
        raise SeldError(f"{format_option('split')} must be three proportions, such as 80:10:10, got {list(split)}")
    require_range("scenes", scenes, 1, MAX_SCENES)
    require_range("seconds", seconds, 0.1, min(MAX_SECONDS, MAX_CHANNEL_SECONDS // microphone.channel_count))
    require_range("polyphony", polyphony, 1, MAX_POLYPHONY)
    fractions = {"moving": moving, "simulated": simulated, "distractors": distractors, "flaws": flaws, "wind": wind}
    for name, value in (fractions | {"steady": steady, "outdoor": outdoor or 0, "dry": dry or 0}).items():
        require_range(name, value, 0, 1)
    snr_range, seed = _to_range("snr", snr, SNR_LIMITS), choose_seed(seed)
    is_stereo = microphone.directory == LayoutName.STEREO
    layout = LAYOUTS[LayoutName.STEREO if is_stereo else LayoutName.POLAR_DIST_CM if distance else LayoutName.POLAR]
    distance, frame_count = distance or is_stereo, math.ceil(round(seconds * FRAME_RATE, 6))
    options = SceneOptions(
        microphone, frame_count, polyphony, moving, snr_range, distractors, flaws, distance, is_stereo, steady, wind
    )
    decay_range = None if decay is None else _to_range("decay", decay, DECAY_LIMITS)
    environments = Environments.from_options(decay_range, outdoor, dry, distance)

    # The splits, each room and each scene have their own generator, so the order of the threads does not matter.
    split_rng = np.random.default_rng([seed, 0])
    counts = count_scenes(scenes, split)
    by_class = make_built_in_clips(seed) if events is None else find_classes(to_path_list(events), match)
    event_clips = {name: partition_clips(clips, counts, split_rng) for name, clips in by_class.items()}
    other_clips = partition_clips(
        [] if interference is None else find_clips(to_path_list(interference)), counts, split_rng
    )
    counts = merge_empty_splits(counts, event_clips)
    measured = [] if rooms is None else load_rooms(to_path_list(rooms), responses_format, distance)
    scene_ids = assign_rooms(counts, len(measured), simulated, split_rng)
    for name, is_set in {"decay": decay is not None, "outdoor": outdoor, "dry": dry}.items():
        if is_set and all(scene.measured is not None for scene in scene_ids):
            raise SeldError(
                f"{format_option(name)} applies to simulated rooms, and all scenes are in measured ones; "
                f"remove it, or raise {format_option('simulated')}"
            )
    paths = {scene: _make_scene_paths(out, scene, microphone) for scene in scene_ids}
    outputs = Outputs("synth", out, overwrite=overwrite)
    writes_microphone_file = _plan_microphone_file(outputs, scene_format)
    _plan_scene_files(outputs, [path for scene_paths in paths.values() for path in scene_paths])

    def write_scene(scene: SceneId) -> list[Path]:
        room: Room
        if scene.measured is None:
            room = environments.draw_room(np.random.default_rng([seed, 1, scene.room]))
        else:
            room = measured[scene.measured]
        rng = np.random.default_rng([seed, 2, SPLITS.index(scene.split), scene.index])
        classes = [by_split[scene.split] for by_split in event_clips.values()]
        audio, labels = make_scene(room, classes, other_clips[scene.split], options, rng)
        *audio_paths, label_path = paths[scene]
        for path, part, channels in zip(audio_paths, microphone.parts, np.split(audio, len(audio_paths)), strict=True):
            samples = channels[:, : round(seconds * SAMPLE_RATE)]
            write_array(path, samples, SAMPLE_RATE, "PCM_16", outputs.stage, Format.from_microphone(part))
        outputs.write_text(label_path, format_labels(labels, layout))
        return audio_paths

    with outputs:
        if writes_microphone_file:
            outputs.write_text(out / MICROPHONE_FILE, serialize_format(scene_format))
        written = [path for audio_paths in run_batch(write_scene, list(paths), "synthesizing") for path in audio_paths]
        # The class list is written last, so that a Makefile can use it as the target for the entire set.
        outputs.write_text(out / CLASS_FILE, "".join(f"{name}\n" for name in by_class))
    log.info("%s: %s scenes of %g s", out, ", ".join(f"{count} {name}" for name, count in counts.items()), seconds)
    return written


def _validate_formats(scene_format: Format, responses_format: Format) -> None:
    hint = f"change {format_option('format')}"
    if scene_format.conversion is not None:
        raise SeldError(f"synth writes Ambisonics as {scene_format.microphone}, not as {scene_format}; {hint}")
    if responses_format.microphone != scene_format.microphone:
        raise SeldError(f"responses in {responses_format} cannot give scenes in {scene_format}; {hint}")


def _to_range(name: str, value: float | tuple[float, float], limits: tuple[float, float]) -> tuple[float, float]:
    low, high = value if isinstance(value, tuple) else (value, value)
    if not limits[0] <= low <= high <= limits[1]:
        raise SeldError(f"{format_option(name)} must be a value or an ascending range within {limits}, got {value}")
    return low, high


def _make_scene_paths(out: Path, scene: SceneId, microphone: Microphone) -> list[Path]:
    """The audio file for each part of the microphone, followed by the label file."""
    stem = f"fold{SPLITS.index(scene.split) + 1}_room{scene.room}_mix{scene.index + 1:03}"
    audio = [out / f"{part.directory}_dev" / f"dev-{scene.split}" / f"{stem}.wav" for part in microphone.parts]
    return [*audio, out / "metadata_dev" / f"dev-{scene.split}" / f"{stem}.csv"]


def _plan_microphone_file(outputs: Outputs, format: Format) -> bool:
    """Plan the file that describes the microphone, and return whether it is to be written. An equal one is kept."""
    path = outputs.directory / MICROPHONE_FILE
    is_foreign = path.exists() and not outputs.is_managed(path)
    if is_foreign and find_format(path) == format:
        return False
    if is_foreign or not format.is_detectable:
        outputs.plan(Output(path, GROUP))
    return is_foreign or not format.is_detectable


def _plan_scene_files(outputs: Outputs, paths: Sequence[Path]) -> None:
    """Other audio or labels in the same directories are conflicts, since they would become part of the data set."""
    for path in [*paths, outputs.directory / CLASS_FILE]:
        outputs.plan(Output(path, GROUP))
    directories = [outputs.directory / f"{name}_dev" for name in (*MICROPHONES, "metadata")]
    for directory in filter(Path.is_dir, directories):
        for path in find_files(directory, {".csv", *CONTAINERS}):
            if not outputs.is_managed(path):
                outputs.report_conflict(path, "was not written by synth, or has changed since")
