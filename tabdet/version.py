"""The release, which model files and checkpoints record."""

__version__ = "0.2.0"
