"""The accuracy benchmarks: `python -m benchmarks.accuracy TABLE...` measures, and rewrites docs/accuracy.md."""
