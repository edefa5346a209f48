"""Arithmetic with exactly one right answer."""
