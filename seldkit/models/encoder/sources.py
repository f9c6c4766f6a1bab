"""From audio to a spectrogram of each source, by the pretrained equinet and separator. Neither knows any class."""

from dataclasses import replace

from torch import Tensor, nn

from seldkit.constants import SAMPLES_PER_FRAME
from seldkit.models.base import ModelSpec
from seldkit.models.encoder.beams import BeamPowers, SlotBeamformer
from seldkit.models.encoder.separator import Separator
from seldkit.models.encoder.slots import SLOT_COUNT, Slots, SlotTracker
from seldkit.models.equinet.network import CLASS_AGNOSTIC_MERGE_ANGLE, Equinet
from seldkit.models.options import EquinetOptions

LOCATOR_OPTIONS = EquinetOptions(size="small", onset_weight=64, steered=True)  # those of the pretrained weights


class SourceExtractor(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.locator = Equinet(
            replace(spec, name="equinet", classes=("sound",), track_count=SLOT_COUNT, options=LOCATOR_OPTIONS)
        )
        self.locator.merge_angle = CLASS_AGNOSTIC_MERGE_ANGLE
        self.tracker, self.beamformer, self.separator = SlotTracker(), SlotBeamformer(spec.microphone), Separator()

    def locate_sources(self, audio: Tensor) -> tuple[Slots, Tensor]:
        """The sources in `audio` (batch, channels, samples), and its sound field."""
        field = self.locator.compute_features(audio)
        return self.tracker(self.locator.detect(field, audio.shape[-1] // SAMPLES_PER_FRAME)[:, :, 0]), field

    def form_beams(self, audio: Tensor, slots: Slots, field: Tensor) -> tuple[BeamPowers, Tensor]:
        """The beams toward the `slots`, and the separator's input."""
        beams = self.beamformer(audio, slots)
        return beams, self.separator.compute_features(beams, field, slots)
