"""Redis's sketches and indexes, in your own process."""

__version__ = "0.1.0"
