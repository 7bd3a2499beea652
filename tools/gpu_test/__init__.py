"""Checks and measures the Loader on a GPU. `tools/gpu-test` runs it."""
