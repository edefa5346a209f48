"""Learning from tables in PyTorch: same data, same settings, same bits, anywhere."""

import lazy_loader as _lazy_loader

# The names in `__init__.pyi` are imported on first use, as torch and Lightning each take seconds.
__getattr__, _, _names = _lazy_loader.attach_stub(__name__, __file__)
# `import *` and `dir` must not need the extras.
__all__ = [name for name in _names if name not in ("__version__", "dask", "plots")]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
