"""Training on Lightning. `fitted`, `optimizer` and `process` do not import it."""
