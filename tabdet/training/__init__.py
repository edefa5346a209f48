"""Training on Lightning. `fitted`, `monitor`, `optimizer` and `process` do not import it."""
