"""A training run from start to end: set up its directory, recipe, data and model, and train."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seldkit.constants import LayoutName
from seldkit.errors import SeldError, format_option
from seldkit.labels.class_list import Classes
from seldkit.model_files import RUN_FILES, find_checkpoint
from seldkit.models.devices import Device, move_to_device
from seldkit.training.clip_corpus import load_clip_corpus
from seldkit.training.corpus import Corpus, explain_data_errors, is_clip_directory, load_corpus
from seldkit.training.distributed import init_distributed
from seldkit.training.initialization import (
    add_encoder_width,
    add_network_arguments,
    build_initial_model,
    choose_model,
    choose_recipe,
    fit_to_format,
    fit_to_world_size,
    separate_network,
)
from seldkit.training.recipe import NO_AUGMENTATION
from seldkit.training.resume import (
    StoredSplit,
    get_stored_background,
    get_stored_roots,
    load_last_checkpoint,
    require_same_run,
)
from seldkit.training.run_directory import (
    build_provenance,
    create_run_directory,
    format_python_call,
    lock_run_directory,
    protect_inputs,
    replace_run_files,
    require_unused_directory,
    write_run_metadata,
)
from seldkit.training.trainer import Trainer
from seldkit.util.files import StrPath, to_path_list
from seldkit.util.validation import choose_seed, to_builtin


def run_training(
    data: StrPath | Iterable[StrPath] | None,
    out: StrPath | None,
    overrides: Mapping[str, Any],
    *,
    recipe_source: StrPath | None,
    background: StrPath | Iterable[StrPath] | None,
    classes: Classes | None,
    layout: LayoutName | None,
    device: Device | None,
    augment: bool,
    resume: bool,
    overwrite: bool,
    start_time: float,
    command: str | None = None,
) -> Path:
    """Implement `seldkit.train`, which documents the arguments.

    `minutes` counts from `start_time`, a `time.monotonic` value. `command` is recorded in the provenance, and defaults
    to the equivalent Python call.
    """
    overrides = {key: to_builtin(value) for key, value in overrides.items() if value is not None}
    overrides, network = separate_network(overrides)
    background_paths = to_path_list(background) if background else []
    keywords: dict[str, Any] = {"recipe": recipe_source, "classes": classes, "layout": layout}
    keywords |= {"augment": None if augment else False, "background": background_paths or None} | overrides
    if not augment:
        overrides = NO_AUGMENTATION | overrides
    if resume and out is None:
        raise SeldError(f"{format_option('resume', True)} needs {format_option('out')}, the directory of the run")

    with init_distributed(device) as distributed, ExitStack() as resources:

        def lock_directory() -> Path:
            run = create_run_directory() if out is None else Path(out)
            resources.enter_context(lock_run_directory(run))
            if not overwrite:
                require_unused_directory(run, resume)
            return run

        run = None if out is None else distributed.run_on_rank_zero(lock_directory)
        last = load_last_checkpoint(run) if run and resume else None
        roots = get_stored_roots(last) if data is None else to_path_list(data)
        if last and classes is None:
            classes = last.spec.classes

        background_paths = background_paths or get_stored_background(last)
        has_clips = all(map(is_clip_directory, roots))
        if background_paths and not has_clips:
            raise SeldError(
                f"{format_option('background')} needs directories of clips as the data; "
                "beside labeled recordings, give each background recording an empty label file"
            )

        overrides = choose_model(overrides, prefers_encoder=has_clips and not last and recipe_source is None)
        recipe = fit_to_world_size(choose_recipe(recipe_source, overrides, last), distributed.world_size)
        recipe = add_encoder_width(recipe, last)
        recipe = recipe.model_copy(update={"seed": distributed.run_on_rank_zero(partial(choose_seed, recipe.seed))})
        replaces_run = overwrite and not last and run and any((run / name).exists() for name in RUN_FILES)
        if run and replaces_run:
            protect_inputs(run, [recipe_source, recipe.init and find_checkpoint(Path(recipe.init))])
        is_format_explicit = "format" in overrides or last is not None
        if has_clips:
            directory = Path(resources.enter_context(TemporaryDirectory()))
            distance = last.spec.distance if last else overrides.get("distance")
            corpus: Corpus = load_clip_corpus(roots, background_paths, recipe, directory, classes, distance)
        else:
            with explain_data_errors(roots, are_stored=data is None and last is not None):
                stored_split = StoredSplit.from_checkpoint(last) if last else None
                corpus = load_corpus(
                    roots,
                    recipe,
                    is_format_explicit=is_format_explicit,
                    classes=classes,
                    layout=layout,
                    stored_split=stored_split,
                )
        recipe = add_network_arguments(fit_to_format(recipe, corpus.format), network, corpus.format)
        model = move_to_device(build_initial_model(recipe, corpus, last, network), distributed.device)

        # A default directory is created only now, so that invalid data leaves no empty run.
        run = run or distributed.run_on_rank_zero(lock_directory)
        command = command or format_python_call(roots, keywords)
        provenance = (last and last.provenance) or build_provenance(command, roots, background_paths, corpus)
        trainer = Trainer(model, corpus, recipe, run, distributed, start_time, provenance)
        if last:
            require_same_run(last, recipe, model.spec, trainer.checksums, run)
            trainer.load_state(last)
        if replaces_run:  # the earlier run stays intact until there is a checkpoint to replace it
            trainer.replace_run = partial(replace_run_files, run, recipe, provenance)
        else:
            distributed.run_on_rank_zero(lambda: write_run_metadata(run, recipe, provenance, resumed=last is not None))
        trainer.fit()
    return run
