"""Finding the third-party files that the user supplies, in the forms in which they are published."""

import csv
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import soundfile as sf

CLASSES = {  # ESC-10's name for each class, in the order of the labels, and ESC-50's
    "baby_cry": "crying_baby",
    "chainsaw": "chainsaw",
    "clock_tick": "clock_tick",
    "dog_bark": "dog",
    "fire_crackling": "crackling_fire",
    "helicopter": "helicopter",
    "person_sneeze": "sneezing",
    "rain": "rain",
    "rooster": "rooster",
    "sea_waves": "sea_waves",
}
CLIPS_PER_CLASS = 40
ESC50_CLASS_COUNT = 50
AUDIOSET_MAP = Path(__file__).with_name("esc10_audioset.csv")  # its classes are in the order of CLASSES
OPENAIR = Path(__file__).with_name("openair.csv")
MIN_OTHER_SECONDS = 0.4


class SourceError(Exception):
    """A source directory lacks the expected files."""


class Measurement(NamedTuple):
    """A FuMa response, and the direction of its direct sound in degrees."""

    path: Path
    azimuth: float
    elevation: float


def audio_files(directory: Path) -> list[Path]:
    found = (path for path in directory.rglob("[!.]*") if path.suffix.lower() in (".wav", ".flac", ".ogg"))
    return sorted(found)


def read_table(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def find_esc10(directory: Path) -> dict[str, list[Path]]:
    """The clips by class, from ESC-10 or ESC-50."""
    found = _group_clips(directory)
    clips = {name: found.get(name) or found.get(category, []) for name, category in CLASSES.items()}
    _require_complete(clips, directory, "--esc must be the complete unpacked directory of ESC-10 or of ESC-50")
    return clips


def find_esc50(directory: Path) -> dict[str, list[Path]]:
    """The clips by class."""
    clips, remedy = _group_clips(directory), "--esc50 must be ESC-50 as it unpacks, or have a directory for each class"
    if len(clips) != ESC50_CLASS_COUNT:
        raise SourceError(f"{directory}: {len(clips)} classes, expected {ESC50_CLASS_COUNT}; {remedy}")
    _require_complete(clips, directory, remedy)
    return clips


def _group_clips(directory: Path) -> dict[str, list[Path]]:
    """ESC-10 has directories such as "001 - Dog bark"; ESC-50 has one directory and a table."""
    table = next(directory.rglob("esc50.csv"), None)
    categories = {row["filename"]: row["category"] for row in read_table(table)} if table else {}
    clips: dict[str, list[Path]] = {}
    for path in audio_files(directory):
        if name := categories.get(path.name) if table else _parse_class_name(path.parent):
            clips.setdefault(name, []).append(path)
    return clips


def _require_complete(clips: dict[str, list[Path]], directory: Path, remedy: str) -> None:
    for name, paths in clips.items():
        if len(paths) != CLIPS_PER_CLASS:
            raise SourceError(f"{directory}: {len(paths)} clips of {name}, expected {CLIPS_PER_CLASS}; {remedy}")


def _parse_class_name(directory: Path) -> str:
    return re.sub(r"^\d+ - ", "", directory.name).lower().replace(" ", "_")


def select_clips(events: Path, folds: str, source_count: int | None = None) -> dict[str, list[Path]]:
    """The clips of the ESC `folds` by class, or the first clip of each of the first `source_count` source recordings.

    `events` has a directory for each class, with file names that begin with FOLD-SOURCE-. They are sorted as text.
    """
    clips = {}
    for directory in sorted(events.iterdir()):
        paths = sorted(directory.glob(f"[{folds}]-*"))
        if source_count:
            paths = sorted({path.name.split("-")[1]: path for path in reversed(paths)}.values())[:source_count]
        clips[directory.name] = paths
    return clips


def copy_clips(clips: dict[str, list[Path]], output_directory: Path) -> None:
    """Copy the clips into a directory for each class, which is what the generators and `synth` read."""
    for name, paths in clips.items():
        (output_directory / name).mkdir(parents=True)
        for path in paths:
            shutil.copyfile(path, output_directory / name / path.name)


def find_openair(directory: Path) -> list[Measurement]:
    """The responses that openair.csv lists, each under its `file` or its `name`, with any suffix."""
    files = {path.stem: path for path in audio_files(directory)}
    found = []
    for row in read_table(OPENAIR):
        path = files.get(Path(row["file"]).stem) or files.get(row["name"])
        if path is None or sf.info(path).channels != 4:
            raise SourceError(f"{directory}: no four-channel {row['file']} ({row['space']}); see docs/accuracy.md")
        found.append(Measurement(path, float(row["azimuth"]), float(row["elevation"])))
    return found


def find_others(directory: Path) -> list[Path]:
    """The unlabeled sounds: Sonic Pi's samples, except the shortest and the vinyl noises."""
    found = [
        path
        for path in audio_files(directory)
        if not path.name.startswith("vinyl_") and sf.info(path).duration >= MIN_OTHER_SECONDS
    ]
    if not found:
        raise SourceError(
            f"{directory}: no WAV, FLAC or Ogg file of {MIN_OTHER_SECONDS} s or more; see docs/accuracy.md"
        )
    return found
