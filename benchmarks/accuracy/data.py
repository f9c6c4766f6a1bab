"""The data sets in the work directory, each generated when it is first needed."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.accuracy.directories import ensure_directory
from benchmarks.accuracy.sets import measured10, recorders, rooms10, sources
from benchmarks.accuracy.sets.annotations import write_annotations
from benchmarks.accuracy.sets.microphones import ARRAYS
from benchmarks.tools import build_command


class TestSplit(NamedTuple):
    name: str
    audio: Path
    labels: Path
    class_count: int


@dataclass(frozen=True)
class WorkDirectory:
    work: Path
    esc: Path | None
    openair: Path | None
    others: Path | None
    esc50: Path | None

    def get_directory(self, name: str) -> Path:
        return ensure_directory(self.work / name, partial(self._write_dataset, name))

    def get_test_split(self, name: str, format_name: str = "foa") -> TestSplit:
        """The test split of a set. `format_name` selects its audio directory: foa, mic or stereo."""
        root = self.get_directory(name)
        audio, labels = root / f"{format_name}_dev/dev-test", root / "metadata_dev/dev-test"
        class_count = sources.ESC50_CLASS_COUNT if name == "rooms50" else len(sources.CLASSES)
        return TestSplit(f"{name}_{format_name}", audio, labels, class_count)

    def get_degraded_split(self, clean: TestSplit, degradation: str) -> TestSplit:
        name = f"{clean.name}_{degradation}"
        write = partial(recorders.write_degraded, source=clean.audio, degradation=recorders.DEGRADATIONS[degradation])
        return clean._replace(name=name, audio=ensure_directory(self.work / name, write))

    def get_horizontal_split(self, stereo: TestSplit) -> TestSplit:
        """A stereo split with an elevation of 0 in its labels, which the metrics of 2022 need."""

        def write_labels(output_directory: Path) -> None:
            for path in stereo.labels.glob("*.csv"):
                rows = sources.read_table(path)
                lines = (f"{row['frame']},{row['class']},{row['source']},{row['azimuth']},0\n" for row in rows)
                (output_directory / path.name).write_text("".join(lines))

        return stereo._replace(labels=ensure_directory(self.work / f"{stereo.name}_horizontal", write_labels))

    def _write_dataset(self, name: str, output_directory: Path) -> None:
        if name == "esc10":
            sources.copy_clips(sources.find_esc10(require_directory(self.esc, "--esc")), output_directory)
            return
        if name == "esc50":
            sources.copy_clips(sources.find_esc50(require_directory(self.esc50, "--esc50")), output_directory)
            return
        events = self.get_directory("esc50" if name in ("rooms50", "esc50_clips") else "esc10")
        match name:
            case "esc10_clips" | "esc50_clips":
                sources.copy_clips(sources.select_clips(events, "1234"), output_directory)
            case "esc10_five_clips":
                sources.copy_clips(sources.select_clips(events, "123", source_count=5), output_directory)
            case "outdoor10":
                rooms10.write_dataset(output_directory, events, outdoor=True, file_counts=(0, 0, 20))
            case "rooms50":
                rooms10.write_dataset(output_directory, events, file_counts=(0, 0, 40))
            case "rooms10":
                rooms10.write_dataset(output_directory, events, mic=True)
            case "rooms10_distance":
                rooms10.write_dataset(output_directory, events, distance=True)
            case "rooms10_stereo":
                rooms10.write_dataset(output_directory, events, stereo=True)
            case "rooms10_completed":
                self._write_completed(output_directory)
            case "measured10" | "measured10_others":
                rooms = sources.find_openair(require_directory(self.openair, "--openair"))
                others = []
                if name == "measured10_others":
                    others = sources.find_others(require_directory(self.others, "--others"))
                measured10.write_dataset(output_directory, events, rooms, others)
            case "synth":
                arguments = build_command(
                    "synth", "--events", events, "--match", "[1-4]-*", "--seed", 1, "--out", output_directory
                )
                subprocess.run(arguments, check=True)
            case _:
                rooms10.write_dataset(output_directory, events, array=ARRAYS[name])

    def _write_completed(self, output_directory: Path) -> None:
        """The training and validation splits of Rooms10, with directions estimated by `locate --labels`."""
        for split in ("dev-train", "dev-val"):
            source, audio = self.get_directory("rooms10"), output_directory / "foa_dev" / split
            shutil.copytree(source / "foa_dev" / split, audio, copy_function=os.link)
            annotations = ensure_directory(
                self.work / f"annotations_{split}", partial(write_annotations, source / "metadata_dev" / split)
            )
            options = "--format", "foa", "--labels", annotations, "--out", output_directory / "metadata_dev" / split
            subprocess.run(build_command("locate", audio, *options), check=True)


def require_directory(directory: Path | None, flag: str) -> Path:
    if directory is None:
        raise sources.SourceError(f"this table needs {flag}; docs/accuracy.md says where to get the files")
    return directory
