import logging
import signal
from dataclasses import dataclass

import hypothesis
import pytest
from helpers import CLEAN_SCENES

import seldkit
from seldkit.cli.app import main
from seldkit.models.encoder import download


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "small_run" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: `cli("slice", path, "--out", directory)`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Outcome(ending.value.code or 0, *capsys.readouterr())

    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
    logging.getLogger("seldkit").handlers.clear()


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    """An encoder's name must never reach the network. The tests of downloading set their own server."""
    monkeypatch.setattr(download, "RELEASE_URL", "invalid://no-downloads-in-tests/")


@pytest.fixture
def fp32(monkeypatch):
    """No mixed precision, here or in child processes, so that a bound holds on any processor."""
    monkeypatch.setenv("SELDKIT_FP32", "1")


@pytest.fixture(scope="session")
def small_set(tmp_path_factory):
    """Twelve easy 10 s scenes of the built-in sounds, in FOA and MIC. Tests must not change it."""
    root = tmp_path_factory.mktemp("small_set")
    seldkit.synth(root, scenes=12, seconds=10, format="mic+foa", polyphony=2, decay=(0.2, 0.5), seed=1, **CLEAN_SCENES)
    return root


@pytest.fixture(scope="session")
def small_run(small_set, tmp_path_factory):
    """An equinet that has learned the FOA half of `small_set`. Tests must not change it."""
    run = tmp_path_factory.mktemp("small_run")
    return seldkit.train(small_set, run, steps=200, window=2, batch_size=4, validations=2, seed=0, device="cpu")


# Property tests are seeded, so that a failure is reproducible, and store nothing.
hypothesis.settings.register_profile("seldkit", derandomize=True, database=None, deadline=None, max_examples=50)
hypothesis.settings.load_profile("seldkit")
