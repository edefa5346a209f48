"""Boosted trees: bin, histogram, split, grow, predict."""
