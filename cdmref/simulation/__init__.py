"""Simulation studies and their resumable runner."""

import lazy_loader

# The names are listed in __init__.pyi. A worker starts sooner without the runner and its store.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
