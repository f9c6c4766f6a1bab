"""`locate`: sound directions from the pretrained model."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from seldkit.constants import FormatSource
from seldkit.datasets.discovery import find_recordings
from seldkit.datasets.format_resolver import FormatResolver, choose_format, group_scene_files
from seldkit.errors import SeldError, format_option, unwrap_result
from seldkit.inference.batch import SceneFiles, is_label_file, open_audio_sources, plan_label_files, run_in_batches
from seldkit.inference.decoding import unify_classes
from seldkit.inference.predictor import Device, Predictor
from seldkit.inference.thresholds import Threshold
from seldkit.inference.windowing import detect_recordings
from seldkit.inference.writers import OutputSpec
from seldkit.labels.audioset import read_audioset_map
from seldkit.labels.writer import format_as_events
from seldkit.localization.annotations import list_annotation_files, locate_events, match_annotations
from seldkit.models.encoder.download import DEFAULT_ENCODER
from seldkit.spatial.formats import find_format
from seldkit.util.files import STDIO, StrPath
from seldkit.util.text import escape_table
from seldkit.util.validation import validate_arguments


@validate_arguments
def locate(
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    format: FormatSource | None = None,
    labels: StrPath | None = None,
    events: bool = False,
    classify: bool = False,
    map: StrPath | None = None,
    encoder: StrPath | None = None,
    threshold: Threshold | None = None,
    device: Device = None,
    overwrite: bool = False,
) -> list[Path]:
    """Detect and locate sounds with the pretrained model, and optionally classify them, without training.

    Args:
        inputs: Audio files, directories or data sets.
        out: A .csv file for one recording, or a directory in which each recording gets STEM.csv.
        format: The audio format. By default it is detected.
        labels: A file or directory of annotations with times and classes. The outputs are then these events with
            model-estimated directions. Otherwise they are as for `predict`, with every sound in class 0
            unless `classify` is set.
        events: Write an event list instead of one row per frame.
        classify: Give each sound one of AudioSet's classes, or the class "sound" if none is likely.
        map: With `classify`, a table of rows from,to. Only sounds of the AudioSet classes in `from` are reported, as
            the classes in `to`.
        encoder: With `classify`, "mn04" (the default), "mn10", or the path of EfficientAT weights. A name is downloaded
            once.
        threshold: As for `Predictor`. It cannot be combined with `labels`.
        device: The PyTorch device. By default a GPU is used if one is available.
        overwrite: Also replace files that this command did not write, or that were modified since.

    Returns:
        The paths of the label files.

    Raises:
        SeldError: An input is invalid, an event cannot be located, or an output conflicts with an existing file.
    """
    explicit_format, out, labels = find_format(format), Path(out), None if labels is None else Path(labels)
    for name, is_set in {"threshold": threshold is not None, "classify": classify}.items():
        if labels and is_set:
            raise SeldError(
                f"{format_option(name)} cannot be combined with {format_option('labels')}, "
                "which specifies the times and classes of the events"
            )
    for name, value in {"map": map, "encoder": encoder}.items():
        if value is not None and not classify:
            raise SeldError(f"{format_option(name)} requires {format_option('classify', True)}")
    class_map = None if map is None else read_audioset_map(map)
    recordings = find_recordings(inputs, format=explicit_format)
    if labels == STDIO and any(recording.path == STDIO for recording in recordings):
        raise SeldError("the audio and the labels cannot both be read from standard input; pass one as a file")
    microphone = (explicit_format or choose_format(recordings)).microphone
    scenes = group_scene_files(recordings, microphone)
    label_files = list_annotation_files(labels, out) if labels else []
    tables = match_annotations(labels, label_files, scenes) if labels else {}
    scenes = list(tables) or scenes
    outputs, targets = plan_label_files("locate", scenes, out, [*label_files, *([Path(map)] if map else [])], overwrite)

    from seldkit.inference import torch_backend  # importing PyTorch takes seconds

    if classify:
        backend = torch_backend.load_audioset_backend(microphone, device, encoder or DEFAULT_ENCODER, class_map)
    else:
        backend = torch_backend.load_pretrained_backend(microphone, device)
    predictor = Predictor.from_backend(backend, threshold)
    if classify and not is_label_file(out):
        outputs.plan_model_classes(predictor.classes)
    resolver = FormatResolver(recordings, explicit_format, predictor.format)

    def format_outputs(group: Sequence[SceneFiles]) -> list[str]:
        sources = open_audio_sources(group, microphone, resolver)
        if labels:
            results = zip(group, detect_recordings(predictor.backend, sources), strict=True)
            located = (locate_events(unwrap_result(tables[files]), result, microphone) for files, result in results)
            return [format_as_events(event_list, "events").text for event_list in located]
        writer = OutputSpec(events=events).make_writer(predictor.backend.info)
        predictions = predictor.predict_sources(sources)
        return [writer.header + writer.format_rows(unify_classes(rows) if classify else rows) for rows in predictions]

    def write_outputs(group: Sequence[SceneFiles]) -> None:
        for files, text in zip(group, format_outputs(group), strict=True):
            outputs.write_text(targets[files], escape_table(text) if out == STDIO and sys.stdout.isatty() else text)

    with outputs:
        run_in_batches(write_outputs, scenes, predictor.backend)
    return list(targets.values())
