"""The language models that the benchmarks run, and the work that is timed on them."""
