"""Adapting a recipe and a model to a run's data, world size and initial checkpoint."""

import logging
import math
import os
from typing import Any

import torch

from seldkit.constants import SAMPLE_RATE
from seldkit.errors import SeldError, format_option
from seldkit.labels.class_list import ClassList
from seldkit.models.base import Model, ModelSpec
from seldkit.models.checkpoint import Checkpoint, load_checkpoint, load_pretrained_weights
from seldkit.models.encoder.weights import load_encoder, load_pretrained_modules
from seldkit.models.features.standard import Features
from seldkit.models.options import CustomOptions, EquinetOptions, SourceNetOptions
from seldkit.models.registry import build_model
from seldkit.models.user_networks import NetworkSource, find_arguments, get_network_label, get_network_name, is_built_in
from seldkit.spatial.formats import Format
from seldkit.training.corpus import Corpus
from seldkit.training.recipe import LENGTH_KEYS, Recipe, make_recipe, read_recipe
from seldkit.util.files import StrPath

log = logging.getLogger(__name__)

NO_ENCODER = "none"
MAX_SCALED_VALIDATIONS = 20  # the cap on validations when a recipe's `epochs` are overridden


def separate_network(overrides: dict[str, Any]) -> tuple[dict[str, Any], NetworkSource | None]:
    """Remove a custom network from `overrides`, and add the recipe keys for it and its network.NAME settings."""
    prefix = "network."
    arguments = {key.removeprefix(prefix): value for key, value in overrides.items() if key.startswith(prefix)}
    if arguments:
        overrides = {key: value for key, value in overrides.items() if not key.startswith(prefix)}
        overrides["arguments"] = overrides.get("arguments", {}) | arguments
    model = overrides.get("model")
    if model is None or is_built_in(model):
        return overrides, None
    if not isinstance(model, str) and not callable(model):
        raise SeldError(f"model must be a name, FILE.py:CLASS, a class or an instance, got {model!r}")
    return overrides | {"model": "custom", "network": get_network_label(model)}, model


def choose_model(overrides: dict[str, Any], prefers_encoder: bool) -> dict[str, Any]:
    """Return `overrides` with the model that an `encoder` implies. NO_ENCODER leaves the model to the recipe."""
    encoder = overrides.get("encoder")
    if encoder is None:
        is_open = prefers_encoder and not overrides.keys() & {"model", "init", *EquinetOptions.model_fields}
        return overrides | {"model": "sourcenet"} if is_open else overrides
    if "init" in overrides:
        raise SeldError(f"{format_option('init')} has its own encoder, or none; omit {format_option('encoder')}")
    model = str(overrides.get("model", "")).lower()
    if str(encoder).strip().lower() != NO_ENCODER:
        if model not in ("", "sourcenet"):
            raise SeldError(f"{model} takes no encoder; omit {format_option('model')} or {format_option('encoder')}")
        return overrides | {"model": "sourcenet", "encoder": str(encoder)}
    if model == "sourcenet":
        raise SeldError(f"sourcenet needs an encoder; omit {format_option('encoder', NO_ENCODER)}")
    return {key: value for key, value in overrides.items() if key != "encoder"}


def add_encoder_width(recipe: Recipe, last: Checkpoint | None) -> Recipe:
    """Take the width from the encoder's weights, which are downloaded now, so that a failure costs no loading time."""
    options = recipe.options
    if not isinstance(options, SourceNetOptions) or recipe.init:
        return recipe
    width = last.recipe.get("encoder_width") if last else load_encoder(options.encoder).width
    return recipe.model_copy(update={"options": options.model_copy(update={"encoder_width": width})})


def choose_recipe(source: StrPath | None, overrides: dict[str, Any], last: Checkpoint | None) -> Recipe:
    """Apply `overrides` to the recipe at `source`, or else that of the resumed checkpoint `last`, or the default."""
    keys = last.recipe if last and source is None else read_recipe(source or "default")
    inherited: dict[str, Any] = {}
    if init := overrides.get("init"):
        initial = last or load_checkpoint(init)
        spec = initial.spec
        overrides = overrides | {"init": os.path.relpath(init)}
        inherited = {"model": spec.name, "tracks": spec.track_count, **spec.options.architecture}
        inherited |= {key: initial.recipe[key] for key in initial.recipe.keys() & {"encoder"}}
        if len({get_network_name(table["network"]) for table in (inherited, overrides) if "network" in table}) > 1:
            inherited.pop("arguments", None)  # they belong to another constructor
    if isinstance(arguments := overrides.get("arguments"), dict):  # setting one argument keeps the others
        overrides = overrides | {"arguments": (keys | inherited).get("arguments", {}) | arguments}
    overrides = inherited | overrides
    if last:
        keys = {key: last.recipe[key] for key in ("seed", "format")} | keys
    recipe = make_recipe(keys, overrides, source or "the recipe")
    if overrides.keys() & LENGTH_KEYS and "validations" not in overrides and "epochs" in keys:
        # With one validation per epoch, a shortened run would spend most of its time validating.
        recipe = recipe.model_copy(update={"validations": min(recipe.validations, MAX_SCALED_VALIDATIONS)})
    return recipe


def fit_to_world_size(recipe: Recipe, world_size: int) -> Recipe:
    """Round the batch size up, so that all processes get equal shards of at least the model's minimum size."""
    if world_size == 1:
        return recipe
    batch_size = world_size * max(math.ceil(recipe.batch_size / world_size), recipe.options.min_batch_size)
    if batch_size != recipe.batch_size:
        log.info("batch_size is raised from %d to %d for %d processes", recipe.batch_size, batch_size, world_size)
    return recipe.model_copy(update={"batch_size": batch_size})


def fit_to_format(recipe: Recipe, format: Format) -> Recipe:
    curriculum = recipe.curriculum
    if "spatial-mixup" in curriculum and not format.microphone.ambisonic:
        log.info("spatial mixup needs foa, and is removed from the curriculum")
        curriculum = tuple(effect for effect in curriculum if effect != "spatial-mixup")
    return recipe.model_copy(update={"format": format.config, "curriculum": curriculum})


def add_network_arguments(recipe: Recipe, network: NetworkSource | None, format: Format) -> Recipe:
    """Add the constructor arguments of an instance or a `functools.partial` to the recipe."""
    options = recipe.options
    if not callable(network) or not isinstance(options, CustomOptions):
        return recipe
    features = Features(options.features, format.microphone)
    arguments = find_arguments(network, {"maps": features.maps, "bands": features.bands})
    if not isinstance(network, torch.nn.Module):
        arguments = (options.arguments or {}) | arguments
    return recipe.model_copy(update={"options": options.model_copy(update={"arguments": arguments or None})})


def build_initial_model(
    recipe: Recipe, corpus: Corpus, last: Checkpoint | None, network: NetworkSource | None
) -> Model:
    """Build the model with the recipe's initial weights. A run that resumes from `last` replaces them."""
    sample_count = round(recipe.window * SAMPLE_RATE)
    distance = last.spec.distance if last else recipe.distance and corpus.has_distance
    spec = ModelSpec(recipe.model, corpus.format, corpus.classes, recipe.tracks, sample_count, recipe.options, distance)
    torch.manual_seed(recipe.seed)
    model = build_model(spec, network)
    if recipe.init and not last:
        _copy_weights(model, load_checkpoint(recipe.init))
    elif isinstance(recipe.options, EquinetOptions) and recipe.options.pretrained and not last:
        load_pretrained_weights(model)
    elif isinstance(recipe.options, SourceNetOptions) and not last:
        load_pretrained_modules(model, load_encoder(recipe.options.encoder))
    return model


def _copy_weights(model: Model, checkpoint: Checkpoint) -> None:
    """Load the checkpoint's weights. Classes are matched by name.

    New classes, and layers that are missing from the checkpoint or have another shape, keep their random weights.
    """
    old, new = checkpoint.spec, model.spec
    old_architecture, new_architecture = _get_architecture(old), _get_architecture(new)
    for key, value in old_architecture.items():
        if new_architecture.get(key) != value:
            raise SeldError(
                f"{format_option('init')} has {key} = {value}, but the recipe has {new_architecture.get(key)}; "
                f"leave {key} unset to use the checkpoint's"
            )
    old_classes = ClassList(old.classes)
    matches = {
        index: old_classes.index(name) if name in old_classes else old_classes.index_of(name)
        for index, name in enumerate(new.classes)
    }
    old_indices = {index: old_index for index, old_index in matches.items() if old_index is not None}
    weights, mismatched_keys = model.state_dict(), []
    for key in weights.keys() & checkpoint.weights.keys():
        target, source = weights[key], checkpoint.weights[key]
        if key in model.class_parameter_names:
            target, source = target.unflatten(0, (len(new.classes), -1)), source.unflatten(0, (len(old.classes), -1))
            if target.shape[1:] == source.shape[1:]:
                target[list(old_indices)] = source[list(old_indices.values())]
                continue
        elif target.shape == source.shape:
            weights[key] = source
            continue
        mismatched_keys.append(key)
    model.load_state_dict(weights)
    if mismatched_keys:
        log.info("%d tensors of another shape are not copied, such as %s", len(mismatched_keys), min(mismatched_keys))
    if "head.weight" in mismatched_keys:
        old_indices = {}
    log.info("starting from trained weights, which cover %d of the %d classes", len(old_indices), len(new.classes))


def _get_architecture(spec: ModelSpec) -> dict[str, Any]:
    """Return the recipe keys that fine-tuning cannot change. A custom network may be renamed or resized."""
    options = {key: getattr(spec.options, key) for key in spec.options.architecture_keys}
    options.pop("network", None)
    options.pop("arguments", None)
    return {"model": spec.name, "tracks": spec.track_count, **options}
