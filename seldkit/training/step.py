"""One training step: augmentation, features, loss and update, all on the device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seldkit.augmentation.augmenter import Augmenter
from seldkit.dsp.backend import to_device_of
from seldkit.labels.detections import Detections
from seldkit.models.base import Model
from seldkit.models.devices import has_fast_bf16, use_device, use_mixed_precision
from seldkit.spatial.microphone import Microphone
from seldkit.training.distributed import DistributedContext
from seldkit.training.muon import Muon
from seldkit.training.recipe import Recipe

Step = Callable[[Tensor, Detections], Tensor]
MUON_LR_FACTOR = 2.0  # Muon's learning rate, as a multiple of the recipe's
WARM_UP_STEPS = 2  # eager steps before a CUDA graph is captured, which create the optimizer state and FFT plans


class TrainStep:
    def __init__(self, model: Model, recipe: Recipe, distributed: DistributedContext) -> None:
        self.seed, self.rank, self.device = recipe.seed or 0, distributed.rank, distributed.device
        self.curriculum = Curriculum(recipe, model.spec.microphone)
        self.optimizers = _create_optimizers(model, recipe, distributed.device)
        self.loss = distributed.wrap_module(_LossModule(model.train()))
        if recipe.compile:
            self.loss.compile()
        is_single_gpu = self.device.type == "cuda" and distributed.world_size == 1
        use_graph = recipe.cuda_graph and model.supports_cuda_graph and is_single_gpu
        self._step: Step = CudaGraphStep(self._update_weights) if use_graph else self._update_weights

    def __call__(self, audio: Tensor, targets: Detections, step: int, validation_index: int, lr: float) -> Tensor:
        """Train on one batch, and return its loss. All randomness depends only on the seed, `step` and the rank."""
        rng = np.random.default_rng([self.seed, step, 2, self.rank])
        self._seed_torch(int(rng.integers(2**62)))
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"].fill_(lr * (MUON_LR_FACTOR if isinstance(optimizer, Muon) else 1))
        return self._step(*self.curriculum(audio, targets, validation_index, rng))

    def _update_weights(self, audio: Tensor, targets: Detections) -> Tensor:
        loss = self.loss(audio, targets)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    def _seed_torch(self, seed: int) -> None:
        """Seed the CPU and this process's device only. `torch.manual_seed` would seed every GPU."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with use_device(self.device):
                torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def get_state(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict()["state"] for optimizer in self.optimizers]

    def load_state(self, states: list[dict[str, Any]]) -> None:
        # Only the moments are restored, since the optimizers' settings depend on the device.
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


class Curriculum:
    """Applies the recipe's `effects` to every batch, and `level` random ones of its `curriculum`.

    The level increases by one per validation, up to the recipe's `curriculum_peak`.
    """

    def __init__(self, recipe: Recipe, microphone: Microphone) -> None:
        self.recipe, self.microphone = recipe, microphone
        self.peak = min(recipe.curriculum_peak, len(recipe.curriculum))
        # Built only to reject, before training starts, an effect that is incompatible with `microphone`.
        Augmenter(recipe.effects + recipe.curriculum, microphone, settings=recipe.get_effect_settings())

    def get_level(self, validation_index: int) -> int:
        return min(validation_index, self.peak)

    def get_strength(self, validation_index: int) -> float:
        return self.get_level(validation_index) / self.peak if self.peak else 1.0

    def __call__(
        self, audio: Tensor, targets: Detections, validation_index: int, rng: np.random.Generator
    ) -> tuple[Tensor, Detections]:
        indices = rng.permutation(len(self.recipe.curriculum))[: self.get_level(validation_index)]
        effects = [*self.recipe.effects, *(self.recipe.curriculum[index] for index in indices)]
        if not effects:
            return audio, targets
        settings = {
            name: value for name, value in self.recipe.get_effect_settings().items() if name.split(".")[0] in effects
        }
        augmenter = Augmenter(effects, self.microphone, settings=settings)
        audio, rotations = augmenter(audio, rng, self.get_strength(validation_index))
        if "rotate" in effects:
            rotated = targets.direction.flatten(1, -2) @ to_device_of(rotations.astype(np.float32), audio).mT
            targets = replace(targets, direction=rotated.view_as(targets.direction))
        return audio, targets


class CudaGraphStep:
    """Replays `step` as a CUDA graph, since launching its many short kernels takes longer than running them.

    `step` must always run the same kernels on the same shapes, and never synchronize with the GPU.
    """

    def __init__(self, step: Step) -> None:
        self._step, self._call_count = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, audio: Tensor, targets: Detections) -> Tensor:
        self._call_count += 1
        if self._call_count <= WARM_UP_STEPS:
            return self._run_warm_up(audio, targets)
        if self._call_count == WARM_UP_STEPS + 1:
            self._capture_graph(audio, targets)
        self._audio.copy_(audio)
        self._targets.map(Tensor.copy_, targets)
        self._graph.replay()
        return self._loss.clone()

    def _run_warm_up(self, audio: Tensor, targets: Detections) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._step(audio, targets)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture_graph(self, audio: Tensor, targets: Detections) -> None:
        """Capture the step without running it. The graph's inputs and output are these static tensors."""
        self._audio, self._targets = audio.clone(), targets.map(Tensor.clone)
        # The restrictions of a capture apply only to this thread, since the prefetch threads continue to pin memory.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._loss = self._step(self._audio, self._targets)


class _LossModule(nn.Module):
    """DistributedDataParallel and torch.compile need the entire computation in `forward`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, audio: Tensor, targets: Detections) -> Tensor:
        with use_mixed_precision(audio.device):
            return self.model.compute_loss(self.model.compute_features(audio), targets)


def _create_optimizers(model: Model, recipe: Recipe, device: torch.device) -> list[torch.optim.Optimizer]:
    """Assign the hidden weight matrices to Muon, if enabled, and the rest to AdamW. Vectors get no weight decay."""
    matrices: list[Tensor] = []
    decaying: list[Tensor] = []
    not_decaying: list[Tensor] = []
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        is_output = name.startswith(model.output_prefixes)
        is_hidden = "weight" in name and not is_output and weight.ndim > 1 and min(weight.shape[:2]) > 1
        if is_hidden and recipe.optimizer == "muon":
            matrices.append(weight)
        elif weight.ndim > 1:
            decaying.append(weight)
        else:
            not_decaying.append(weight)
    groups = [{"params": decaying, "weight_decay": recipe.weight_decay}, {"params": not_decaying, "weight_decay": 0}]
    betas = (0.9, 0.98 if matrices else 0.999)
    is_cuda = device.type == "cuda"
    lr = torch.zeros((), device=device if is_cuda else "cpu")  # a tensor, so that a CUDA graph reads its current value
    adam = torch.optim.AdamW(groups, lr, betas, fused=is_cuda or device.type == "cpu", capturable=is_cuda)
    dtype = torch.bfloat16 if has_fast_bf16(device) else torch.float32
    return [adam, Muon(matrices, lr.clone(), recipe.weight_decay, dtype)] if matrices else [adam]
