"""A fitted model and its rows in the columns' own names and units."""
