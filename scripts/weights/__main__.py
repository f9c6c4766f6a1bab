import logging
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from scripts.weights.scenes import write_scenes


def main(
    steps: int = 9_000,
    scenes: Annotated[int, typer.Option(help="Per example in a batch. Each takes 32 MB in TMPDIR.")] = 200,
    separator_steps: int = 8_000,
    separator_examples: Annotated[int, typer.Option(help="Each takes 1.5 MB of memory.")] = 4_400,
    init: Annotated[Path | None, typer.Option(help="An equinet to continue from. Default: random ones.")] = None,
    device: str | None = None,
    out: Annotated[Path | None, typer.Option(help="A directory. Default: replace the package's files.")] = None,
) -> None:
    """Train the package's equinet, and then its separator."""
    # Imported here, so that the processes that make the scenes do not load PyTorch.
    import torch

    from scripts.weights.separation import make_examples, train_separator
    from scripts.weights.training import train_model
    from seldkit.models.checkpoint import PRETRAINED_PATH, load_checkpoint
    from seldkit.models.devices import choose_device
    from seldkit.models.encoder.separator import Separator
    from seldkit.models.encoder.weights import SEPARATOR_PATH

    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    with tempfile.TemporaryDirectory() as directory:
        initial = load_checkpoint(init) if init else None
        checkpoint = train_model(write_scenes(Path(directory), scenes), steps, choose_device(device), initial)
        checkpoint.save(out / PRETRAINED_PATH.name if out else PRETRAINED_PATH)
        examples = make_examples(checkpoint, Path(directory), range(separator_examples))
    torch.manual_seed(0)
    separator = Separator().to(choose_device(device))
    train_separator(separator, examples, separator_steps)
    torch.save(separator.cpu().state_dict(), out / SEPARATOR_PATH.name if out else SEPARATOR_PATH)


if __name__ == "__main__":
    typer.run(main)
