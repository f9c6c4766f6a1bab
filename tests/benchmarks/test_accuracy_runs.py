import json
import shutil

import pytest

from benchmarks.accuracy import __main__ as accuracy
from benchmarks.accuracy import locating, runs
from benchmarks.accuracy.data import WorkDirectory
from benchmarks.accuracy.directories import ensure_directory
from benchmarks.accuracy.runs import compute_false_alarm_rate
from benchmarks.accuracy.tables import TABLES


def test_false_alarm_rate_pools_unlabeled_frames(tmp_path):
    frames = {"ref/a": range(500), "ref/b": range(300), "pred/a": [0, 499, 500, 500, 599], "pred/b": []}
    for name, indices in frames.items():
        path = tmp_path / f"{name}.csv"
        path.parent.mkdir(exist_ok=True)
        path.write_text("frame,class\n" + "".join(f"{index},0\n" for index in indices))
    assert compute_false_alarm_rate(tmp_path / "pred", tmp_path / "ref") == 2 / 400


def test_only_complete_directory_is_reused(tmp_path):
    def raise_interrupt(output_directory):
        (output_directory / "partial").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ensure_directory(tmp_path / "set", raise_interrupt)
    ensure_directory(tmp_path / "set", lambda output_directory: (output_directory / "complete").touch())
    assert [path.name for path in ensure_directory(tmp_path / "set", raise_interrupt).iterdir()] == ["complete"]


@pytest.mark.parametrize("name", TABLES)
def test_page_has_markers_for_table(name):
    page = accuracy.PAGE.read_text("utf-8")
    assert page.count(f"<!-- {name} -->") == 1
    assert page.count(f"<!-- /{name} -->") == 1


def test_only_standard_budget_rewrites_page(tmp_path, monkeypatch, capsys):
    for array in ("circle4", "circle6", "scattered6"):
        (tmp_path / array).mkdir()
        for seed in (1, 2):
            trial = tmp_path / f"runs/{array}_5minutes_cpu_seed{seed}"
            scores = dict.fromkeys(["ER", "F", "LE", "LR", "SELD"], seed / 5)
            files = {"run/history.csv": f"step\n5\n{seed}000\n", "hardware.txt": "an abacus"}
            files |= {f"pred_{array}_mic_2022/a.csv": "", f"scores_{array}_mic_2022/scores.json": json.dumps(scores)}
            for name, text in files.items():
                (trial / name).parent.mkdir(parents=True, exist_ok=True)
                (trial / name).write_text(text)
    before = accuracy.PAGE.read_text("utf-8")
    monkeypatch.setattr(accuracy, "PAGE", page := shutil.copyfile(accuracy.PAGE, tmp_path / "page.md"))

    accuracy.main(["arrays", "--work", str(tmp_path), "--seeds", "1"])
    assert "| `circle6` | 0.20 | 0.200 | 0.2 |" in capsys.readouterr().out
    assert page.read_text("utf-8") == before

    accuracy.main(["arrays", "--work", str(tmp_path)])
    after = page.read_text("utf-8")
    assert "| `circle6` | 0.30 | 0.300 (0.20 to 0.40) | 0.3 |" in after
    assert "Mean of 2 seeds of `train --minutes 5`, which made 1,000 to 2,000 steps on an abacus." in after
    assert after.split("<!-- /arrays -->")[1] == before.split("<!-- /arrays -->")[1]


@pytest.mark.parametrize("name", TABLES)
def test_options_override_standard_budget(name):
    def parse_budget(*options):
        return accuracy.resolve_budget(
            accuracy.parse_arguments([name, "--work", "work", *options]), TABLES[name].standard
        )

    assert parse_budget() == TABLES[name].standard
    assert parse_budget("--steps", "7", "--seeds", "4") == (4, 7, "steps", "cpu")
    assert parse_budget("--minutes", "2", "--device", "cuda")[1:] == (2, "minutes", "cuda")


def test_classes_table_runs_each_system_on_its_sets(tmp_path, monkeypatch):
    commands = []

    def record_command(*arguments):
        commands.append(" ".join(map(str, arguments)).replace(f"{tmp_path}/", ""))

    def score_by_class_count(predictions, references, *options):
        return {"F": options[options.index("--classes") + 1] / 100}

    monkeypatch.setattr(WorkDirectory, "get_directory", lambda data, name: tmp_path / name)
    monkeypatch.setattr(runs, "run_seldkit", record_command)
    monkeypatch.setattr(locating, "run_seldkit", record_command)
    monkeypatch.setattr(runs, "score_predictions", score_by_class_count)
    monkeypatch.setattr(runs, "describe_hardware", lambda gpu: "")
    trials = runs.Trials(WorkDirectory(tmp_path, None, None, None, None), runs.Budget(1, 5), "weights/mn.pt")
    rows = TABLES["classes"].measure(trials).splitlines()[2:7]
    assert [[cell.strip() for cell in row.split("|")[2:-1]] for row in rows] == [
        ["0.100"] * 4 + ["0.500"],
        *[["0.100"] * 4 + [""]] * 3,
        ["0.010"] * 5,
    ]
    assert [command.partition(" --seed")[0] for command in commands if command.startswith("train")] == [
        "train esc10_clips --format foa --encoder weights/mn.pt --minutes 5",
        "train esc50_clips --format foa --encoder weights/mn.pt --minutes 5",
        "train esc10_five_clips --format foa --encoder weights/mn.pt --minutes 1.0",
        "train synth --format foa --minutes 5",
    ]
    assert sum(f"--classify --map {locating.AUDIOSET_MAP} --encoder weights/mn.pt" in text for text in commands) == 4
