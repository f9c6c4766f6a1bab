"""The commands for models. Options are named as the Python keywords, so `locals()` passes them on."""

import os
import shlex
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import seldkit
from seldkit.cli.options import (
    INPUT_PANEL,
    ClassesOption,
    DeviceOption,
    FormatOption,
    IgnoredOverwriteOption,
    LayoutOption,
    OverwriteOption,
    SeedOption,
    parse_settings,
)
from seldkit.constants import SizeName

_recipe_option = partial(Option, rich_help_panel="The recipe, and what overrides it")
_fold_option = partial(Option, metavar="N,N", rich_help_panel=INPUT_PANEL)
ThresholdOption = Annotated[
    str | None,
    Option(
        metavar="P|CLASS=P,...",
        help="The confidence, 0 to 1, that a source needs, such as 0.5,dog=0.7. Default: the model's own.",
    ),
]
NetworkOption = Annotated[
    str | None, Option(metavar="FILE.py:CLASS", help="Your own network, if the checkpoint was trained with one.")
]


def run_train(
    data: Annotated[
        list[Path] | None,
        Argument(
            metavar="DATA|CLIPS",
            help="Data sets, directories of audio and CSV pairs, or directories with a subdirectory of clips for each "
            "class. Default: the working directory, or with --resume the run's data.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run's directory. Default: a new one in runs/.")] = None,
    recipe: Annotated[
        str | None,
        _recipe_option(metavar="NAME|FILE", help="default, sseldnet-2021, crnn10-2022, sseldnet-2022, or a TOML file."),
    ] = None,
    model: Annotated[
        str | None,
        _recipe_option(metavar="NAME|FILE.py:CLASS", help="equinet, sourcenet, sseldnet, crnn10, or your own."),
    ] = None,
    encoder: Annotated[
        str | None,
        _recipe_option(
            metavar="NAME|PATH|none",
            help="A pretrained AudioSet network: mn04, mn10 or a file. Default: mn04 for clips, else none.",
        ),
    ] = None,
    size: Annotated[
        SizeName | None, _recipe_option(metavar="small|large", help="equinet: large suits a GPU and much data.")
    ] = None,
    steps: Annotated[
        int | None, _recipe_option(min=1, metavar="N", help="Fit the whole schedule into N steps.")
    ] = None,
    minutes: Annotated[float | None, _recipe_option(metavar="M", help="Fit the whole run into M minutes.")] = None,
    batch_size: Annotated[
        int | None, _recipe_option(min=1, metavar="N", help="Examples in a step, over all devices.")
    ] = None,
    no_augment: Annotated[bool, _recipe_option("--no-augment", help="Turn all augmentation off.")] = False,
    settings: Annotated[
        list[str] | None,
        _recipe_option("--set", metavar="KEY=VALUE", help="Override any key of the recipe. Repeatable."),
    ] = None,
    init: Annotated[
        Path | None, _recipe_option(metavar="CHECKPOINT", help="Fine-tune these weights. Classes are matched by name.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out from its last checkpoint.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the run in --out, once the new one has a checkpoint.")
    ] = False,
    background: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="With clips: recordings that contain none of the classes, as negatives. Repeatable.",
            rich_help_panel=INPUT_PANEL,
        ),
    ] = None,
    train_folds: Annotated[str | None, _fold_option(help="Folds to train on. Test directories stay out.")] = None,
    val_folds: Annotated[str | None, _fold_option(help="Folds to validate on.")] = None,
    classes: ClassesOption = None,
    format: FormatOption = None,
    layout: LayoutOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
) -> None:
    """Train a model, and print the directory of the run.

    With no options, it trains the small equinet for 60 epochs, or for 300 steps if that is more.

    Clips are played in simulated scenes, and a pretrained encoder learns their classes and rejects other sounds.

    The test split is never read. Without a validation split, whole rooms or recordings are held out.

    Examples:
    seldkit train clips --background site --format respeaker4 --out run
    seldkit train data --minutes 5 --out run
    seldkit train data --recipe crnn10-2022 --no-augment --out crnn10 --resume
    """
    start_time = time.monotonic()  # loading PyTorch counts against --minutes
    from seldkit.training.launch import run_training
    from seldkit.training.recipe import parse_overrides
    from seldkit.training.run_directory import redact_argument

    options = {
        "model": model, "size": size, "steps": steps, "minutes": minutes, "batch_size": batch_size, "init": init,
        "format": format, "seed": seed, "train_folds": _parse_folds(train_folds), "val_folds": _parse_folds(val_folds),
        "encoder": encoder,
    }  # fmt: skip
    explicit = {key: value for key, value in options.items() if value is not None}
    run = run_training(
        data or None,
        out,
        parse_overrides(parse_settings(settings)) | explicit,
        recipe_source=recipe,
        background=background,
        classes=classes,
        layout=layout,
        device=device,
        augment=not no_augment,
        resume=resume,
        overwrite=overwrite,
        start_time=start_time,
        command=shlex.join(["seldkit", *map(redact_argument, _remove_run_arguments(sys.argv[1:]))]),
    )
    if os.environ.get("RANK", "0") == "0":  # under torchrun, only the first process prints
        print(run)


def run_predict(
    checkpoint: Annotated[
        Path, Argument(metavar="CHECKPOINT", help="A checkpoint, a run's directory to use its best, or a MODEL.onnx.")
    ],
    inputs: Annotated[list[Path], Argument(metavar="IN", help="Audio files, directories or data sets, or -.")],
    out: Annotated[Path, Option(metavar="CSV|DIR", help="A directory, or for one recording a file or -.")],
    format: Annotated[
        str | None,
        Option(
            metavar="F", help="What the channels mean: a name or a file. Default: as in training, if the signal agrees."
        ),
    ] = None,
    edition: Annotated[
        int | None,
        Option(min=2020, max=2025, metavar="YEAR", help="Write what the official scorer of DCASE 2020 to 2025 reads."),
    ] = None,
    distance: Annotated[bool, Option("--distance", help="Add a column with the distance in meters.")] = False,
    events: Annotated[
        bool, Option("--events", help="List events by name, with start, end, direction and confidence.")
    ] = False,
    threshold: ThresholdOption = None,
    live: Annotated[
        bool, Option("--live", help="Label piped WAV while it arrives. Files get the labels that a pipe would.")
    ] = False,
    latency: Annotated[
        float | None,
        Option(metavar="S", help="Seconds by which live rows may lag. More takes less CPU time. Default: 0.5."),
    ] = None,
    raw: Annotated[
        str | None,
        Option(metavar="SAMPLE_FORMAT:RATE:CHANNELS", help="Live input is raw PCM, such as S16_LE:48000:4."),
    ] = None,
    ensemble: Annotated[
        list[Path] | None,
        Option("--with", metavar="CHECKPOINT", help="Average with this model too. Can be repeated."),
    ] = None,
    model: NetworkOption = None,
    tta: Annotated[
        bool, Option("--tta", help="Test-time augmentation: average over symmetries of the microphone.")
    ] = False,
    device: DeviceOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Detect and localize sound events in recordings of any length and sample rate.

    Each recording gets a CSV of frame,class,source,azimuth,elevation, even if nothing was detected.

    Examples:
    seldkit predict run take.wav --out take-pred.csv
    seldkit predict run data/foa_dev/dev-test --edition 2022 --out pred
    seldkit predict run take.wav --events --threshold 0.7 --out -
    arecord -t raw -c 4 -r 48000 -f S16_LE | seldkit predict model.onnx - --live --raw S16_LE:48000:4 --out -
    """
    options: dict[str, Any] = locals() | {"ensemble": ensemble or []}
    seldkit.predict(**options)


def run_locate(
    inputs: Annotated[list[Path], Argument(metavar="IN", help="Audio files, directories or data sets, or -.")],
    out: Annotated[Path, Option(metavar="CSV|DIR", help="A directory, or for one recording a file or -.")],
    format: FormatOption = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE|DIR",
            help="Times and classes to add directions to: Audacity tracks, Raven tables or event lists.",
        ),
    ] = None,
    events: Annotated[bool, Option("--events", help="List events, with start, end, direction and confidence.")] = False,
    classify: Annotated[
        bool, Option("--classify", help="Name each sound with an AudioSet class, or as sound if unsure.")
    ] = False,
    map: Annotated[
        Path | None,
        Option(metavar="FILE", help="Report only your classes: rows from,to, where from is an AudioSet class."),
    ] = None,
    encoder: Annotated[
        str | None,
        Option(metavar="NAME|PATH", help="The AudioSet network: mn04, mn10 or a file. Default: mn04, downloaded once."),
    ] = None,
    threshold: ThresholdOption = None,
    device: DeviceOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find and follow the sounds in recordings from any microphone, with no training.

    Each recording gets a CSV of frame,class,source,azimuth,elevation, with every sound in class 0 unless --classify
    names it.

    With --labels, it gets your annotations as events with model-estimated directions. Ambiguous ones are reported.

    Examples:
    seldkit locate take.wav --classify --events --out -
    seldkit locate take.wav --labels take.txt --out take.csv
    seldkit locate takes --format respeaker4 --labels marks --out takes
    """
    seldkit.locate(**locals())


def run_export(
    checkpoint: Annotated[
        Path, Argument(metavar="CHECKPOINT", help="A checkpoint, or a run's directory to use its best.")
    ],
    out: Annotated[Path, Option(metavar="MODEL.onnx", help="The file to write.")],
    model: NetworkOption = None,
    overwrite: IgnoredOverwriteOption = False,
) -> None:
    """Write a model as one ONNX file, which predict runs without PyTorch.

    It goes from audio of any length to detections, and its metadata has the classes, the microphone and the decoding.

    Examples:
    seldkit export run --out model.onnx
    """
    seldkit.export(checkpoint, out, model=model)


def _parse_folds(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(fold) for fold in text.replace(",", " ").split()]
    except ValueError as error:
        raise BadParameter(f"folds must be numbers separated by commas, such as 1,2,3, not {text!r}") from error


def _remove_run_arguments(words: list[str]) -> list[str]:
    """Omit the options that only concern the run's directory, so that one training gives the same bytes in any."""
    pairs = zip(["", *words], words, strict=False)
    omitted = "--out", "--resume", "--overwrite"
    return [word for previous, word in pairs if previous != "--out" and word.split("=")[0] not in omitted]
