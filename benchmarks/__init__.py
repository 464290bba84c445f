"""The developers' benchmarks, which `make` runs from a checkout. They are not part of the wheel."""
