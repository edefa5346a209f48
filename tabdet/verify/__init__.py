"""Small reference models, and the bits that they have on every machine."""
