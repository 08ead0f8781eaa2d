"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""RGB pixels, `(H, W, 3)`."""

Array = NDArray[Any]
"""Any other array; the docstring that uses it gives its shape."""
