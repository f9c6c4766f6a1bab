"""Predicting from audio files, or from a live stream, to label files."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from seldkit.constants import FormatSource
from seldkit.datasets.discovery import find_recordings
from seldkit.datasets.format_resolver import FormatResolver, group_scene_files
from seldkit.datasets.manifest import move_manifests_outside
from seldkit.errors import SeldError, format_option
from seldkit.inference.batch import SceneFiles, is_label_file, open_audio_sources, plan_label_files, run_in_batches
from seldkit.inference.pipe import open_pipe, predict_pipe
from seldkit.inference.predictor import Device, Network, Predictor
from seldkit.inference.streaming import DEFAULT_LATENCY, split_latency
from seldkit.inference.thresholds import Threshold
from seldkit.inference.writers import OutputSpec
from seldkit.spatial.formats import find_format
from seldkit.util.files import STDIO, StrPath
from seldkit.util.validation import validate_arguments


@validate_arguments
def predict(
    checkpoint: StrPath,
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    format: FormatSource | None = None,
    edition: int | None = None,
    distance: bool = False,
    events: bool = False,
    threshold: Threshold | None = None,
    live: bool = False,
    latency: float | None = None,
    raw: str | None = None,
    ensemble: StrPath | Sequence[StrPath] = (),
    model: Network = None,
    tta: bool = False,
    device: Device = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a label file for each recording. The default columns are frame,class,source,azimuth,elevation.

    `format`, `threshold`, `ensemble`, `model`, `tta` and `device` are as in `Predictor`.

    Args:
        out: A .csv file, "-", or a directory in which each file is named by the stem of its recording.
        edition: Write the columns that the official scorer of this DCASE edition reads.
        distance: Add a column with the distance in meters.
        events: Write start,end,class,azimuth,elevation,confidence under a header.
        live: Label a pipe as it arrives, each frame within `latency` seconds, and append to `out` line by line.
            Files get the labels that they would get in a pipe.
        raw: The ALSA sample format, sample rate and channel count of a pipe without a header, as "S16_LE:48000:4".

    Returns:
        The paths of the label files.

    Raises:
        SeldError: The model lacks a requested column, or a recording fails. The other recordings are still labeled.
    """
    spec, explicit_format, out = OutputSpec(edition, distance, events), find_format(format), Path(out)
    if latency is not None and not live:
        raise SeldError(f"{format_option('latency')} requires {format_option('live', True)}")
    latency = DEFAULT_LATENCY if latency is None else latency
    split_latency(latency)  # validates it before the model is loaded
    recordings, is_file = find_recordings(inputs, format=explicit_format), is_label_file(out)
    pipe = open_pipe(recordings, out, raw) if live else None
    if raw is not None and not pipe:
        raise SeldError(f"{format_option('raw')} requires {format_option('live', True)} and a pipe as the input")

    predictor = Predictor(
        checkpoint, format=format, device=device, tta=tta, threshold=threshold, ensemble=ensemble, model=model
    )
    backend, microphone = predictor.backend, predictor.format.microphone
    spec.require_model(backend.info, checkpoint)
    scenes = group_scene_files(recordings, microphone)
    if pipe:
        predict_pipe(predictor, pipe, latency, spec, out)
        return [out]

    if edition and not is_file:
        move_manifests_outside(out)  # the official scorers read every file in the directory as labels
    outputs, targets = plan_label_files("predict", scenes, out, predictor.paths, overwrite)
    if not is_file and not edition:
        outputs.plan_model_classes(predictor.classes)
    resolver = FormatResolver([file for files in scenes for file in files], explicit_format, predictor.format)

    def label_scenes(group: Sequence[SceneFiles]) -> None:
        results = predictor.predict_sources(open_audio_sources(group, microphone, resolver), latency if live else None)
        for files, labels in zip(group, results, strict=True):
            writer = spec.make_writer(backend.info, live, terminal=out == STDIO and sys.stdout.isatty())
            outputs.write_text(targets[files], writer.header + writer.format_rows(labels))

    with outputs:
        run_in_batches(label_scenes, scenes, backend)
    return list(targets.values())
