"""Type aliases shared by every layer."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Side = Literal["source", "target"]

Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
