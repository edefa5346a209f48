"""Blends: a weighted mean of models of the other families."""
