"""The benchmark suite: `python -m benchmarks [SECTION...]` measures, and rewrites docs/benchmarks.md."""
