"""The directory of a run: creating and locking it, and writing its recipe, provenance and history."""

import csv
import io
import json
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w

from seldkit import __version__
from seldkit.datasets.discovery import Recording
from seldkit.datasets.manifest import MANIFEST_DIRECTORY
from seldkit.datasets.splits import get_data_set_root
from seldkit.errors import SeldError, format_option
from seldkit.model_files import (
    BEST_CHECKPOINT,
    HISTORY_FILE,
    LAST_CHECKPOINT,
    PROVENANCE_FILE,
    RECIPE_FILE,
    RUN_FILES,
    is_run,
)
from seldkit.outputs.policy import Group, Output, Outputs
from seldkit.training.corpus import Corpus
from seldkit.training.recipe import PATH_KEYS, Recipe
from seldkit.util.files import StrPath, remove_temporary_files, try_lock, write_text
from seldkit.util.iterables import group_by


def create_run_directory() -> Path:
    """Create the first of runs/001, runs/002 and so on that does not exist."""
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        run = Path("runs", f"{number:03}")
        with suppress(FileExistsError):
            run.mkdir()
            break
    return run


@contextmanager
def lock_run_directory(run: Path) -> Iterator[None]:
    """Hold the lock of `run`, which the system releases if the process is killed. Remove `run` if it stays unused."""
    lock_file, run_existed = run / MANIFEST_DIRECTORY / "lock", run.exists()
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock = lock_file.open("ab")
    except OSError as error:
        raise SeldError(f"{run}: cannot write: {error.strerror}") from error
    with lock:
        if not try_lock(lock):
            raise SeldError(f"{run}: another train is writing to this directory; wait for it, or {_format_out_hint()}")
        try:
            yield
        finally:
            if not is_run(run) and list(lock_file.parent.iterdir()) == [lock_file]:
                with suppress(OSError):
                    lock_file.unlink()
                    lock_file.parent.rmdir()
                    if not run_existed:
                        run.rmdir()


def require_unused_directory(run: Path, resume: bool) -> None:
    """Raise if `run` contains a run, unless `resume` is set and that run can be resumed."""
    overwrite_hint = f"{format_option('overwrite', True)} to replace it, or {_format_out_hint()}"
    history = run / HISTORY_FILE
    if not is_run(run):
        if history.exists():
            raise SeldError(f"{history}: exists without a {LAST_CHECKPOINT} to resume from; add {overwrite_hint}")
        return
    if not resume:
        resume_hint = f"{format_option('resume', True)} to continue it"
        raise SeldError(f"{run}: contains an earlier run; add {resume_hint}, {overwrite_hint}")
    # A run that was killed between its first best.pt and its first last.pt can start again.
    is_restartable = not history.exists() and Outputs("train", run).is_managed(run / RECIPE_FILE)
    if not (run / LAST_CHECKPOINT).exists() and not is_restartable:
        hint = _format_out_hint()
        if (run / BEST_CHECKPOINT).exists():
            hint = f"start from its weights with {format_option('init')} and another {format_option('out')}"
        raise SeldError(f"{run}: has no {LAST_CHECKPOINT} to resume from; {hint}")


def protect_inputs(run: Path, inputs: Iterable[StrPath | None]) -> None:
    """Raise if overwriting `run` would replace one of `inputs`."""
    run_files = {(run / name).resolve() for name in RUN_FILES}
    for path in inputs:
        if path and Path(path).resolve() in run_files:
            raise SeldError(f"{path}: this input would be replaced; copy it out of {run}, or {_format_out_hint()}")


def replace_run_files(run: Path, recipe: Recipe, provenance: dict[str, Any], checkpoint_name: str) -> None:
    """Replace the remaining files of an earlier run, after the new run has saved `checkpoint_name`."""
    for name in set(RUN_FILES) - {checkpoint_name}:
        (run / name).unlink(missing_ok=True)
    write_run_metadata(run, recipe, provenance, resumed=False)


def write_run_metadata(run: Path, recipe: Recipe, provenance: dict[str, Any], resumed: bool) -> None:
    """Write the recipe and the provenance. A resumed run keeps existing files, since its checkpoint stores both."""
    renderers = {
        run / RECIPE_FILE: lambda: tomli_w.dumps(recipe.to_dict()),
        run / PROVENANCE_FILE: lambda: json.dumps(provenance, indent=1) + "\n",
    }
    if resumed:
        remove_temporary_files(run)
        renderers = {path: render for path, render in renderers.items() if not path.exists()}
    outputs = Outputs("train", run)
    for path, render in renderers.items():
        outputs.plan(Output(path, Group(path.name), render))
    with outputs:
        for path in renderers:
            outputs.write_text(path)


def write_history(run: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[-1]), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({key: value if key == "step" else f"{value:.6g}" for key, value in row.items()})
        write_text(run / HISTORY_FILE, text.getvalue())


def redact_path(path: StrPath) -> str:
    """Return `path` relative to the working directory, or only its name if the rest could contain a user name."""
    absolute, working_directory = Path(os.path.abspath(path)), Path.cwd()  # noqa: PTH100 (`resolve` would follow links)
    if absolute.is_relative_to(working_directory) and working_directory not in Path.home().parents:
        return absolute.relative_to(working_directory).as_posix()
    return ".../" + ("~" if absolute == Path.home() else absolute.name)


def redact_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return the keys of `recipe` as a checkpoint stores them, with paths redacted."""
    keys = recipe.to_dict()
    return keys | {key: redact_path(keys[key]) for key in PATH_KEYS if key in keys}


def redact_argument(argument: str) -> str:
    """Redact any path in a command-line argument, which may have the form NAME=VALUE."""
    value = re.sub(r"^([\w.-]+=)+", "", argument)
    path = Path(value.strip("'\""))
    return argument.removesuffix(value) + redact_path(path) if len(path.parts) > 1 else argument


def format_python_call(roots: Sequence[Path], keywords: Mapping[str, Any]) -> str:
    """Return the source code of a `train` call with these arguments, with paths redacted."""

    def format_value(value: Any) -> str:
        if isinstance(value, list) and any(isinstance(item, os.PathLike) for item in value):
            return repr(list(map(redact_path, value)))
        return repr(redact_argument(str(value)) if isinstance(value, str | os.PathLike) else value)

    arguments = [f"{name}={format_value(value)}" for name, value in keywords.items() if value is not None]
    return f"seldkit.train({', '.join([repr([redact_path(root) for root in roots]), *arguments])})"


def build_provenance(command: str, roots: Sequence[Path], background: Sequence[Path], corpus: Corpus) -> dict[str, Any]:
    """Return the provenance that a run and its checkpoints store. Recordings are listed by split and by data set."""

    def list_scenes(recordings: Sequence[Recording]) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for directory, members in group_by(recordings, get_data_set_root).items():
            names.setdefault(redact_path(directory), []).extend(recording.scene for recording in members)
        return names

    libraries = {name: version(name) for name in ("torch", "numpy")}
    return {
        "command": command,
        "versions": {"seldkit": __version__, "python": platform.python_version(), **libraries},
        "data": [redact_path(root) for root in roots],
        **({"background": [redact_path(path) for path in background]} if background else {}),
        "classes": list(corpus.classes),
        "recordings": {role: list_scenes(recordings) for role, recordings in corpus.list_inputs().items()},
    }


def _format_out_hint() -> str:
    return f"choose another {format_option('out')}"
