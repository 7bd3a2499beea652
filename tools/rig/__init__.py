"""Real parts on loopback, for the tests, the demo and the benchmarks."""
