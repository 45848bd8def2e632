"""Speed, measured side by side with peers. `python -m benchmarks --help` says how to run it."""
