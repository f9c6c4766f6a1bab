"""The `train` command."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seldkit.constants import LayoutName
from seldkit.labels.class_list import Classes
from seldkit.models.devices import Device
from seldkit.training.launch import run_training
from seldkit.util.files import StrPath
from seldkit.util.validation import validate_arguments


@validate_arguments
def train(
    data: StrPath | Iterable[StrPath] | None = None,
    out: StrPath | None = None,
    *,
    recipe: StrPath | None = None,
    background: StrPath | Iterable[StrPath] | None = None,
    classes: Classes | None = None,
    layout: LayoutName | None = None,
    device: Device | None = None,
    augment: bool = True,
    resume: bool = False,
    overwrite: bool = False,
    **overrides: Any,
) -> Path:
    """Train a model on one or more data sets, or on directories of clips.

    Args:
        data: Data sets, or directories that have a subdirectory of clips for each class and no label files. Default:
            the working directory, or with `resume` those that the run recorded.
        out: The run directory. Default: a new one in runs/.
        recipe: The name of a built-in recipe, or a TOML file.
        background: With clips, recordings or directories that contain none of the classes, to learn to reject them.
        classes: The class list, if the data sets have none.
        layout: The layout of label files without a header, if it cannot be inferred.
        device: "cpu", "cuda", "cuda:N" or "mps". Default: CUDA if it works, else the CPU.
        augment: False disables all augmentation.
        resume: Continue the run in `out` from its last checkpoint.
        overwrite: Replace the run in `out` when the new run saves its first checkpoint.
        **overrides: Recipe keys, as in `model="crnn10"`, `minutes=5` or `seed=1`. `model` may also be a custom
            network: "FILE.py:CLASS", a class, or an instance, which is trained in place. `encoder` is "mn04" (the
            default for clips), "mn10", the path of EfficientAT weights, or "none".

    Returns:
        The run directory.

    Raises:
        SeldError: The data or the recipe is invalid, `out` contains another run, or the loss is not finite.
    """
    return run_training(
        data,
        out,
        overrides,
        recipe_source=recipe,
        background=background,
        classes=classes,
        layout=layout,
        device=device,
        augment=augment,
        resume=resume,
        overwrite=overwrite,
        start_time=time.monotonic(),
    )
