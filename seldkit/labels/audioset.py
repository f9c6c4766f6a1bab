"""AudioSet's 527 classes, in the order of the encoder's outputs, and maps from them to a user's classes.

The names and the hierarchy in `audioset.csv` are adapted from the AudioSet ontology (github.com/audioset/ontology),
by J. F. Gemmeke et al., "Audio Set: An ontology and human-labeled dataset for audio events", ICASSP 2017. Google Inc.
publishes the ontology under CC BY-SA 4.0, which also applies to that table. Its `parents` are the indices of the
nearest ancestors among the 527 classes. Its `reportable` flags are seldkit's addition, and are model-labelled.
"""

import csv
import logging
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seldkit.errors import SeldError
from seldkit.labels.class_list import ClassList, make_name_key
from seldkit.labels.class_map import ClassMap, parse_map_rows
from seldkit.util.files import StrPath, read_text
from seldkit.util.table import SEPARATORS

log = logging.getLogger(__name__)

TABLE_PATH = Path(__file__).with_name("audioset.csv")

type AudioSetMap = tuple[tuple[str, ...], NDArray[np.bool_]]


@cache
def get_audioset_names() -> tuple[str, ...]:
    """The display names, such as "Baby cry, infant cry"."""
    return tuple(row["name"] for row in _read_rows())


def get_ancestor_matrix() -> NDArray[np.bool_]:
    """(527, 527), where [i, j] is whether class j is a proper ancestor of class i."""
    parents = [[int(index) for index in row["parents"].split()] for row in _read_rows()]
    matrix = np.zeros((len(parents), len(parents)), bool)
    for index, ancestors in enumerate(parents):
        while ancestors:
            matrix[index, ancestors] = True
            ancestors = [parent for ancestor in ancestors for parent in parents[ancestor]]
    return matrix


def get_reportable_mask() -> NDArray[np.bool_]:
    """(527,), false for classes that name no source: environments, channel qualities, music genres, moods and roles."""
    return np.array([row["reportable"] == "1" for row in _read_rows()])


def read_audioset_map(path: StrPath) -> AudioSetMap:
    """Read rows `from,to`, where `from` is a display name or one of its synonyms. A row without a `to` maps nothing.

    Returns:
        The class names, and whether each AudioSet class is mapped to each of them, (classes, 527). Descendants of a
        `from` class are not included. If every `to` is a number, it is the class index and, as text, the name.
        Otherwise the classes are in the order of their first rows.
    """
    rows = parse_map_rows(str(path), _quote_names(read_text(Path(path))))
    class_map = ClassMap((location, _resolve_name(old, location), new) for location, old, new in rows)
    targets = {name: target for name, target in class_map.targets_by_name.items() if target is not None}
    if not targets:
        raise SeldError(f"{path}: every `to` is empty; write a row from,to for each class, such as Bark,dog")
    numbers = [target for target in targets.values() if isinstance(target, int)]
    if 0 < len(numbers) < len(targets):
        log.warning("%s: `to` has both numbers and names, so the classes are numbered by their first rows", path)
    classes = ClassList().pad(max(numbers) + 1 if len(numbers) == len(targets) else 0)
    names_by_key = {name: name for name in classes}
    for target in map(str, targets.values()):
        names_by_key.setdefault(make_name_key(target), target)
    keys, audioset_names = list(names_by_key), get_audioset_names()
    membership = np.zeros((len(keys), len(audioset_names)), bool)
    for name in targets:
        membership[keys.index(make_name_key(str(targets[name]))), audioset_names.index(name)] = True
    return tuple(names_by_key.values()), membership


@cache
def _read_rows() -> list[dict[str, str]]:
    return list(csv.DictReader(TABLE_PATH.read_text("utf-8").splitlines()))


@cache
def _index_names() -> dict[str, list[str]]:
    """The display names by the key of a name or a synonym. A complete name takes precedence over a synonym."""
    index: dict[str, list[str]] = {}
    for name in get_audioset_names():
        for synonym in re.split(r", (?![^(]*\))", name):  # at commas outside parentheses
            index.setdefault(make_name_key(synonym), []).append(name)
    return index | {make_name_key(name): [name] for name in get_audioset_names()}


def _quote_names(text: str) -> str:
    """`text` with quotes around each display name that has a comma, begins a row and precedes a separator."""
    names = sorted((name for name in get_audioset_names() if "," in name), key=len, reverse=True)
    alternatives = "|".join(" +".join(map(re.escape, name.split())) for name in names)
    return re.sub(rf"(?im)^([ {SEPARATORS}]*)({alternatives}) *(?=[{SEPARATORS}])", r'\1"\2"', text)


def _resolve_name(text: str, location: str) -> str:
    """The display name that `text` specifies."""
    index, key = _index_names(), make_name_key(text)
    if len(names := index.get(key, [])) == 1:
        return names[0]
    problem = "is part of several AudioSet class names" if names else "is not an AudioSet class name"
    names = names or [name for match in get_close_matches(key, index) for name in index[match]]
    hint = f"did you mean {' or '.join(map(repr, dict.fromkeys(names)))}?" if names else f"see the list in {TABLE_PATH}"
    raise SeldError(f"{location}: {text.strip()[:80]!r} {problem}; {hint}")
