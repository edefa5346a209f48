"""Losses, shared by all models. Scores and targets are laid out as (outputs, rows)."""
