from collections.abc import Sequence
from typing import Any, Literal

from fusewire.kinds import Kind

VERSION: str

class Graph:
    def __new__(cls, name_or_path: str, text: str | bytes = ..., /) -> Graph: ...
    def input(self, name: str, type: str, /) -> int: ...
    def op(
        self, name: str, operands: tuple[int, ...], attributes: str, results: int, /
    ) -> tuple[int, ...]: ...
    def update(self, destination: int, value: int, /) -> None: ...
    def output(self, value: int, /) -> None: ...
    def type(self, value: int, /) -> str: ...
    def text(self) -> str: ...
    # Each input's name, whether it is passed by value, and whether it is updated.
    def inputs(self) -> list[tuple[str, bool, bool]]: ...

class Program:
    def __new__(
        cls,
        graph: Graph,
        rejects: bool,
        backend: int,
        repair: str | None,
        arch: str | None,
        touches: bool,
        reduction: str | None,
        tmem: str | None,
        asserts: bool,
        origin: Program = ...,  # whose code it shares
        /,
    ) -> Program: ...
    @property
    def origin(self) -> Program | None: ...
    def run(
        self, inputs: Sequence[Any], gpu: int | None = ..., kind: Kind | None = ..., /
    ) -> list[Any]: ...
    def raise_faults(self) -> None: ...
    def kernel_count(self) -> int: ...
    def look(
        self,
        inputs: Sequence[Any] | None,
        question: Literal["check", "emit", "repro"],
        detail: str = ...,
        flags: int = ...,
        /,
    ) -> str: ...

class Executor:
    _plain: Program | None
    def execute(self, inputs: Sequence[Any], *, device: Any = ..., **options: Any) -> list[Any]: ...

def collect_faults() -> str | None: ...

# The key of its dtype, its shape, its strides, and its GPU or -1.
def describe_array(array: Any, /) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, int]: ...
def describe_part(part: str, /) -> str: ...
def find_overlaps(arrays: tuple[Any, ...], /) -> list[tuple[int, int]]: ...
def synchronize(gpu: int, /) -> None: ...
def simulate(
    ptx: str | bytes,
    source: str | None,
    kernel: str,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    arguments: tuple[Any, ...],
    shared_bytes: int,
    cooperative: bool,
    order: int,
    seed: int,
    step_limit: int,
    /,
) -> tuple[list[Any], int, bool, bool]: ...
