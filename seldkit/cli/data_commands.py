"""The commands that prepare data. Options are named as the Python keywords, so `locals()` passes them on."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import seldkit
from seldkit.cli.options import (
    AudioOutOption,
    ClassesOption,
    FormatOption,
    IgnoredOverwriteOption,
    JsonOption,
    LabelsOption,
    LayoutOption,
    OverwriteOption,
    SeedOption,
    SourceArgument,
    parse_settings,
)
from seldkit.errors import SeldError

_scene_option = partial(Option, rich_help_panel="Scene parameters")
_effect_option = partial(Option, rich_help_panel="Effects, in the order they apply, and their parameters")
_room_option = partial(Option, rich_help_panel="Measured rooms")


def run_synth(
    out: Annotated[Path, Option(metavar="DIR", help="Directory for the data set.")],
    events: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR", help="Mono clips, in a subdirectory for each class. Repeatable. Default: built-in sounds."
        ),
    ] = None,
    match: Annotated[str, Option(metavar="GLOB", help="Use only the clips whose names match.")] = "*",
    interference: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Clips of other sounds, played but not labeled. Repeatable.")
    ] = None,
    format: Annotated[
        str,
        Option(
            metavar="F",
            help="foa, mic, mic+foa, stereo, a built-in device, or a CSV, TOML or SOFA file that describes one.",
        ),
    ] = "foa",
    rooms: Annotated[
        list[Path] | None,
        _room_option(
            metavar="SOFA|CSV", help="Measured rooms: a SOFA file, a directory of those, or a table. Repeatable."
        ),
    ] = None,
    rooms_format: Annotated[
        str | None,
        _room_option(metavar="F", help="What their channels mean. Default: as --format."),
    ] = None,
    simulated: Annotated[
        float, _room_option(metavar="SHARE", help="Fraction of the scenes that use simulated rooms.")
    ] = 0,
    scenes: Annotated[int, Option(metavar="N", help="Scenes in all splits together.")] = 100,
    seconds: Annotated[float, Option(metavar="S", help="Length of a scene.")] = 60,
    split: Annotated[
        str, Option(metavar="TRAIN:VAL:TEST", help="Proportions of the scenes and the clips.")
    ] = "80:10:10",
    polyphony: Annotated[
        int, _scene_option(metavar="N", help="Maximum number of simultaneous labeled events, of any classes.")
    ] = 3,
    moving: Annotated[float, _scene_option(metavar="SHARE", help="Fraction of the events that move.")] = 0.5,
    distractors: Annotated[
        float, _scene_option(metavar="SHARE", help="Fraction of the scenes with unlabeled synthetic sounds.")
    ] = 0.6,
    flaws: Annotated[
        float,
        _scene_option(metavar="SHARE", help="Fraction of the scenes with hum, hiss, band limits and channel errors."),
    ] = 0.5,
    decay: Annotated[
        str | None,
        _scene_option(metavar="LOW:HIGH", help="RT60 of simulated rooms in seconds; 0 for none. Default: 0.2:1.5."),
    ] = None,
    outdoor: Annotated[
        float | None,
        _scene_option(
            metavar="SHARE",
            help="Fraction of the scenes in open fields. Default: 0.2, or 0 with --decay or --distance.",
        ),
    ] = None,
    dry: Annotated[
        float | None,
        _scene_option(
            metavar="SHARE", help="Fraction without reflections. Default: 0.1, or 0 with --decay or --distance."
        ),
    ] = None,
    wind: Annotated[float, _scene_option(metavar="SHARE", help="Fraction of the outdoor scenes with wind.")] = 0.4,
    steady: Annotated[
        float, _scene_option(metavar="SHARE", help="Fraction of the scenes in which steady clips loop for minutes.")
    ] = 0.15,
    snr: Annotated[str, _scene_option(metavar="LOW:HIGH", help="Signal-to-noise ratio of the events, in dB.")] = "6:45",
    distance: Annotated[
        bool, Option("--distance", help="Let level follow distance, and add a column with that in cm.")
    ] = False,
    seed: SeedOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a labeled data set by playing clips in simulated or measured rooms, and outdoors.

    The splits share no clip and no room. An earlier synthetic set in the directory is replaced.

    Examples:
    seldkit synth --scenes 20 --seconds 30 --seed 1 --out data
    seldkit synth --events clips --format mic+foa --decay 0.3:0.6 --out data
    seldkit synth --events clips --format capsules.csv --distance --out data
    seldkit synth --events clips --rooms hall.sofa --rooms office.sofa --simulated 0.5 --out data
    """
    options: dict[str, Any] = locals() | {
        "split": _parse_numbers(split),
        "decay": None if decay is None else _parse_range(decay),
        "snr": _parse_range(snr),
    }
    seldkit.synth(**options)


def run_check(
    paths: Annotated[
        list[Path], Argument(metavar="PATH", help="Recordings, data sets, runs, checkpoints or exported models.")
    ],
    labels: LabelsOption = None,
    format: FormatOption = None,
    layout: LayoutOption = None,
    as_json: JsonOption = False,
    overwrite: IgnoredOverwriteOption = False,
) -> None:
    """Summarize data or a model, and fail on issues that would invalidate an experiment.

    Issues: unpaired, damaged or truncated files, labels past the end, dead channels, the same audio in two splits, and
    labels that disagree with the direction estimated from the audio.

    Examples:
    seldkit check data
    seldkit check take.wav run --json
    """
    reports = seldkit.check(paths, labels=labels, format=format, layout=layout)
    issues = [issue for report in reports for issue in report.faults]
    if as_json:
        print(json.dumps({"ok": not issues, "reports": [vars(report) for report in reports]}))
    else:
        print("\n\n".join(map(str, reports)))
    if issues:
        raise SeldError(issues[0] if len(issues) == 1 else f"{len(issues)} issues; the first: {issues[0]}")


def run_slice(
    inputs: Annotated[list[Path], Argument(metavar="IN", help="Audio files, directories or data sets, or -.")],
    out: Annotated[Path, Option(metavar="DIR", help="Directory for the slices, which are named STEM_NNNN.wav.")],
    labels: LabelsOption = None,
    window: Annotated[float, Option(metavar="SECONDS", help="Length of a slice, in whole 0.1 s frames.")] = 6,
    hop: Annotated[float, Option(metavar="SECONDS", help="Time from one slice to the next, in whole frames.")] = 1,
    format: FormatOption = None,
    layout: LayoutOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Cut recordings and their labels into windows.

    A tail or a file shorter than the window is padded with silence, so nothing is dropped.

    Earlier slices of the same recording in that directory are replaced.

    Examples:
    seldkit slice data --out slices
    seldkit slice take.wav --labels take.csv --window 5 --hop 5 --out slices
    """
    seldkit.slice_audio(**locals())


def run_rotate(
    source: SourceArgument,
    out: AudioOutOption,
    transform: Annotated[
        str | None,
        Option(
            metavar="N|all",
            help="A lossless channel swap: 0 to 7 for FOA and MIC, and as many as another array has symmetries. "
            "all writes STEM_rot0, STEM_rot1 and so on.",
        ),
    ] = None,
    yaw: Annotated[float | None, Option(metavar="DEG", help="Add to every azimuth.")] = None,
    pitch: Annotated[float | None, Option(metavar="DEG", help="Raise sources in front.")] = None,
    roll: Annotated[float | None, Option(metavar="DEG", help="Raise sources on the left.")] = None,
    labels: LabelsOption = None,
    format: FormatOption = None,
    layout: LayoutOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Rotate the sound field, and its labels with it.

    Ambisonics of any order takes any angles. Roll is applied first, then pitch, then yaw.

    Examples:
    seldkit rotate take.wav --yaw 90 --out rotated.wav
    seldkit rotate data --transform all --out rotated
    """
    options: dict[str, Any] = locals() | {"transform": None if transform is None else _parse_transform(transform)}
    seldkit.rotate(**options)


def run_augment(
    source: SourceArgument,
    out: AudioOutOption,
    rotate: Annotated[bool, _effect_option("--rotate", help="One of the microphone's symmetries: transform.")] = False,
    spatial_mixup: Annotated[
        bool,
        _effect_option(
            "--spatial-mixup", help="Ambisonics: attenuate all but a spherical cap: azimuth, elevation, width, cut."
        ),
    ] = False,
    gain: Annotated[bool, _effect_option("--gain", help="Change the level: db.")] = False,
    polarity: Annotated[bool, _effect_option("--polarity", help="Negate all channels or none: sign.")] = False,
    pitch: Annotated[bool, _effect_option("--pitch", help="Shift the pitch and keep the length: semitones.")] = False,
    noise: Annotated[bool, _effect_option("--noise", help="Add diffuse colored noise: snr, slope.")] = False,
    lowpass: Annotated[bool, _effect_option("--lowpass", help="Linear-phase low-pass: hz.")] = False,
    highpass: Annotated[bool, _effect_option("--highpass", help="Linear-phase high-pass: hz.")] = False,
    bandpass: Annotated[bool, _effect_option("--bandpass", help="Linear-phase band-pass: hz, q.")] = False,
    bandstop: Annotated[bool, _effect_option("--bandstop", help="Linear-phase band-stop: hz, q.")] = False,
    rae: Annotated[
        bool, _effect_option("--rae", help="Random audio equalization, a Butterworth filter: kind, hz.")
    ] = False,
    time_mask: Annotated[
        bool, _effect_option("--time-mask", help="Silence a short segment: samples, position.")
    ] = False,
    limit: Annotated[bool, _effect_option("--limit", help="Clip the result: level.")] = False,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="EFFECT.NAME=VALUE",
            help="Fix a parameter, or bound it with LOW:HIGH. Repeatable. "
            "EFFECT.probability is the chance that the effect applies to a file.",
        ),
    ] = None,
    variants: Annotated[
        int, Option(min=1, metavar="N", help="Write N variants of each file, named STEM_aug0 and so on.")
    ] = 1,
    seed: SeedOption = None,
    labels: LabelsOption = None,
    format: FormatOption = None,
    layout: LayoutOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Apply effects that keep each sound's direction.

    Parameters are drawn from the published ranges, and logged. A result that would clip is attenuated.

    Examples:
    seldkit augment take.wav --rae --out augmented.wav
    seldkit augment data --rotate --noise --set noise.snr=10:20 --variants 2 --seed 1 --out augmented
    """
    options: dict[str, Any] = locals() | {"settings": parse_settings(settings)}
    from seldkit.augmentation.parameters import EFFECTS

    effects = [effect for effect in EFFECTS if options.pop(effect.replace("-", "_"))]
    seldkit.augment(effects=effects, **options)


def run_convert(
    source: Annotated[Path, Argument(metavar="IN", help="An audio or label file, a directory or a data set, or -.")],
    out: Annotated[
        Path,
        Option("--out", metavar="OUT", help="A file, a directory, or -. The labels of audio are written beside it."),
    ],
    to: Annotated[
        str,
        Option(
            metavar="FORM",
            help="For audio, foa or stereo. For labels, frames, events, audacity, raven or a name that --layout takes.",
        ),
    ],
    yaw: Annotated[float, Option(metavar="DEG", help="For audio: first add this to every azimuth.")] = 0,
    map: Annotated[
        Path | None,
        Option(metavar="FILE", help="For labels: rows from,to that rename, merge or drop classes, by name or number."),
    ] = None,
    classes: ClassesOption = None,
    labels: LabelsOption = None,
    format: FormatOption = None,
    layout: LayoutOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Convert recordings to FOA or stereo, or labels to another form.

    Audio may be A-format, a spherical or other array, or Ambisonics of any order in FuMa, N3D or SN3D. Its labels are
    converted with it.

    Stereo is L = W + Y and R = W - Y. As in DCASE 2025, its labels have azimuths folded to the front and no elevation.
    A source counts as on screen within the camera's field of view.

    Labels may be frames in any DCASE layout, event lists, Audacity label tracks or Raven selection tables. Only the
    last three can do without directions. Whatever the new form cannot hold is named.

    Examples:
    seldkit convert takes --format aformat --to foa --out takes-foa
    seldkit convert data --to stereo --yaw 45 --out data-stereo
    seldkit convert pred/take1.csv --classes run --to audacity --out take1.txt
    seldkit convert tables --map merge.csv --classes classes.txt --to frames --out labels
    """
    seldkit.convert(**locals())


def run_extract(
    inputs: Annotated[list[Path], Argument(metavar="IN", help="Audio files, directories or data sets, or -.")],
    out: Annotated[Path, Option(metavar="DIR", help="Directory for the clips, which are named CLASS/STEM_STARTs.wav.")],
    labels: LabelsOption = None,
    classes: ClassesOption = None,
    format: FormatOption = None,
    layout: LayoutOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write each labeled or predicted event as a mono clip, beamformed along its trajectory.

    Other labeled sounds at the same time are attenuated. Each class gets a directory, as synth --events reads them.

    Earlier clips of the same recording in that directory are replaced. The test split of a data set is skipped.

    Examples:
    seldkit extract take.wav --labels take.csv --out clips
    seldkit extract recordings --labels predictions --classes run --out clips
    """
    seldkit.extract(**locals())


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(":")]
    except ValueError as error:
        raise BadParameter(f"expected numbers separated by colons, got {text!r}") from error


def _parse_range(text: str) -> tuple[float, float]:
    numbers = _parse_numbers(text)
    if len(numbers) > 2:
        raise BadParameter(f"expected one number or LOW:HIGH, got {text!r}")
    return numbers[0], numbers[-1]


def _parse_transform(text: str) -> int | Literal["all"]:
    if text.lower() == "all":
        return "all"
    try:
        return int(text)
    except ValueError as error:
        raise BadParameter(f"expected an integer or all, got {text!r}", param_hint="--transform") from error
