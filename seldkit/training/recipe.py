"""Recipes: the hyperparameters of a training run, as TOML."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, ValidationError

from seldkit.augmentation.parameters import choose_parameters
from seldkit.constants import ModelName, SizeName
from seldkit.errors import SeldError, format_option
from seldkit.models.options import OPTION_CLASSES, EquinetOptions, Fraction, ModelOptions
from seldkit.spatial.formats import find_format
from seldkit.util.files import StrPath, read_text
from seldkit.util.text import suggest_spelling
from seldkit.util.validation import to_builtin

Count = Annotated[int, Field(ge=0)]
LENGTH_KEYS = ("steps", "minutes", "epochs")  # the keys that limit the length of a run
PATH_KEYS = ("init", "encoder")  # the keys that may name a file, of which a checkpoint stores a redacted path
CASELESS_KEYS = ("model", "size", "features", "optimizer", "schedule", "effects", "curriculum")
OPTION_FIELDS = {key: field for options in OPTION_CLASSES.values() for key, field in options.model_fields.items()}
NO_AUGMENTATION: dict[str, Any] = {"effects": [], "curriculum": [], "parameters": {}, "clip_speed": 0} | {
    key: 0 for options in OPTION_CLASSES.values() for key in options.augmentation_keys
}


class Recipe(BaseModel):
    """docs/training.md explains each key. The defaults train without augmentation."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: ModelName = "equinet"
    options: SerializeAsAny[ModelOptions] = EquinetOptions()  # in a file, these are top-level keys like the others
    tracks: Literal[1, 2, 3] = 1
    distance: bool = True  # whether to learn it, if the labels have it
    init: str | None = None

    format: str | dict[str, Any] | None = None  # a `Format.config`
    train_folds: tuple[Count, ...] = ()
    val_folds: tuple[Count, ...] = ()
    window: float = Field(5, ge=0.2, le=120)
    hop: float | None = Field(None, ge=0.1, multiple_of=0.1)
    balance: Fraction = 0
    clip_speed: float = Field(0, ge=0, le=1)
    batch_size: int = Field(32, ge=1, le=4096)
    seed: int | None = Field(None, ge=0, lt=2**63)

    steps: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    epochs: float | None = Field(None, gt=0)
    validations: int = Field(20, ge=1)
    stop_patience: int | None = Field(None, ge=1)
    calibrate: bool = False
    compile: bool = False
    cuda_graph: bool = False

    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0, ge=0)
    warmup: Fraction = 0
    schedule: Literal["linear", "plateau"] = "linear"
    plateau_factor: Fraction = 0.1
    plateau_patience: Count = 10

    effects: tuple[str, ...] = ()
    curriculum: tuple[str, ...] = ()
    curriculum_peak: Count = 5
    parameters: dict[str, dict[str, float | str | tuple[float, float]]] = {}

    def to_dict(self) -> dict[str, Any]:
        """Return the keys as a recipe file or a checkpoint stores them."""
        keys = self.model_dump(mode="json", exclude_none=True)
        return {"model": self.model, **keys.pop("options")} | keys

    def get_learning_rate(self, progress: float, lr_scale: float = 1) -> float:
        """Return the learning rate when the fraction `progress` of the run is complete."""
        if progress < self.warmup:
            return self.learning_rate * (0.01 + 0.99 * progress / self.warmup)
        if self.schedule == "plateau":
            return self.learning_rate * lr_scale
        return self.learning_rate * (1 - progress) / max(1 - self.warmup, 1e-9)

    def get_effect_settings(self) -> dict[str, Any]:
        """Return the effects' parameters by "EFFECT.NAME", like the `settings` of `augment`."""
        return {f"{effect}.{name}": value for effect, table in self.parameters.items() for name, value in table.items()}


FIELDS = {key: field for key, field in Recipe.model_fields.items() if key != "options"} | OPTION_FIELDS
"""Every key that a recipe file can have."""


def read_shipped_recipes() -> dict[str, str]:
    """Return the text of every built-in recipe, by name."""
    paths = sorted((files("seldkit") / "recipes").iterdir(), key=str)
    return {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in paths if file.name.endswith(".toml")}


def read_recipe(source: StrPath) -> dict[str, Any]:
    """Return the keys of a built-in recipe or a TOML file."""
    shipped, path = read_shipped_recipes(), Path(source)
    name = str(source).lower()
    if name not in shipped and not path.suffix and not path.exists():
        raise SeldError(f"unknown recipe {str(source)!r}; {suggest_spelling(str(source), shipped)}")
    try:
        return tomllib.loads(shipped.get(name) or read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SeldError(f"{source}: not valid TOML: {error}") from error


def parse_overrides(texts: Mapping[str, str]) -> dict[str, Any]:
    """Parse command-line values as TOML. Invalid TOML remains a string."""
    overrides: dict[str, Any] = dict(texts)
    for key, text in texts.items():
        if "." not in key and key not in FIELDS:
            raise _make_unknown_key_error(key, format_option("settings"))
        with suppress(tomllib.TOMLDecodeError):
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
    return overrides


def make_recipe(keys: Mapping[str, Any], overrides: Mapping[str, Any], source_name: object) -> Recipe:
    """Build a recipe from `keys`, then the [for.NAME] tables that apply, then `overrides`, in rising precedence.

    An override named EFFECT.NAME sets a parameter of an effect. Messages begin with `source_name`.
    """
    keys, overrides = _normalize_keys(keys), _normalize_keys(overrides)
    keys = _apply_tables(keys, overrides, source_name)
    if overrides.keys() & LENGTH_KEYS:  # an overriding length replaces all of the recipe's limits
        keys = {key: value for key, value in keys.items() if key not in LENGTH_KEYS}
    keys |= {key: value for key, value in overrides.items() if "." not in key}
    if isinstance(keys.get("format"), str | os.PathLike | dict):  # inline a microphone file
        keys["format"] = find_format(keys["format"]).config
    recipe = _validate_keys(keys, source_name)
    parameters = {effect: dict(table) for effect, table in recipe.parameters.items()}
    for key, value in overrides.items():
        if "." in key:
            effect, _, name = key.removeprefix("parameters.").partition(".")
            parameters.setdefault(effect, {})[name] = value
    recipe = _validate_keys(recipe.to_dict() | {"parameters": parameters}, source_name)
    try:
        microphone = find_format(recipe.format).microphone if recipe.format else None
        choose_parameters(recipe.effects + recipe.curriculum, recipe.get_effect_settings(), microphone)
    except SeldError as error:
        raise SeldError(f"{source_name}: {error}") from error
    if not any(getattr(recipe, key) for key in LENGTH_KEYS):
        raise SeldError(f"{source_name}: has no length limit; set one of {', '.join(LENGTH_KEYS)}")
    return recipe


def _normalize_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Convert values to built-in numbers and lists, and those of `CASELESS_KEYS` to lower case."""

    def convert_value(value: Any, lower: bool) -> Any:
        value = to_builtin(value)
        if isinstance(value, list | tuple):
            return [convert_value(item, lower) for item in value]
        return value.lower() if lower and isinstance(value, str) else value

    return {key: convert_value(value, key in CASELESS_KEYS) for key, value in keys.items()}


def _apply_tables(keys: Mapping[str, Any], overrides: Mapping[str, Any], source_name: object) -> dict[str, Any]:
    """Return `keys`, updated from the [for.NAME] tables that name the selected model or size."""
    merged = dict(keys)
    tables = merged.pop("for", {})
    if not isinstance(tables, dict):
        raise SeldError(f"{source_name}: for must contain tables such as [for.crnn10], got {tables!r}")
    selected = [overrides.get(key, keys.get(key, FIELDS[key].default)) for key in ("model", "size")]
    for name, table in tables.items():
        if name not in (*get_args(ModelName), *get_args(SizeName)) or not isinstance(table, dict):
            raise SeldError(f"{source_name}: [for.{name}] must be a table, and name a model or a size")
        if name in selected:
            merged |= _normalize_keys(table)
    return merged


def _validate_keys(keys: Mapping[str, Any], source_name: object) -> Recipe:
    for key, field in FIELDS.items():
        if isinstance(keys.get(key), bool) and field.annotation is not bool:  # pydantic would read it as 0 or 1
            raise SeldError(f"{source_name}: {key} cannot be {str(keys[key]).lower()}, as it is not a boolean")
    if "options" in keys:
        raise _make_unknown_key_error("options", source_name)
    try:
        recipe = Recipe(**{key: value for key, value in keys.items() if key not in OPTION_FIELDS})
        return recipe.model_copy(update={"options": _parse_model_options(recipe.model, keys, source_name)})
    except ValidationError as errors:
        error = errors.errors()[0]
        key = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            raise _make_unknown_key_error(key, source_name) from errors
        raise SeldError(f"{source_name}: {key} cannot be {error['input']!r}: {error['msg'].lower()}") from errors


def _parse_model_options(model: ModelName, keys: Mapping[str, Any], source_name: object) -> ModelOptions:
    """Parse the options of `model`. Those of other models may occur at their defaults, which format 1 stored."""
    fields = OPTION_CLASSES[model].model_fields
    for key, field in OPTION_FIELDS.items():
        if key not in fields and keys.get(key, field.default) != field.default:
            raise SeldError(f"{source_name}: {key} is not an option of {model}")
    return OPTION_CLASSES[model](**{key: keys[key] for key in fields if key in keys})


def _make_unknown_key_error(key: str, source_name: object) -> SeldError:
    return SeldError(f"{source_name}: unknown key {key!r}; {suggest_spelling(key.lower(), FIELDS)}")
