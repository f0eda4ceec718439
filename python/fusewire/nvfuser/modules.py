"""The modules `nvfuser` and `nvfuser_direct`, with the names that their users import."""

import enum
import itertools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from fusewire.errors import UnsupportedError
from fusewire.nvfuser import datatypes, definition, layouts, values

API_VERSION = "0.2.36"  # of the nvFuser whose API this is
PARALLEL_TYPES = "mesh_x grid_x grid_y grid_z block_x block_y block_z mma serial stream tma unroll"
ParallelType = enum.Enum("ParallelType", PARALLEL_TYPES + " unswitch vectorize")  # type: ignore[misc]


class Version(str):
    """Compares by its numbers."""

    @staticmethod
    def numbers(version: object) -> list[int]:
        return [int(part) for part in str(version).partition("+")[0].split(".") if part.isdigit()]

    def __lt__(self, other: object) -> bool:
        return self.numbers(self) < self.numbers(other)

    def __gt__(self, other: object) -> bool:
        return self.numbers(self) > self.numbers(other)

    def __le__(self, other: object) -> bool:
        return not self > other

    def __ge__(self, other: object) -> bool:
        return not self < other


class FusionDefinition(definition.FusionDefinition):
    """The old spelling, in which every definition has a number."""

    _ids = itertools.count()

    def __init__(self, id: int | None = None, *arguments: Any, **options: Any) -> None:
        super().__init__(next(self._ids) if id is None else id, *arguments, **options)


def several_devices(*arguments: object, **options: object) -> NoReturn:
    raise UnsupportedError("Fusewire runs a fusion on one device, and has no multidevice API")


def add_module(name: str, **contents: object) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents, __spec__=ModuleSpec(name, None, is_package=True), __path__=[])
    return module


def install() -> None:
    """Makes `import nvfuser` and `import nvfuser_direct` give Fusewire."""
    spellings = {"nvfuser": FusionDefinition, "nvfuser_direct": definition.FusionDefinition}
    for name, fusion_definition in spellings.items():
        add_module(
            name,
            FusionDefinition=fusion_definition,
            DataType=datatypes.DataType,
            ParallelType=ParallelType,
            Scalar=values.Scalar,
            Tensor=values.Tensor,
            Vector=values.Vector,
            compute_contiguity=layouts.compute_contiguity,
            compute_tensor_descriptor=layouts.compute_tensor_descriptor,
            execute_with_dtensors=several_devices,
            version=lambda: Version(API_VERSION),
            __version__=Version(API_VERSION),
            multidevice=add_module(f"{name}.multidevice", DeviceMesh=several_devices),
            pytorch_utils=add_module(
                f"{name}.pytorch_utils",
                torch_dtype_to_nvfuser_dtype=datatypes.torch_dtype_to_nvfuser_dtype,
                python_scalar_to_nvfuser_dtype=datatypes.python_scalar_to_nvfuser_dtype,
            ),
        )
