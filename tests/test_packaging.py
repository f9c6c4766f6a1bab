"""The built wheel: its data files, and the program running from it without the source tree."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hatchling.builders.wheel import WheelBuilder

from seldkit import __version__

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    """The unpacked wheel."""
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    directory = tmp_path_factory.mktemp("site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture
def run_python(wheel_directory, tmp_path):
    def run_with_wheel(*arguments):
        environment = os.environ | {"PYTHONPATH": str(wheel_directory)}
        process = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_with_wheel


def read_files(directory, pattern):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob(pattern)}


@pytest.mark.parametrize(
    "pattern",
    ["**/*.py", "**/*.toml", "labels/audioset.csv", "models/pretrained.pt", "py.typed", "__init__.pyi"],
)
def test_wheel_contains_package_files(wheel_directory, pattern):
    expected = read_files(ROOT / "seldkit", pattern)
    assert expected
    assert read_files(wheel_directory / "seldkit", pattern) == expected


@pytest.mark.parametrize(
    ("source_pattern", "installed_pattern"),
    [
        ("man/*.1", "man/man1/*.1"),
        ("man/*.5", "man/man5/*.5"),
        ("completions/seldkit.bash", "bash-completion/completions/seldkit"),
        ("completions/_seldkit", "zsh/site-functions/_seldkit"),
        ("completions/seldkit.fish", "fish/vendor_completions.d/seldkit.fish"),
    ],
)
def test_wheel_contains_man_pages_and_completions(wheel_directory, source_pattern, installed_pattern):
    expected = sorted(read_files(ROOT, source_pattern).values())
    assert expected
    assert sorted(read_files(wheel_directory, f"*.data/data/share/{installed_pattern}").values()) == expected


def test_wheel_installs_only_seldkit(wheel_directory):
    expected = {"seldkit", f"seldkit-{__version__}.data", f"seldkit-{__version__}.dist-info"}
    assert {path.name for path in wheel_directory.iterdir()} == expected


def test_wheel_takes_precedence_over_source_tree(wheel_directory, run_python):
    assert Path(run_python("-c", "import seldkit; print(seldkit.__file__)")).is_relative_to(wheel_directory)


def test_wheel_prints_version(run_python):
    assert run_python("-m", "seldkit", "--version") == f"seldkit {__version__}"


def test_wheel_runs_command_with_built_in_device(run_python, tmp_path):
    soundfile.write(tmp_path / "array.wav", np.random.default_rng(0).normal(0, 0.1, (24_000, 32)), 24_000)
    run_python("-m", "seldkit", "convert", "array.wav", "--format", "em32", "--to", "foa", "--out", "foa.wav")
    assert soundfile.read(tmp_path / "foa.wav")[0].shape == (24_000, 4)
