"""Class maps, which rename, merge or drop classes. A map file has the rows `from,to`."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seldkit.errors import SeldError, format_option
from seldkit.labels.alignment import LabelFile, merge_class_lists
from seldkit.labels.class_list import MAX_CLASSES, Classes, ClassList, make_name_key, normalize_name
from seldkit.labels.events import EventList
from seldkit.labels.frame_labels import Labels
from seldkit.util.files import StrPath, read_text
from seldkit.util.table import Columns, is_missing, is_number, parse_table
from seldkit.util.types import Ints

log = logging.getLogger(__name__)

Class = int | str  # a number or a name
MapSource = StrPath | Mapping[Class, Class | None]
"""How a user specifies a class map: a file, or a dictionary in which None drops a class."""

_COLUMNS = Columns(
    {"from": "(from|old|original|source)(class|name|label)?", "to": "(to|new|target)(class|name|label)?"},
    min_count=2,
    is_numeric=False,
)


class ClassMap:
    """The target of each class. An unlisted class is unchanged, and a target is not mapped again."""

    def __init__(self, rows: Iterable[tuple[str, str, str]]) -> None:
        """Each row is (location for messages, `from` text, `to` text). An empty `to` drops the class."""
        self._targets: dict[Class | None, Class | None] = {}  # by number, or by the key of a name
        self._names: dict[str, str] = {}  # each name that is mapped, and its location
        self._tables: dict[tuple[tuple[str, ...], bool], tuple[Ints, tuple[str, ...] | None]] = {}
        for location, old_text, new_text in rows:
            old, new = _parse_class(old_text, location), _parse_class(new_text, location)
            if old is None:
                raise SeldError(f"{location}: the class to map from is missing")
            if _make_key(self._targets.setdefault(_make_key(old), new)) != _make_key(new):
                raise SeldError(f"{location}: an earlier row maps the class {old!r} to another target; remove one")
            if isinstance(old, str):
                self._names.setdefault(old, location)

    @property
    def maps_names(self) -> bool:
        """Whether some `from` class is a name."""
        return bool(self._names)

    @property
    def targets_by_name(self) -> dict[str, Class | None]:
        """The target of each `from` class that is a name, in the order of the rows."""
        return {name: self._targets[make_name_key(name)] for name in self._names}

    def apply_to_files[Rows: (Labels, EventList)](
        self, files: Sequence[LabelFile[Rows]], keyword: str = "classes", description: str = "labels"
    ) -> list[LabelFile[Rows]]:
        """`files` in the new classes. `keyword` is the option that names their class numbers.

        A misspelled `from` would leave a class unmapped, so a name that no file has is rejected. It only gets a warning
        where the files have names and no class list, because it may then be a class that has no row.
        """
        all_labels = [file.attach_names(keyword) for file in files]
        lists = {labels.names for labels in all_labels if labels.names}
        known = ClassList(name for names in lists for name in ClassList(names).names_by_number.values())
        if unknown := next((name for name in self._names if known.index_of(name) is None), None):
            problem = f"{self._names[unknown]}: there is no class {unknown!r} among the {description}"
            if any(file.classes.names_by_number or file.has_unnamed_classes for file in files):
                raise SeldError(
                    f"{problem}; correct or remove that row, or name the classes with {format_option(keyword)}"
                )
            log.warning("%s", problem)
        return [LabelFile(file.source_name, self.apply(rows)) for file, rows in zip(files, all_labels, strict=True)]

    def map_list(self, classes: ClassList) -> ClassList:
        """The class list after mapping. It is empty if the new classes have only numbers."""
        return ClassList(self._build_table(classes, numbered=True)[1] or ())

    def apply[Rows: (Labels, EventList)](self, labels: Rows) -> Rows:
        """`labels` in the new classes. If these have names, `Labels.renumber_classes` gives them a list's order."""
        key = ClassList(labels.names or ()).pad(labels.class_id.max(initial=-1) + 1), labels.numbered
        if key not in self._tables:  # most files of a directory share their classes
            self._tables[key] = self._build_table(*key)
        new_ids, names = self._tables[key]
        class_id = new_ids[labels.class_id]
        if isinstance(labels, Labels):
            labels = replace(labels, class_name=None)
        return replace(labels, class_id=class_id, names=names, numbered=names is None).select(class_id >= 0)

    def _build_table(self, names: tuple[str, ...], numbered: bool) -> tuple[Ints, tuple[str, ...] | None]:
        """The new number of each of the classes `names`, or -1 to drop it, and the new class list if it has names."""
        to_numbers = any(isinstance(target, int) for target in self._targets.values())
        targets: list[Class | None] = []
        for number, name in enumerate(names):
            keeps_number = name == str(number) or (to_numbers and numbered)
            target: Class | None = number if keeps_number else name
            if numbered:
                target = self._targets.get(number, target)
            targets.append(self._targets.get(make_name_key(name), target))
        # Classes that have only a number keep their index in the new list, and those with names follow.
        new_names = list(ClassList().pad(max((target + 1 for target in targets if isinstance(target, int)), default=0)))
        indices: dict[Class | None, int] = {None: -1} | {number: number for number in range(len(new_names))}
        for target in targets:
            if isinstance(target, str) and _make_key(target) not in indices:
                indices[_make_key(target)] = len(new_names)
                new_names.append(target)
        new_ids = np.array([indices[_make_key(target)] for target in targets], np.int64)
        return new_ids, tuple(new_names) if any(isinstance(target, str) for target in targets) else None


def read_class_map(source: MapSource) -> ClassMap:
    if isinstance(source, Mapping):
        return ClassMap(("the class map", str(old), "" if new is None else str(new)) for old, new in source.items())
    return ClassMap(parse_map_rows(str(source), read_text(Path(source))))


def parse_map_rows(source_name: str, text: str) -> Iterable[tuple[str, str, str]]:
    """The rows of a map file's `text`, as `ClassMap` takes them."""
    table = parse_table(source_name, text, _COLUMNS)
    if not table.row_count:
        raise SeldError(f"{source_name}: maps no class; write a row from,to for each, such as male speech,speech")
    if not table.header and table.width != 2:
        raise SeldError(
            f"{source_name}, line {table.lines[0]}: a row must be from,to, with an empty `to` to drop a class and "
            "quotes around a name that has a comma; a title or other columns need the header from,to"
        )
    columns = table.find_columns(_COLUMNS) or {"from": 0, "to": 1}
    locations = (f"{source_name}, line {line}" for line in table.lines)
    return zip(locations, table.get_text(columns["from"]), table.get_text(columns["to"]), strict=True)


def reclassify(
    files: Sequence[LabelFile[Any]], classes: Classes | None, class_map: ClassMap | None, needs_numbers: bool
) -> tuple[ClassList, list[Any]]:
    """The `Labels` or `EventList` of `files` in their new classes. With `needs_numbers`, an unlisted class is rejected.

    The returned list is the one that numbers the output.
    """
    listed, files = merge_class_lists(files, classes)
    files = [file if file.classes.names_by_number else file._replace(classes=listed) for file in files]
    names = listed
    if class_map:
        files = class_map.apply_to_files(files)
        if listed.find_missing(mapped := class_map.map_list(listed)):
            names = mapped
    results = [_assign_numbers(file.attach_names(), names, file.source_name, needs_numbers) for file in files]
    return names, results


def _assign_numbers[Rows: (Labels, EventList)](
    rows: Rows, classes: ClassList, source_name: object, needs_numbers: bool
) -> Rows:
    if rows.names and classes.names_by_number and needs_numbers:
        numbers = classes.renumber(rows.class_id, rows.names, source_name)
        return replace(rows, class_id=numbers, names=classes.pad(numbers.max(initial=-1) + 1), numbered=True)
    used, named = set(rows.class_id.tolist()), ClassList(rows.names or ()).names_by_number.keys()
    if not used & named:
        return replace(rows, names=None, numbered=True)
    if used - named and not (needs_numbers and rows.numbered):  # one column cannot hold both names and numbers
        raise SeldError(
            f"{source_name}: class {min(used - named)} has no name, and others have one; "
            f"name it with {format_option('classes')} or {format_option('map')}"
        )
    return rows


def _parse_class(text: str, location: str) -> Class | None:
    text = normalize_name(text)
    if re.fullmatch(r"\+?\d+([.,]\d*)?([eE]\+?\d+)?", text):  # pandas may write 3 as 3.0, and NumPy as 3.0e+00
        number = float(text.replace(",", "."))
        if number.is_integer() and number < MAX_CLASSES:
            return int(number)
    # As a target, None or NA probably means "drop", but would become a class of that name.
    if text and (is_number(text) or is_missing(text) or text.lower() in ("none", "na")):
        raise SeldError(
            f"{location}: {text[:40]!r} is neither a name nor a class number from 0 to {MAX_CLASSES - 1}; "
            "to drop a class, leave its `to` empty"
        )
    return text or None


def _make_key(target: Class | None) -> Class | None:
    return make_name_key(target) if isinstance(target, str) else target
