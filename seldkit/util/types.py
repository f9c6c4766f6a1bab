"""Names for the kinds of array that signatures use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]
Ints = NDArray[np.int64]

Samples = NDArray[Any]
"""Audio as floats or integers, usually (channels, samples)."""

Array = Any
"""A NumPy array or a torch tensor."""
