"""The models that the benchmarks measure, and the code that writes them."""
