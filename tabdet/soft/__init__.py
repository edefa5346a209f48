"""Differentiable trees: a `Forest` whose splits are smooth steps."""
