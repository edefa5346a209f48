"""TabNet: a network that attends to a few columns at each of its steps."""
