"""Parameters as one flat vector, which is how searches and quasi-Newton steps see them."""

from collections.abc import Collection

from torch import Tensor


def assign(parameters: Collection[Tensor], vector: Tensor) -> None:
    """Copy in place. Unlike torch's `vector_to_parameters`, this keeps each parameter's storage, dtype and device."""
    parts = vector.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data.copy_(part.view_as(parameter))
