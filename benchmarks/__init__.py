"""Timings and agreement with peers. `make bench` runs them; docs/performance.md has the results."""
