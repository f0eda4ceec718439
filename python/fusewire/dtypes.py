"""The dtypes, by their names in the text form."""

from typing import NamedTuple


class DType(NamedTuple):
    code: int  # DLPack's
    size: int
    common_name: str  # in NumPy and PyTorch

    @property
    def key(self) -> int:
        """What the extension module calls it."""
        return self.code * 16 + self.size


DTYPES = {
    "bool": DType(6, 1, "bool"),
    "u8": DType(1, 1, "uint8"),
    "u16": DType(1, 2, "uint16"),
    "u32": DType(1, 4, "uint32"),
    "u64": DType(1, 8, "uint64"),
    "i8": DType(0, 1, "int8"),
    "i16": DType(0, 2, "int16"),
    "i32": DType(0, 4, "int32"),
    "i64": DType(0, 8, "int64"),
    "f8e4m3": DType(10, 1, "float8_e4m3fn"),
    "f8e5m2": DType(12, 1, "float8_e5m2"),
    "f16": DType(2, 2, "float16"),
    "bf16": DType(4, 2, "bfloat16"),
    "f32": DType(2, 4, "float32"),
    "f64": DType(2, 8, "float64"),
}
BY_KEY = {dtype.key: name for name, dtype in DTYPES.items()}
BY_COMMON_NAME = {dtype.common_name: name for name, dtype in DTYPES.items()}
HALVES = ("f16", "bf16")
FLOAT8S = ("f8e4m3", "f8e5m2")
NARROW_FLOATS = (*FLOAT8S, *HALVES)
FLOATS = (*NARROW_FLOATS, "f32", "f64")
UNSIGNED = ("u8", "u16", "u32", "u64")
ML_DTYPES = ("bf16", *FLOAT8S)  # which NumPy has only through the package ml_dtypes


def widened(dtype: str) -> str:
    """The dtype that ops on `dtype` compute in."""
    return "f32" if dtype in NARROW_FLOATS else dtype


def holds(dtype: str, integer: int) -> bool:
    bits = 8 * DTYPES[dtype].size
    lowest = 0 if dtype in UNSIGNED else -(1 << bits - 1)
    return lowest <= integer < lowest + (1 << bits)
