"""Columns that every family gets beside the inputs: from dates, from text, and crosses."""
