"""Training on Lightning. No lower layer imports it, so predicting does not wait for it."""

import os
from importlib import import_module

from tabdet.internals import import_torch_compiler

_before = set(os.environ)
try:
    import_module("lightning.pytorch")
    import_torch_compiler()
finally:  # Both set environment variables when they are imported.
    for _name in set(os.environ) - _before:
        del os.environ[_name]
