"""Tracking inside a model: each located source stays in one slot for as long as it sounds."""

import math
from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seldkit.labels.detections import Detections

SLOT_COUNT = 3
MIN_ACTIVITY = 0.2  # a weaker detection is dropped, so that it does not displace a source that pauses
MATCH_WIDTH = math.radians(25)  # the standard deviation of the similarity of a detection to a slot
MIN_SIMILARITY = 0.3  # below which a detection prefers the slot that has been idle longest
MEMORY_DECAY = 0.95  # per frame, of an idle slot's claim to its direction

# The affinity of two frames of a slot is exp(-distance). These terms add to the distance at each frame.
FRAME_DISTANCE, IDLE_DISTANCE = 1 / 24, 1 / 12
JUMP_ANGLE, MAX_JUMP_DISTANCE = math.radians(19), 20  # a jump adds the fourth power of its ratio to JUMP_ANGLE


class Slots(NamedTuple):
    activity: Tensor  # (batch, slots, frames); 0 where a slot is idle
    direction: Tensor  # (batch, slots, frames, 3); an idle slot keeps its last direction, and is zero before the first
    distance: Tensor | None  # (batch, slots, frames), in meters
    affinity: Tensor  # (batch, slots, frames, frames), 0 to 1: how likely two frames belong to one sound

    def make_kernel(self, idle_weight: float = 1e-6) -> Tensor:
        """Weights like `affinity` that average over each frame's sound, by its activity plus `idle_weight`."""
        kernel = self.affinity * (self.activity + idle_weight)[:, :, None]
        return kernel / kernel.sum(-1, keepdim=True)

    def average_frames(self, values: Tensor) -> Tensor:
        """The mean of `values` (batch, slots, frames, any) over each frame's sound."""
        return self.make_kernel() @ values


class SlotTracker(nn.Module):
    """Assigns each frame's detections to slots, with the permutation that best continues their directions."""

    permutations: Tensor  # (permutations, slots, tracks)

    def __init__(self) -> None:
        super().__init__()
        matrices = torch.eye(SLOT_COUNT)[torch.tensor(list(permutations(range(SLOT_COUNT))))]
        self.register_buffer("permutations", matrices, persistent=False)

    def forward(self, tracks: Detections) -> Slots:
        """`tracks` are (batch, frames, SLOT_COUNT)."""
        activity = tracks.activity * (tracks.activity > MIN_ACTIVITY)
        rows = torch.cat([activity[..., None], tracks.direction], dim=-1)
        assigned = self.scan_frames(torch.zeros_like(rows[:, 0]), rows.transpose(0, 1)).permute(1, 2, 0, 3)
        direction, selection = assigned[..., :3], assigned[..., 3:]
        activity = (selection * activity[:, None]).sum(-1)
        distance = None if tracks.distance is None else (selection * tracks.distance[:, None]).sum(-1)
        previous = torch.cat([direction[:, :, :1], direction[:, :, :-1]], dim=2)
        jumps = ((direction - previous).square().sum(-1) / JUMP_ANGLE**2).square().clamp(max=MAX_JUMP_DISTANCE)
        position = (FRAME_DISTANCE + IDLE_DISTANCE * (activity == 0) + jumps).cumsum(-1)
        affinity = (position[..., None] - position[..., None, :]).abs().clamp(max=30).neg().exp()  # no subnormals
        return Slots(activity, direction, distance, affinity)

    def scan_frames(self, state: Tensor, frames: Tensor) -> Tensor:
        """Apply `assign_frame` along the first axis of `frames`. The exporter substitutes a loop operator."""
        outputs = []
        for rows in frames.unbind():
            state, output = self.assign_frame(state, rows)
            outputs.append(output)
        return torch.stack(outputs)

    def assign_frame(self, state: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The next `state` (batch, slots, claim and direction), and each slot's direction and one-hot track.

        `rows` are (batch, tracks, activity and direction).
        """
        claim, memory = state[..., :1], state[..., 1:]
        similarity = ((memory @ rows[..., 1:].mT - 1) / MATCH_WIDTH**2).exp()
        scores = claim * (similarity - MIN_SIMILARITY) * rows[..., :1].mT
        best = (scores.flatten(1) @ self.permutations.flatten(1).T).argmax(-1)
        permutation = self.permutations.index_select(0, best)
        rows = permutation @ rows
        activity = rows[..., :1]
        memory = torch.where(activity > 0, rows[..., 1:], memory)
        state = torch.cat([torch.maximum(activity, MEMORY_DECAY * claim), memory], dim=-1)
        return state, torch.cat([memory, permutation], dim=-1)
