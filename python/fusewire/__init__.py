"""Compiles tensor graphs into fused kernels whose in-place updates never race.

The names in `__all__` here, in `fusewire.nvfuser` and in `fusewire.dynamo` are the API, with their
members that have no underscore. The other modules are internal.
"""

from fusewire import _native
from fusewire.errors import (
    AliasError,
    Error,
    FindingError,
    InvalidError,
    OutOfMemoryError,
    OutOfRangeError,
    UnavailableError,
    UnsupportedError,
)
from fusewire.fusion import Fusion, parse
from fusewire.nvfuser import DataType, FusionDefinition
from fusewire.simulator import Finding, Simulation, Site, TensorMap, simulate

__version__ = _native.VERSION

__all__ = [
    "AliasError",
    "DataType",
    "Error",
    "Finding",
    "FindingError",
    "Fusion",
    "FusionDefinition",
    "InvalidError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Simulation",
    "Site",
    "TensorMap",
    "UnavailableError",
    "UnsupportedError",
    "parse",
    "simulate",
]
