"""sourcenet: locate the sources, separate them, and classify each with a frozen AudioSet encoder."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from seldkit.labels.detections import Detections
from seldkit.models.base import Model, ModelSpec, get_memory_format, use_full_precision
from seldkit.models.devices import map_examples
from seldkit.models.encoder.class_head import ClassHead
from seldkit.models.encoder.efficientat import EfficientAT, resample_steps
from seldkit.models.encoder.slots import SLOT_COUNT, Slots
from seldkit.models.encoder.sources import SourceExtractor
from seldkit.models.encoder.spectrogram import STEPS_PER_FRAME, to_encoder_input
from seldkit.models.losses import compute_relative_error
from seldkit.models.options import SourceNetOptions
from seldkit.util.types import Floats

SOUND_POWER = 5e-4  # the mean square to which each sound is scaled for the encoder
EXCITATION_IDLE_WEIGHT = 0.3  # the encoder's clips had pauses, so those count in its squeeze-excitation means
MATCH_ANGLE = math.radians(35)  # within which a located source gets the class of a label
MAX_LABELED_FRACTION = 0.2  # of the frames of a sound that is an example of no class


class SourceNet(Model):
    """Only the head and the distance layers learn. A `head` replaces the one for the user's classes."""

    class_parameter_names = tuple(f"head.known.{name}" for name in ("weight", "bias", "total_weight", "mean"))
    output_prefixes = ("head.", "extractor.locator.distance_head.")
    frame_bytes = 1_000_000

    def __init__(self, spec: ModelSpec, head: nn.Module | None = None) -> None:
        assert isinstance(spec.options, SourceNetOptions) and spec.options.encoder_width
        super().__init__(spec, nn.Identity())
        self.extractor, self.encoder = SourceExtractor(spec), EfficientAT(spec.options.encoder_width)
        self.requires_grad_(False)
        for layer in filter(None, (self.extractor.locator.distance_head, self.extractor.locator.direct_ratio_cue)):
            layer.requires_grad_(True)
        self.head = head or ClassHead(len(spec.classes), self.encoder.embedding_size)

    @property
    def window(self) -> int:
        return self.extractor.locator.window

    @property
    def tta_rotations(self) -> Floats:
        return self.extractor.locator.tta_rotations

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.extractor.eval()
        return self

    def detect(self, features: Tensor, frame_count: int) -> Detections:
        """The `features` are the audio itself, since the beams depend on the sources that are located."""
        with use_full_precision(features):
            slots, embeddings = self.embed_sources(features)
            probabilities = self.head(embeddings, self.encoder.classify(embeddings))
        activity = (probabilities * slots.activity[..., None]).permute(0, 2, 3, 1)
        direction = slots.direction.transpose(1, 2)[:, :, None].expand(*activity.shape, 3)
        distance = None if slots.distance is None else slots.distance.mT[:, :, None].expand_as(activity)
        if self.spec.track_count == SLOT_COUNT:
            return Detections(activity, direction, distance)
        activity, strongest = activity.topk(self.spec.track_count)
        direction = direction.take_along_dim(strongest[..., None], dim=-2)
        return Detections(activity, direction, None if distance is None else distance.take_along_dim(strongest, dim=-1))

    def compute_loss(self, features: Tensor, targets: Detections) -> Tensor:
        assert isinstance(self.head, ClassHead)
        with use_full_precision(features):
            slots, embeddings = self.embed_sources(features)
            weights, distance = _match_labels(slots, targets)
            rows, weights = embeddings.flatten(0, 2), weights.flatten(0, 2)
            if self.training:
                self.head.add_examples(rows, self.encoder.classify(rows), weights)
            loss = -(self.head.compute_logits(rows)[0].log_softmax(-1) * weights).sum()
            if slots.distance is not None:
                loss = loss + (compute_relative_error(slots.distance, distance) * slots.activity).sum()
            return loss / (weights.sum() + 1)

    def embed_sources(self, audio: Tensor) -> tuple[Slots, Tensor]:
        """The sources, and the embedding of the sound of each slot and frame, (batch, slots, frames, size)."""
        if audio.is_cpu and len(audio) > 1:
            all_slots, all_embeddings = zip(*map_examples(self.embed_sources, audio), strict=True)
            fields = (None if parts[0] is None else torch.cat(parts) for parts in zip(*all_slots, strict=True))
            return Slots._make(fields), torch.cat(all_embeddings)
        slots, field = self.extractor.locate_sources(audio)
        if not audio.is_cpu or torch.compiler.is_compiling():
            embeddings = self._encode_slots(audio, slots, field, slice(None))
        else:  # most windows have idle slots, but skipping them would synchronize a GPU, and cannot be exported
            embeddings = audio.new_zeros(*slots.activity.shape, self.encoder.embedding_size)
            if (is_used := slots.activity[0].any(1)).any():
                embeddings[:, is_used] = self._encode_slots(audio, slots, field, is_used)
        return slots, slots.average_frames(embeddings).detach()

    @torch.no_grad()
    def _encode_slots(self, audio: Tensor, slots: Slots, field: Tensor, selection: Tensor | slice) -> Tensor:
        """The encoder's output for the selected slots, (batch, slots, frames, size)."""
        beams, features = self.extractor.form_beams(audio, slots, field)
        slots = Slots(slots.activity[:, selection], slots.direction[:, selection], None, slots.affinity[:, selection])
        powers = self.extractor.separator(beams.beams[:, selection], features[:, selection], slots)
        spectrogram = to_encoder_input(self._normalize_level(powers, slots).flatten(0, 1))
        kernel = slots.make_kernel(EXCITATION_IDLE_WEIGHT).flatten(0, 1)
        embeddings = self.encoder(spectrogram.contiguous(memory_format=get_memory_format(audio.device)), kernel)
        return resample_steps(embeddings, kernel.shape[1]).unflatten(0, (len(audio), -1))

    def _normalize_level(self, powers: Tensor, slots: Slots) -> Tensor:
        """Scale each sound in the mel `powers` (batch, slots, steps, bands) to SOUND_POWER, and mute idle slots."""
        frames = powers.unflatten(2, (-1, STEPS_PER_FRAME))
        levels = slots.average_frames(frames.mean(3) @ self.extractor.beamformer.mel.power_weights[:, None])
        gains = SOUND_POWER / (levels + 1e-20) * (slots.affinity @ slots.activity[..., None]).clamp(max=1)
        return (frames * gains[..., None]).flatten(2, 3)


@torch.no_grad()
def _match_labels(slots: Slots, targets: Detections) -> tuple[Tensor, Tensor]:
    """The weight of each slot and frame as an example of each class or of none, and its label's distance or 0."""
    labels = targets.map(lambda tensor: tensor.flatten(2, 3)[:, None])
    cosines = (labels.direction * slots.direction[..., None, :]).sum(-1) * labels.activity
    cosine, nearest = cosines.max(-1)
    is_labeled, (class_count, track_count) = cosine > math.cos(MATCH_ANGLE), targets.activity.shape[2:]
    # The unlabeled frames of a labeled sound, such as its reverberation, have its embedding and are no negatives.
    is_other = slots.average_frames(is_labeled[..., None].float())[..., 0] < MAX_LABELED_FRACTION
    class_ids = torch.where(is_labeled, nearest // track_count, class_count)
    is_class = class_ids[..., None] == torch.arange(class_count + 1, device=class_ids.device)
    weights = is_class * (slots.activity * (is_labeled | is_other))[..., None]
    if labels.distance is None:
        return weights, torch.zeros_like(cosine)
    return weights, labels.distance.take_along_dim(nearest[..., None], dim=-1)[..., 0] * is_labeled
