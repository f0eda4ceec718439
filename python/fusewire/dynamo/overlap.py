"""Whether a call's arguments lie as a functional graph assumes.

Such a graph reads every input as it was at entry. That is eager's order only if no input that it
updates shares a byte with another, or with itself.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fusewire import _native
from fusewire.dynamo.layouts import may_overlap_itself


def plain_tensors(argument: Any) -> Iterator[torch.Tensor]:
    if is_traceable_wrapper_subclass(argument):
        for name in argument.__tensor_flatten__()[0]:
            yield from plain_tensors(getattr(argument, name))
    elif isinstance(argument, torch.Tensor) and argument.layout == torch.strided:
        yield from [] if argument.is_meta else [argument]


def overlapping_pairs(arguments: Sequence[Any]) -> list[tuple[int, int]]:
    """Of the positions of real arguments that share a byte."""
    found = [(at, x) for at, argument in enumerate(arguments) for x in plain_tensors(argument)]
    found = [(at, x) for at, x in found if not isinstance(x, FakeTensor)]
    pairs = _native.find_overlaps(tuple(x for _, x in found))
    return [(found[a][0], found[b][0]) for a, b in pairs]


def overlap_test(examples: Sequence[Any], updated: set[int]) -> Callable[[Sequence[Any]], bool]:
    """The function says whether a call has such an overlap."""
    positions = [at for at, x in enumerate(examples) if [*plain_tensors(x)]]
    is_plain = not any(is_traceable_wrapper_subclass(x) for x in examples)
    # Dynamo guards a stride only where it follows from the sizes.
    loose = [
        at
        for at in updated.intersection(positions)
        if any(isinstance(stride, torch.SymInt) for stride in examples[at].stride())
    ]

    def overlaps(arguments: Sequence[Any]) -> bool:
        if is_plain:
            found = _native.find_overlaps(tuple([arguments[at] for at in positions]))
            pairs = [(positions[a], positions[b]) for a, b in found]
        else:
            pairs = overlapping_pairs(arguments)
        return any(a in updated or b in updated for a, b in pairs) or any(
            not arguments[at].is_contiguous() and may_overlap_itself(arguments[at]) for at in loose
        )

    return overlaps if updated else lambda arguments: False
