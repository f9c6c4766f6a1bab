"""Resuming a run: loading and migrating its training state, restoring its split, and detecting changed inputs."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from seldkit.datasets.discovery import Recording
from seldkit.datasets.split_names import Split
from seldkit.errors import SeldError, format_option
from seldkit.labels.class_list import ClassList
from seldkit.model_files import LAST_CHECKPOINT
from seldkit.models.base import ModelSpec
from seldkit.models.checkpoint import Checkpoint, load_checkpoint
from seldkit.spatial.formats import find_format
from seldkit.training.recipe import PATH_KEYS, Recipe, make_recipe

log = logging.getLogger(__name__)

MAX_LISTED_CHANGES = 4  # the number of differences that a message lists
CHECKSUM_PREFIXES: dict[Split, str] = {"train": "training recording ", "val": "validation recording "}
"""A stored checksum's key is the prefix of its split, followed by the scene name."""
_RENAMED_STATE_FIELDS = {  # from checkpoint formats 1 and 2
    "stage": "validation_index",
    "rate_scale": "lr_scale",
    "best": "best_score",
    "since_best": "validations_since_best",
    "since_cut": "validations_since_decay",
    "validation_frames": "validation_frame_limit",
}
_FORMAT_1_SPLIT_DIRECTORY = re.compile(r"(?i)dev[-_]|(train(ing)?|val(id(ation)?)?|test(ing)?|eval(uation)?)/")


@dataclass(frozen=True)
class StoredSplit:
    """The split of a resumed run, which it keeps even if the holdout rule has changed since it started."""

    splits: Mapping[str, Split]  # by scene name
    validation_groups: Mapping[str, str]  # see `Corpus.validation_groups`

    @classmethod
    def from_checkpoint(cls, last: Checkpoint) -> Self | None:
        """Return None if a scene name is in both splits and has no explicit group. The split is then chosen again."""
        assert last.training is not None
        train, val = (_list_scene_names(last.training, split) for split in ("train", "val"))
        groups = last.training["validation_groups"]
        if set(train).intersection(val).difference(groups):
            return None
        splits: dict[str, Split] = dict.fromkeys(val, "val")
        return cls(splits | dict.fromkeys(train, "train"), groups)

    def apply_to(self, splits: Mapping[Recording, Split]) -> dict[Recording, Split]:
        """Return `splits` with the stored split and scene name of every recording that the run knows."""
        restored: dict[Recording, Split] = {}
        held_out_paths = []
        for recording, split in splits.items():
            name, short_name = recording.scene, recording.scene.partition("/")[2]
            # Format 1 did not recognize a root such as test_set as a split directory, and omitted it from scene names.
            if name not in self.splits and short_name in self.splits and not _FORMAT_1_SPLIT_DIRECTORY.match(name):
                name = short_name
            restored[replace(recording, scene=name)] = self.splits.get(name, split)
            if split != "train" and self.splits.get(name) == "train":
                held_out_paths.append(recording.path)
        if held_out_paths:
            message = "this run keeps its split, and trains on %d held-out files, such as %s"
            log.warning(message, len(held_out_paths), held_out_paths[0])
        return restored


def load_last_checkpoint(run: Path) -> Checkpoint | None:
    """Load the run's last.pt, if it has one, and migrate its training state to the current format."""
    path = run / LAST_CHECKPOINT
    if not path.exists():
        return None
    checkpoint = load_checkpoint(path)
    if checkpoint.training is None:
        raise SeldError(
            f"{path}: has no training state; start from its weights with {format_option('init')} "
            f"and another {format_option('out')}"
        )
    return replace(checkpoint, training=_migrate_training_state(checkpoint.training))


def get_stored_roots(last: Checkpoint | None) -> list[Path]:
    """Return the data directories that the run recorded, which are relative paths, or else the working directory."""
    return [Path(root) for root in (last.provenance if last else {}).get("data", ["."])]


def get_stored_background(last: Checkpoint | None) -> list[Path]:
    return [Path(path) for path in (last.provenance if last else {}).get("background", [])]


def require_same_run(
    last: Checkpoint, recipe: Recipe, spec: ModelSpec, checksums: Mapping[str, Mapping[str, int]], run: Path
) -> None:
    """Raise if the recipe, the classes or the data's `checksums` differ from those in `last`."""
    assert last.training is not None
    stored, current = make_recipe(last.recipe, {}, run).to_dict(), recipe.to_dict()
    if not ClassList(last.spec.classes).matches(ClassList(spec.classes)):
        stored["classes"], current["classes"] = last.spec.classes, spec.classes
    if "arguments" not in stored:  # format 2 did not record the constructor arguments of an instance
        current.pop("arguments", None)
    for keys in (stored, current):
        keys |= {key: Path(str(keys.get(key, ""))).name for key in PATH_KEYS}
        keys.pop("network", None)  # checked when the weights are loaded
    changes = [
        _describe_change(key, stored.get(key), current.get(key))
        for key in stored | current
        if stored.get(key) != current.get(key)
    ]
    for key, values in checksums.items():
        changes += _list_data_changes(last.training.get(key, values), values)
    if changes := list(dict.fromkeys(changes)):
        summary = "; ".join(changes[:MAX_LISTED_CHANGES])
        if len(changes) > MAX_LISTED_CHANGES:
            summary += f"; and {len(changes) - MAX_LISTED_CHANGES} more"
        raise SeldError(
            f"{run}: cannot resume, since {summary}. Resume with the original data and without recipe options, "
            f"or start a new run with {format_option('init', str(run))} and another {format_option('out')}"
        )


def _migrate_training_state(training: dict[str, Any]) -> dict[str, Any]:
    """Convert a training state of checkpoint format 1 or 2 to the current format."""
    if "validation_groups" in training:
        return training
    state = {_RENAMED_STATE_FIELDS.get(name, name): value for name, value in training["state"].items()}
    # A pooled run, which is any that started in format 1, scores all of its validation scenes as one group.
    groups = dict.fromkeys(_list_scene_names(training, "val"), "all") if training.get("pooled", True) else {}
    return training | {"state": state, "validation_groups": groups}


def _list_scene_names(training: Mapping[str, Any], split: Split) -> list[str]:
    prefix = CHECKSUM_PREFIXES[split]
    return [key.removeprefix(prefix) for key in training["data"] if key.startswith(prefix)]


def _describe_change(key: str, stored: Any, current: Any) -> str:
    if key == "format":  # show the name, since a microphone config can be very long
        stored, current = find_format(stored), find_format(current)
    return f"{key} was {stored} and is {current}"


def _list_data_changes(stored: Mapping[str, int], current: Mapping[str, int]) -> list[str]:
    return [
        f"{name} {'is new' if name not in stored else 'is missing' if name not in current else 'changed'}"
        for name in sorted(stored.keys() | current.keys())
        if stored.get(name) != current.get(name)
    ]
