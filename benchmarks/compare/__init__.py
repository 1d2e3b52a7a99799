"""Sayso, its peers and an empty Qt window, measured in one run: `python -m benchmarks.compare`."""
