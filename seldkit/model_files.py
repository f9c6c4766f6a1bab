"""The files of runs, checkpoints and exported models, and what can be read of them without PyTorch."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seldkit.errors import SeldError
from seldkit.util.files import make_seekable

BEST_CHECKPOINT, LAST_CHECKPOINT = "best.pt", "last.pt"
RECIPE_FILE, HISTORY_FILE, PROVENANCE_FILE = "recipe.toml", "history.csv", "provenance.json"
RUN_FILES = BEST_CHECKPOINT, LAST_CHECKPOINT, RECIPE_FILE, HISTORY_FILE, PROVENANCE_FILE
FORMAT_VERSION = 4  # of checkpoints; 4 added `class_thresholds` to the decoding
SUMMARY_MEMBER = "archive/seldkit.json"  # in a checkpoint's zip file: a copy of all but the weights and training state
ONNX_SUFFIX = ".onnx"
EXPORT_VERSION = 2  # of an exported model's metadata; one without `class_thresholds` is written as version 1


def is_run(path: Path) -> bool:
    """Whether `path` is a directory with a checkpoint. The names of a run's other files also occur in data sets."""
    return any((path / name).is_file() for name in (BEST_CHECKPOINT, LAST_CHECKPOINT))


def is_model(path: Path) -> bool:
    """Whether `path` names a run, a checkpoint or an exported model, which `read_summary` reads."""
    return is_run(path) if path.is_dir() else path.suffix.lower() in (".pt", ".pth", ".ckpt", ONNX_SUFFIX)


def find_checkpoint(path: Path) -> Path:
    """`path` itself or, for a run directory, its best checkpoint, or else its last."""
    if not path.is_dir():
        if path.suffix.lower() == ONNX_SUFFIX:
            raise SeldError(f"{path}: expected a checkpoint, got an exported model; use its run directory")
        return make_seekable(path)
    for name in (BEST_CHECKPOINT, LAST_CHECKPOINT):
        if (path / name).is_file():
            return path / name
    raise SeldError(
        f"{path}: this directory has no {BEST_CHECKPOINT} or {LAST_CHECKPOINT}; expected a run or checkpoint"
    )


def check_version(contents: object, path: Path) -> None:
    version = contents.get("format_version") if isinstance(contents, dict) else None
    if not isinstance(version, int):
        raise SeldError(f"{path}: not a seldkit checkpoint")
    if version > FORMAT_VERSION:
        raise SeldError(f"{path}: checkpoint format {version} is newer than this seldkit reads; upgrade seldkit")


def open_archive(file: Path) -> zipfile.ZipFile:
    """The checkpoint's archive, after verifying its checksums, which PyTorch does not do."""
    try:
        archive = zipfile.ZipFile(file)
        if archive.testzip() is None:
            return archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError):
        pass
    raise SeldError(f"{file}: damaged, or not a seldkit checkpoint")


def read_summary(path: Path) -> dict[str, Any]:
    """All but the weights of a run, a checkpoint or an exported model. The classes are at ["model"]["classes"]."""
    if path.suffix.lower() == ONNX_SUFFIX and not path.is_dir():
        metadata = read_metadata(create_session(make_seekable(path).read_bytes(), path), path)
        del metadata["tta_rotations"]
        decoding = metadata.pop("decoding")
        return {"model": metadata, "decoding": decoding}
    file = find_checkpoint(path)
    with open_archive(file) as archive:
        summary = json.loads(archive.read(SUMMARY_MEMBER)) if SUMMARY_MEMBER in archive.namelist() else {}
    check_version(summary, file)
    return summary


def create_session(model: bytes, source_name: object) -> Any:
    """A single-threaded `onnxruntime.InferenceSession` on the CPU, for the content of an ONNX file."""
    import onnxruntime

    # ORT_DISABLE_TELEMETRY has no effect on Windows' ETW backend, or if onnxruntime was imported before seldkit.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one window per core is faster than all cores on one window
    options.enable_mem_pattern = False  # it would allocate a second set of buffers on the second run
    options.log_severity_level = 4  # fatal only, since it would also print the errors that it raises
    with convert_runtime_errors(f"{source_name}: damaged, or not an ONNX model"):
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def read_metadata(session: Any, source_name: object) -> dict[str, Any]:
    """The metadata that `export` stored, decoded from JSON. Keys that other tools added are skipped."""
    texts = session.get_modelmeta().custom_metadata_map
    keys = "classes", "microphone", "tracks", "distance", "decoding", "sample_rate", "frame_rate"
    try:
        if (version := json.loads(texts["seldkit_format"])) > EXPORT_VERSION:
            raise SeldError(f"{source_name}: export format {version} is newer than this seldkit reads; upgrade seldkit")
        return {key: json.loads(texts[key]) for key in (*keys, "training_samples", "window_frames", "tta_rotations")}
    except (KeyError, TypeError, ValueError) as error:
        raise SeldError(f"{source_name}: not a model that seldkit exported, or its metadata has been lost") from error


@contextmanager
def convert_runtime_errors(message: str) -> Iterator[None]:
    """Raise an error of onnxruntime as a SeldError that begins with `message`."""
    try:
        yield
    except Exception as error:  # onnxruntime's exceptions have no other base class
        cause = str(error).partition("\n")[0][:300]
        raise SeldError(f"{message} ({cause})") from error
