"""Causal estimates, honest intervals and worst-case bounds when confounders were not measured."""

from importlib import import_module

import lazy_loader

# The public names are listed once, in the stub beside this file, where type checkers see them too.
# Each is imported on first use, so that importing the package costs nothing.
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    return _find(name)
