"""How nvFuser describes strides."""

from collections.abc import Sequence

from fusewire.errors import InvalidError


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> list[bool | None]:
    """For axes in memory order, outermost first. A broadcast axis has None."""
    if len(sizes) != len(strides):
        raise InvalidError(f"there are {len(sizes)} sizes, but {len(strides)} strides")
    contiguity: list[bool | None] = []
    dense = 1
    for size, stride in reversed(list(zip(sizes, strides, strict=True))):
        is_broadcast = size == 1 or stride == 0
        contiguity.insert(0, None if is_broadcast else stride == dense)
        dense = dense if is_broadcast else stride * size
    return contiguity


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """The contiguity and the stride order."""
    if len(sizes) != len(strides):
        raise InvalidError(f"there are {len(sizes)} sizes, but {len(strides)} strides")
    axes = range(len(sizes))
    moving = iter(sorted((axis for axis in axes if strides[axis]), key=lambda a: -strides[a]))
    order = [next(moving) if strides[axis] else axis for axis in axes]
    contiguity = compute_contiguity([sizes[a] for a in order], [strides[a] for a in order])
    return contiguity, [len(order) - 1 - order.index(axis) for axis in axes]
