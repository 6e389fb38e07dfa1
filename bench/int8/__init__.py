"""Rounded weights for vLLM on a CPU that has AVX2 and no AVX-512."""
