"""nvFuser's Python API, in both its spellings. `install` makes it answer to their names."""

from fusewire.nvfuser.datatypes import DataType
from fusewire.nvfuser.definition import FusionDefinition
from fusewire.nvfuser.layouts import compute_contiguity, compute_tensor_descriptor
from fusewire.nvfuser.modules import install
from fusewire.nvfuser.values import Scalar, Tensor, Vector

__all__ = [
    "DataType",
    "FusionDefinition",
    "Scalar",
    "Tensor",
    "Vector",
    "compute_contiguity",
    "compute_tensor_descriptor",
    "install",
]
