"""Compiled kernels, built from _ext/. Private: use the classes that `probds` exports."""
