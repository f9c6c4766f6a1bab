"""The training and validation scenes of a run: loading, splitting and validating them."""

import logging
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from seldkit.constants import FRAME_RATE, SAMPLES_PER_FRAME, LayoutName
from seldkit.datasets.discovery import Recording, are_files_small, attach_class_lists, find_recordings, load_labels
from seldkit.datasets.format_resolver import (
    FormatResolver,
    SceneAudio,
    choose_format,
    group_scene_files,
    open_scene_audio,
)
from seldkit.datasets.holdout import choose_holdout_per_data_set
from seldkit.datasets.split_names import parse_split_name
from seldkit.datasets.splits import assign_splits, get_data_set_root, require_unambiguous_directories
from seldkit.errors import SeldError, capture_error, format_option, unwrap_result
from seldkit.labels.alignment import align_classes
from seldkit.labels.class_list import Classes, ClassList
from seldkit.labels.frame_labels import Labels
from seldkit.spatial.coordinates import to_polar, to_xyz
from seldkit.spatial.formats import Format, find_format
from seldkit.spatial.microphone import Microphone
from seldkit.training.recipe import Recipe
from seldkit.training.resume import CHECKSUM_PREFIXES, StoredSplit
from seldkit.util.iterables import group_by
from seldkit.util.parallel import run_batch
from seldkit.util.text import format_count

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scene:
    recording: Recording
    audio: SceneAudio
    labels: Labels  # sorted by frame and class

    @property
    def classes(self) -> set[int]:
        """The classes that have a label within the audio."""
        return set(self.labels.class_id[self.labels.frame < self.audio.frame_count].tolist())

    @property
    def data_set(self) -> str:
        """The root directory of the scene's data set."""
        return str(get_data_set_root(self.recording))

    @property
    def has_distance(self) -> bool:
        return self.labels.distance is not None and bool(self.labels.distance.any())

    def crop_labels(self, start: int, frame_count: int) -> Labels:
        """Return the labels of an example, with frames counted from `start`, and none beyond the end of the audio."""
        return self.labels.crop_frames(start, min(start + frame_count, self.audio.frame_count))

    def compute_checksum(self) -> int:
        """Hash the length, one audio frame, and the labels' frames, classes and directions. Runs store the result."""
        middle = self.audio.frame_count // 2 * SAMPLES_PER_FRAME
        samples = self.audio.parts[0].read(middle, middle + SAMPLES_PER_FRAME)
        columns = self.labels.frame, self.labels.class_id, self.labels.azimuth, self.labels.elevation
        arrays = np.array(self.audio.frame_count), samples, *columns
        return zlib.crc32(b"".join(array.tobytes() for array in arrays))

    def compute_extra_checksum(self) -> int:
        """Hash the label columns that `compute_checksum` omits. Checkpoint formats 1 and 2 lack the result."""
        labels, zeros = self.labels, np.zeros(len(self.labels))
        columns = [zeros if column is None else column for column in (labels.source, labels.distance, labels.onscreen)]
        return zlib.crc32(np.array(columns, np.float32).tobytes())


@dataclass(frozen=True)
class Corpus:
    format: Format
    classes: tuple[str, ...]
    train: list[Scene]
    val: list[Scene]
    validation_groups: Mapping[str, str]  # the group of a scene, by scene name; the default is its data set

    @property
    def has_distance(self) -> bool:
        return any(scene.has_distance for scene in self.train)

    def list_inputs(self) -> dict[str, list[Recording]]:
        """Return the user's recordings by their role, as the provenance lists them."""
        roles = {"training": self.train, "validation": self.val}
        return {role: [scene.recording for scene in scenes] for role, scenes in roles.items()}

    def group_validation_scenes(self) -> dict[str, list[Scene]]:
        """Return the scenes that are scored together, by group name. Groups without labels are skipped."""
        groups = group_by(self.val, lambda scene: self.validation_groups.get(scene.recording.scene, scene.data_set))
        return {name: scenes for name, scenes in groups.items() if collect_classes(scenes)} or groups

    def compute_checksums(self) -> dict[str, dict[str, int]]:
        """Return the entries of the training state that detect changed data: checksums by split and scene name."""
        return {
            "data": self._sum_checksums(Scene.compute_checksum),
            "extra_labels": self._sum_checksums(Scene.compute_extra_checksum),
        }

    def _sum_checksums(self, compute_checksum: Callable[[Scene], int]) -> dict[str, int]:
        checksums: Counter[str] = Counter()
        for prefix, scenes in ((CHECKSUM_PREFIXES["train"], self.train), (CHECKSUM_PREFIXES["val"], self.val)):
            for scene in scenes:
                checksums[prefix + scene.recording.scene] += compute_checksum(scene)
        return dict(checksums)


def load_corpus(
    roots: Sequence[Path],
    recipe: Recipe,
    *,
    is_format_explicit: bool = False,
    classes: Classes | None = None,
    layout: LayoutName | None = None,
    stored_split: StoredSplit | None = None,
) -> Corpus:
    """Find, split and validate the data. The test split is never opened."""
    all_recordings = find_recordings(roots, format=find_format(recipe.format))
    splits = assign_splits(all_recordings, recipe.train_folds, recipe.val_folds)
    if stored_split:
        splits = stored_split.apply_to(splits)
        all_recordings = list(splits)
    else:
        require_unambiguous_directories(splits, recipe.train_folds)
    if "train" not in splits.values():
        raise SeldError(f"{roots[0]}: contains only validation or test recordings, and nothing to train on")
    recordings = [recording for recording in all_recordings if splits[recording] != "test"]
    format = find_format(recipe.format) or choose_format(recordings)
    # A format that requires conversion is never inferred, so it is explicit even when it comes from a recipe.
    scenes = _open_scenes(recordings, format, is_format_explicit or format.conversion is not None, layout)
    if not any(len(scene.labels) for scene in scenes):
        raise SeldError(f"{roots[0]}: all label files are empty, so there is nothing to learn")
    class_names, scenes = _assign_class_indices(scenes, classes)
    scenes = _project_labels(scenes, format.microphone)

    val_recordings = {scene.recording for scene in scenes if splits[scene.recording] == "val"}
    holdout, note = (set(), "") if stored_split else _choose_holdout(scenes, val_recordings)
    val_recordings |= holdout
    train = [scene for scene in scenes if scene.recording not in val_recordings]
    val = [scene for scene in scenes if scene.recording in val_recordings]
    if not val:
        val, note = train, " (the training data itself, as no class is in two recordings; scores will be optimistic)"

    log.info("format: %s, classes: %d", format, len(class_names))
    log.info("training: %s", _describe_size(train))
    log.info("validation: %s%s", _describe_size(val), note)
    if test_count := len(all_recordings) - len(recordings):
        log.info("test: %s, left unread", format_count(test_count, "file"))
    _report_unused_labels(train, recipe.tracks)
    if not stored_split:
        _require_labels(train, val, is_fine_tuning=bool(recipe.init))
    _report_missing_classes(train, val, class_names)
    return Corpus(format, class_names, train, val, stored_split.validation_groups if stored_split else {})


@contextmanager
def explain_data_errors(roots: Sequence[Path], are_stored: bool) -> Iterator[None]:
    """Add a hint to a loading error if `roots` are clip directories or, with `are_stored`, come from a resumed run."""
    try:
        yield
    except SeldError as error:
        if are_stored:
            raise SeldError(
                f"{error}. No data was given, so the run's recorded paths were used ({', '.join(map(str, roots))}); "
                "give its data directories as the first arguments"
            ) from error
        for root in filter(is_clip_directory, roots):
            raise SeldError(
                f"{root}: has no label files. If each subdirectory contains the clips of one class, train on it alone, "
                f"or make scenes with synth {format_option('events', str(root))} {format_option('out', 'data')}. "
                "Otherwise put NAME.csv beside each recording"
            ) from error
        raise


def collect_classes(scenes: Sequence[Scene]) -> set[int]:
    return {class_id for scene in scenes for class_id in scene.classes}


def count_frames(scenes: Sequence[Scene]) -> int:
    return sum(scene.audio.frame_count for scene in scenes)


def _open_scenes(
    recordings: Sequence[Recording], format: Format, is_explicit: bool, layout: LayoutName | None
) -> list[Scene]:
    """Open and verify the audio of every scene, and read its labels. All invalid files are reported together."""
    groups = group_scene_files(recordings, format.microphone)
    resolver = FormatResolver([file for files in groups for file in files], format if is_explicit else None, format)
    labels_by_file = load_labels([files[0] for files in groups], layout)

    def open_scene(files: tuple[Recording, ...]) -> Scene:
        first = files[0]
        audio = open_scene_audio(files, format.microphone, resolver)
        if not first.labels:
            raise SeldError(f"{first.path}: has no labels; put {first.path.stem}.csv beside it, empty if silent")
        for part in audio.parts:
            part.verify()
        return Scene(first, audio, unwrap_result(labels_by_file[first.labels]).sort_by_frame())

    return run_batch(open_scene, groups, "checking the data", workers=1 if are_files_small(recordings) else None)


def _assign_class_indices(scenes: Sequence[Scene], classes: Classes | None) -> tuple[tuple[str, ...], list[Scene]]:
    """Return the common class names, and the scenes with their labels indexed by them."""
    files = attach_class_lists({scene.recording: scene.labels for scene in scenes})
    explicit = ClassList.resolve(classes)
    common, aligned = align_classes(files, explicit)
    # Two data sets may spell one class differently, and the model would then learn it as two.
    first, *others = {file.classes.path: file.classes for file in files if file.classes.names_by_number}.values() or [
        common
    ]
    other = next((names for names in others if first.find_missing(names)), None)
    if other and all(names.find_missing(common) for names in (explicit, *others)):
        raise SeldError(
            f"{first.path} and {other.path} are different class lists: only the second has "
            f"{first.find_missing(other)[0]!r}; to train on all classes, append the missing names to the first"
        )
    return tuple(common), [replace(scene, labels=labels) for scene, labels in zip(scenes, aligned, strict=True)]


def _project_labels(scenes: list[Scene], microphone: Microphone) -> list[Scene]:
    """Project the labels' directions into the range that `microphone` can distinguish."""
    if microphone.domain == "sphere":
        return scenes
    # All rows are projected in one call, since a data set may have tens of thousands of files.
    azimuth = np.concatenate([scene.labels.azimuth for scene in scenes])
    elevation = np.concatenate([scene.labels.elevation for scene in scenes])
    directions = to_xyz(azimuth, elevation)
    projected = microphone.project_directions(directions)
    moved_count = np.count_nonzero(np.abs(projected - directions).max(axis=1) > 0.01)
    if not moved_count:
        return scenes
    log.info("%d of %d labels are projected into the direction range of %s", moved_count, len(projected), microphone)
    parts = np.split(np.array(to_polar(projected)), np.cumsum([len(scene.labels) for scene in scenes])[:-1], axis=1)
    return [
        replace(scene, labels=replace(scene.labels, azimuth=azimuth, elevation=elevation))
        for scene, (azimuth, elevation) in zip(scenes, parts, strict=True)
    ]


def _choose_holdout(scenes: Sequence[Scene], val: set[Recording]) -> tuple[set[Recording], str]:
    """Return the recordings to add to `val`, and a note that names them."""
    train = [scene for scene in scenes if scene.recording not in val]
    frame_counts = {scene.recording: scene.audio.frame_count for scene in train}
    holdout, names = choose_holdout_per_data_set(frame_counts, {scene.recording: scene.labels for scene in train}, val)
    return holdout, f" (held out: {'; '.join(names)})" if holdout else ""


def _describe_size(scenes: Sequence[Scene]) -> str:
    return f"{format_count(len(scenes), 'recording')}, {count_frames(scenes) / FRAME_RATE / 60:.1f} min"


def is_clip_directory(root: Path) -> bool:
    """Whether all audio is unlabeled, and in subdirectories that name classes instead of splits or formats."""
    if not root.is_dir() or (root / "metadata_dev").is_dir() or any(root.glob("*.wav")):  # spares a long search
        return False
    recordings = capture_error(find_recordings, root)
    if isinstance(recordings, SeldError):
        return False
    if not all(file.subdirectories and not (file.labels or file.microphone) for file in recordings):
        return False
    splits = {parse_split_name(file.subdirectories[0]) for file in recordings}
    return None in splits and splits <= {None, "train"}  # beside other classes, "train" is the vehicle


def _require_labels(train: Sequence[Scene], val: Sequence[Scene], is_fine_tuning: bool) -> None:
    """Raise if nothing can be learned or measured with this split."""
    for split, scenes, verb in (("training", train, "learn"), ("validation", val, "measure")):
        if not collect_classes(scenes):
            raise SeldError(
                f"{scenes[0].recording.labels}: no {split} recording has a label within its audio, so there is nothing "
                f"to {verb}; add labeled recordings to that split"
            )
    training_sets = group_by(train, lambda scene: scene.data_set)
    for directory, scenes in group_by(val, lambda scene: scene.data_set).items():
        if collect_classes(scenes):
            continue
        if collect_classes(training_sets.get(directory, [])):
            raise SeldError(
                f"{directory}: none of its validation recordings has a label, so there is nothing to measure on this "
                "data set; add labeled recordings to that split, or remove the split to get an automatic holdout"
            )
        log.warning("%s: has no labels, so its validation recordings are not scored", directory)
    if not is_fine_tuning and collect_classes(train).isdisjoint(collect_classes(val)):
        raise SeldError(
            f"{val[0].recording.labels}: no class of the validation recordings occurs in training, so there is "
            "nothing to measure; add recordings of a common class to both splits"
        )


def _report_missing_classes(train: Sequence[Scene], val: Sequence[Scene], names: Sequence[str]) -> None:
    trained, validated = collect_classes(train), collect_classes(val)
    for classes, note in (
        (validated - trained, "only in validation, so this run cannot learn them"),
        (trained - validated, "never in validation, so its scores exclude them"),
        (set(range(len(names))) - trained - validated, "in neither training nor validation"),
    ):
        if classes:
            log.warning("classes that occur %s: %s", note, ", ".join(names[index] for index in sorted(classes)))


def _report_unused_labels(scenes: Sequence[Scene], track_count: int) -> None:
    row_count = sum(len(scene.labels) for scene in scenes)
    if surplus := sum(int((scene.labels.compute_ranks() >= track_count).sum()) for scene in scenes):
        message = "%d of %d training labels (%.1f%%) are ignored: their class has more sources at once than tracks = %d"
        log.info(message, surplus, row_count, 100 * surplus / row_count, track_count)
    if paths := [scene.recording.path for scene in scenes if scene.labels.end > scene.audio.frame_count + 1]:
        log.warning("labels extend past the end of %s, such as %s", format_count(len(paths), "recording"), paths[0])
