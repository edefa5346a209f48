"""Learning from tables, with the same bits anywhere."""

__version__ = "0.1.0"
