"""Building a model by name, or around a user's network."""

import inspect
from functools import partial
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from seldkit.errors import SeldError, format_option
from seldkit.models.base import AccdoaModel, Model, ModelSpec, get_memory_format, pool_frames
from seldkit.models.features.standard import Features
from seldkit.models.options import CustomOptions
from seldkit.models.user_networks import (
    Network,
    NetworkSource,
    convert_user_errors,
    find_network,
    format_model_option,
    get_bound_arguments,
    get_network_name,
)

# Imported on demand, since sseldnet needs torchaudio.
_IMPORT_PATHS = {
    "equinet": "seldkit.models.equinet.network:Equinet",
    "sseldnet": "seldkit.models.sseldnet:Sseldnet",
    "crnn10": "seldkit.models.crnn10:Crnn10",
    "sourcenet": "seldkit.models.encoder.network:SourceNet",
}


def build_model(spec: ModelSpec, network: NetworkSource | None = None) -> Model:
    """`network` is the user's network, which a custom `spec` needs."""
    if isinstance(spec.options, CustomOptions):
        return CustomModel(spec, network)
    if network is not None:
        raise SeldError(f"this model is {spec.name}, which is built in; omit {format_option('model')}")
    return resolve_name(_IMPORT_PATHS[spec.name])(spec)


class CustomModel(AccdoaModel):
    """The network maps features (batch, maps, STFT frames, bands) to (batch, any length, width)."""

    def __init__(self, spec: ModelSpec, source: NetworkSource | None) -> None:
        assert isinstance(spec.options, CustomOptions)
        label, front_end = spec.options.network, Features(spec.options.features, spec.microphone)
        network = find_network(source, label)
        with convert_user_errors(label):
            module = _build_network(network, spec.options, maps=front_end.maps, bands=front_end.bands)
            features = front_end(torch.zeros(2, spec.microphone.channel_count, spec.sample_count))
            width = _measure_output_width(module, features, label)
        super().__init__(spec, front_end, width)
        self.standardize, self.network = nn.BatchNorm2d(front_end.maps, affine=False), module
        self._network_names = set(map(get_network_name, (network, module, label if source is None else source)))

    def embed(self, features: Tensor, frame_count: int) -> Tensor:
        standardized = self.standardize(features.contiguous(memory_format=get_memory_format(features.device)))
        return pool_frames(self.network(standardized).mT, frame_count).mT

    def require_network(self, label: str) -> None:
        """Reject weights that were trained with another network, `label`. Equal shapes do not imply equal code."""
        name = get_network_name(label)
        # A lambda has no name, and neither had a functools.partial in earlier checkpoints.
        if name not in {*self._network_names, "<lambda>", "partial"}:
            raise SeldError(
                f"the checkpoint was trained with the network {name}, got {type(self.network).__name__}; use "
                f"{format_model_option(label)}. If the class was renamed, add `{name} = NEW_NAME` to its file"
            )


def _build_network(network: Network, options: CustomOptions, **feature_shape: int) -> nn.Module:
    """`network` itself, or a new one from the stored arguments and the entries of `feature_shape` that it accepts."""
    arguments = options.arguments or {}
    if isinstance(network, partial):
        arguments = get_bound_arguments(network) | arguments
        network = network.func
    if not isinstance(network, nn.Module):
        parameters = inspect.signature(network).parameters
        network = network(**{name: size for name, size in feature_shape.items() if name in parameters} | arguments)
    if not isinstance(network, nn.Module):
        raise SeldError(f"{options.network}: must return a torch.nn.Module, got {type(network).__name__}")
    return network


def _measure_output_width(network: nn.Module, features: Tensor, label: str) -> int:
    with torch.no_grad():
        output = network.cpu().eval()(features)
    if not isinstance(output, Tensor) or output.ndim != 3 or len(output) != len(features):
        actual = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise SeldError(f"{label}: must return (batch, steps, width), got {actual} for {tuple(features.shape)}")
    return output.shape[2]
