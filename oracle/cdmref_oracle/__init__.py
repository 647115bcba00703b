"""Independent oracles for cognitive diagnosis models: PyMC, cvxpy and enumeration.

Nothing here imports the estimators. Names load on first use, so a caller pays only for the
libraries that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
