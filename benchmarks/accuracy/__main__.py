"""Measure the named accuracy tables. With its standard budget, a table is also written into docs/accuracy.md."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.accuracy.data import WorkDirectory
from benchmarks.accuracy.runs import Budget, Trials
from benchmarks.accuracy.sets.sources import SourceError
from benchmarks.accuracy.tables import TABLES
from benchmarks.tools import publish_results
from seldkit.models.encoder.download import DEFAULT_ENCODER

PAGE = Path(__file__).parents[2] / "docs/accuracy.md"


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES, metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="keeps the sets, runs and scores")
    parser.add_argument("--esc", type=Path, metavar="DIR", help="ESC-10 or ESC-50, unpacked")
    parser.add_argument("--esc50", type=Path, metavar="DIR", help="ESC-50, unpacked or with a directory for each class")
    parser.add_argument("--openair", type=Path, metavar="DIR", help="the OpenAIR responses")
    parser.add_argument("--others", type=Path, metavar="DIR", help="Sonic Pi's samples")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, metavar="NAME|PATH", help="default: %(default)s")
    parser.add_argument("--seeds", type=int, metavar="N", help="train with the seeds 1 to N")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, metavar="M", help="the length of each run")
    length.add_argument("--steps", type=int, metavar="N", help="the same in steps")
    parser.add_argument("--device", default="cpu", metavar="D", help="as for train; default: cpu")
    options = parser.parse_args(arguments)
    for name in ("seeds", "minutes", "steps"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name} must be positive, got {value}")
    return options


def resolve_budget(options: argparse.Namespace, standard: Budget) -> Budget:
    budget = standard._replace(seed_count=options.seeds or standard.seed_count, device=options.device)
    if options.steps:
        return budget._replace(length=options.steps, unit="steps")
    if options.minutes:
        return budget._replace(length=options.minutes, unit="minutes")
    return budget


def main(arguments: list[str]) -> None:
    options = parse_arguments(arguments)
    data = WorkDirectory(options.work, options.esc, options.openair, options.others, options.esc50)
    for name in options.tables:
        measure, standard = TABLES[name]
        trials = Trials(data, resolve_budget(options, standard), options.encoder)
        results = f"{measure(trials)}\n\n{trials.describe_method()}"
        print(f"{name}\n\n{results}\n", flush=True)
        if trials.budget == standard:
            publish_results(PAGE, name, results)
        else:
            print(f"{PAGE.name} is not updated, because the budget is not the standard one", file=sys.stderr)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (SourceError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
