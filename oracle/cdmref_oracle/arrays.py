"""The kinds of array that the oracle passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Answers = NDArray[np.int8]
# An array of NumPy, or an expression of PyTensor or cvxpy.
Tensor = Any
Reals = NDArray[np.floating[Any]]  # in single precision where that is much faster
