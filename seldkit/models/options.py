"""The model-specific keys of a recipe."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationInfo, field_validator

from seldkit.constants import FeatureName, ModelName, SizeName
from seldkit.models.encoder.download import DEFAULT_ENCODER

Fraction = Annotated[float, Field(ge=0, le=1)]


class ModelOptions(BaseModel):
    """The base class of each model's options. docs/training.md explains each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    architecture_keys: ClassVar[tuple[str, ...]] = ()  # the options that the weights depend on
    augmentation_keys: ClassVar[tuple[str, ...]] = ()  # the options that disable augmentation when they are 0

    @property
    def architecture(self) -> dict[str, Any]:
        return self.model_dump(include=set(self.architecture_keys), exclude_none=True)

    @property
    def min_batch_size(self) -> int:
        """The minimum batch size per process that the model's augmentation needs."""
        return 1


class EquinetOptions(ModelOptions):
    """The defaults define what a stored recipe or checkpoint without a key means, and so must not change."""

    architecture_keys = ("size", "onset_weight", "steered")
    augmentation_keys = ("mix", "jitter", "recorder")

    size: SizeName = "small"
    onset_weight: float = Field(default=0, ge=0, le=1000)  # the extra weight of onsets in a direction
    steered: bool = False  # whether the DCASE tetrahedron uses `SteeredField`, not the legacy `TetrahedronField`
    pretrained: bool = False  # whether training starts from the package's pretrained weights
    mix: Fraction = 0  # the fraction of training examples to which a second example is added
    jitter: float = Field(default=0, ge=0, le=4)  # the strength of the augmentation of the features
    recorder: float = Field(default=0, ge=0, le=4)  # the strength of simulated backgrounds and device degradations

    @field_validator("pretrained")
    @classmethod
    def _require_small_size(cls, pretrained: bool, info: ValidationInfo) -> bool:
        if pretrained and info.data.get("size") != "small":
            raise ValueError("only the small size has pretrained weights")
        return pretrained

    @property
    def min_batch_size(self) -> int:
        return 2 if self.mix else 1


class SourceNetOptions(ModelOptions):
    architecture_keys = ("encoder_width",)

    encoder: str = DEFAULT_ENCODER  # the name or path of the weights that a new run starts from
    encoder_width: float | None = Field(default=None, ge=0.05, le=8)  # follows from those weights


class CustomOptions(ModelOptions):
    architecture_keys = ("network", "arguments", "features")

    network: str = ""  # the label of the user's network; a stored label never causes an import
    arguments: dict[str, JsonValue] | None = None  # keyword arguments of its constructor
    features: FeatureName | None = None


OPTION_CLASSES: dict[ModelName, type[ModelOptions]] = {
    "equinet": EquinetOptions,
    "sseldnet": ModelOptions,
    "crnn10": ModelOptions,
    "sourcenet": SourceNetOptions,
    "custom": CustomOptions,
}
