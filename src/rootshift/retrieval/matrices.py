"""The one check that embeddings pass before they are ranked or stored."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from rootshift.aliases import Floats
from rootshift.errors import RootshiftError


def as_matrix(vectors: ArrayLike | torch.Tensor, *, name: str, width: int | None = None) -> Floats:
    """Finite, contiguous [items, width] floats: float32, or float64 if that would lose digits."""
    if isinstance(vectors, torch.Tensor):
        vectors = vectors.detach().to("cpu", torch.promote_types(vectors.dtype, torch.float32))
    try:
        matrix = np.asarray(vectors)
    except ValueError as error:
        raise RootshiftError(f"the {name} differ in length") from error
    if matrix.dtype.kind not in "biuf" or matrix.ndim != 2 or matrix.shape[1] == 0:
        raise RootshiftError(
            f"the {name} must be real numbers of shape [items, width], "
            f"not {matrix.dtype} of shape {list(matrix.shape)}"
        )
    if width is not None and matrix.shape[1] != width:
        raise RootshiftError(f"the {name} are {matrix.shape[1]} wide; {width} was expected")
    matrix = np.ascontiguousarray(matrix, dtype=np.promote_types(matrix.dtype, np.float32))
    # NaN spreads to both extremes, and finding them allocates nothing.
    if not np.isfinite([matrix.min(initial=0), matrix.max(initial=0)]).all():
        raise RootshiftError(f"the {name} hold NaN or infinite values")
    return matrix
