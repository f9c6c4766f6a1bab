"""Resuming, replacing and checking a run's directory, and hangups."""

import os
import pty
import shutil
import signal
import time

import pytest
from helpers import QUICK_TRAINING, read_contents, save_audio, start_process
from release_helpers import Net, generate_scene, write_data_set

import seldkit
from seldkit.models.checkpoint import load_checkpoint
from seldkit.training.step import TrainStep

OPTIONS = QUICK_TRAINING | {"model": Net, "steps": 2}


@pytest.fixture
def data(tmp_path):
    return write_data_set(tmp_path / "data")


@pytest.fixture
def run(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return seldkit.train("data", "run", **OPTIONS)


@pytest.mark.parametrize(
    "row", ["6,0,0,53,0,150", "5,1,0,53,0,150", "5,0,1,53,0,150", "5,0,0,53,1,150", "5,0,0,53,0,151"]
)
@pytest.mark.slow
def test_resume_rejects_any_edited_label_value(row, data, run):
    labels = data / "train/scene0.csv"
    labels.write_text(labels.read_text().replace("5,0,0,53,0,150", row))
    with pytest.raises(seldkit.SeldError, match="since training recording train/scene0 changed\\. "):
        seldkit.train(data, run, model=Net, resume=True)


def test_resume_keeps_split_when_holdout_rule_changes(data, tmp_path, monkeypatch):
    shutil.rmtree(data / "val")
    run = seldkit.train(data, tmp_path / "run", **OPTIONS)
    monkeypatch.setattr("seldkit.training.corpus.choose_holdout_per_data_set", lambda *_: (set(), []))
    assert seldkit.train(data, run, model=Net, resume=True) == run


def test_resume_without_data_uses_recorded_paths(run):
    assert seldkit.train(out=run, model=Net, resume=True) == run


def test_resume_without_data_names_remedy_after_move(data, run):
    moved = data.rename(data.with_name("moved"))
    with pytest.raises(seldkit.SeldError, match=r"\(data\); give its data directories"):
        seldkit.train(out=run, model=Net, resume=True)
    assert seldkit.train(moved, run, model=Net, resume=True) == run


def test_clips_beside_data_set_error_names_synth(cli, data, tmp_path):
    for index, name in enumerate(["dog", "cat"]):
        save_audio(tmp_path / "clips" / name / "a.wav", generate_scene(index).T[:1])
    outcome = cli("train", data, tmp_path / "clips", "--out", tmp_path / "run")
    assert outcome.status == 1
    assert f"synth --events {tmp_path / 'clips'} --out data" in outcome.err


def test_overwrite_replaces_only_run_files(data, run, tmp_path):
    (run / "notes.txt").write_text("kept")
    options = OPTIONS | {"steps": 4, "seed": 1}
    seldkit.train(data, run, overwrite=True, **options)
    expected = read_contents(seldkit.train(data, tmp_path / "fresh", **options))
    assert read_contents(run) == expected | {"notes.txt": b"kept"}


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, None])
def test_overwrite_keeps_run_until_first_checkpoint(signal_number, data, run, monkeypatch):
    def interrupt(*_):
        if not signal_number:
            raise SystemExit
        signal.raise_signal(signal_number)
        return 0

    expected = read_contents(run)
    monkeypatch.setattr(TrainStep, "__call__", interrupt)
    with pytest.raises(SystemExit):
        seldkit.train(data, run, overwrite=True, **OPTIONS | {"steps": 9})
    assert read_contents(run) == expected


@pytest.mark.parametrize("options", [{"init": "run"}, {"recipe": "run/recipe.toml"}], ids=str)
def test_overwrite_rejects_replacing_input(options, data, run):
    with pytest.raises(seldkit.SeldError, match="this input would be replaced"):
        seldkit.train(data, run, overwrite=True, **OPTIONS | options)


@pytest.mark.parametrize("name", ["history.csv", "best.pt"])
def test_check_examines_data_beside_run_file(name, data, run):
    shutil.copy(run / name, data)
    (data / "train/scene0.wav").write_text("not audio")
    assert any("scene0.wav" in issue for issue in seldkit.check(data)[0].faults)


def start_on_terminal(data, run, hangup_handler, step_count):
    """Start training on a pseudo-terminal, and close that after the first validation."""
    controller, terminal = pty.openpty()
    options = "--steps", step_count, "--set", f"validations={step_count // 4}", "--set", "window=0.5", "--device", "cpu"
    streams = {"stderr": terminal, "preexec_fn": lambda: signal.signal(signal.SIGHUP, hangup_handler)}
    process = start_process("train", data, "--out", run, *options, **streams)
    os.close(terminal)
    while not (run / "history.csv").exists():
        os.read(controller, 1 << 16)  # fails if the process has exited
        time.sleep(0.01)
    os.close(controller)
    return process


@pytest.mark.slow
def test_hangup_on_closed_terminal_exits_with_signal_status(data, tmp_path):
    process = start_on_terminal(data, tmp_path / "run", signal.SIG_DFL, 4000)
    process.send_signal(signal.SIGHUP)
    process.communicate()
    assert process.returncode == 128 + signal.SIGHUP


@pytest.mark.slow
def test_ignored_hangup_and_closed_terminal_do_not_stop_training(data, tmp_path):
    process = start_on_terminal(data, tmp_path / "run", signal.SIG_IGN, 24)
    process.send_signal(signal.SIGHUP)
    process.communicate()
    assert process.returncode == 0
    assert load_checkpoint(tmp_path / "run/last.pt").step == 24
