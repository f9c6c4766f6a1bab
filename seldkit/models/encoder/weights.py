"""The weights that a model with an encoder starts from: the package's own, and the encoder's."""

import io
import pickle
from pathlib import Path

import torch

from seldkit.errors import SeldError
from seldkit.models.base import Model
from seldkit.models.checkpoint import PRETRAINED_PATH, load_checkpoint
from seldkit.models.encoder.download import find_encoder_weights
from seldkit.models.encoder.efficientat import EfficientAT, fold_batch_norms, infer_width
from seldkit.models.encoder.network import SourceNet
from seldkit.util.files import StrPath

SEPARATOR_PATH = Path(__file__).with_name("separator.pt")


def load_encoder(source: StrPath) -> EfficientAT:
    """The encoder of this name or file. Loading runs no code from the file."""
    path = find_encoder_weights(source)
    content = io.BytesIO(path.read_bytes())
    try:
        weights = fold_batch_norms(torch.load(content, map_location="cpu", weights_only=True))
        encoder = EfficientAT(infer_width(weights))
        encoder.load_state_dict(weights)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise SeldError(
            f"{path}: damaged, or not the state dict of an EfficientAT MobileNet, such as mn04_as_mAP_432.pt"
        ) from error
    return encoder


def load_pretrained_modules(model: Model, encoder: EfficientAT) -> None:
    assert isinstance(model, SourceNet)
    locator = model.extractor.locator  # the pretrained equinet has no distance layers
    locator.load_state_dict(locator.state_dict() | load_checkpoint(PRETRAINED_PATH).weights)
    model.extractor.separator.load_state_dict(torch.load(SEPARATOR_PATH, weights_only=True))
    model.encoder.load_state_dict(encoder.state_dict())
