"""Runs a call eagerly when its mutated arguments overlap otherwise than they did at tracing.

A functional graph reads every input as it was at entry, which is eager's order only for the
overlaps that tracing saw. Dynamo guards some of those, and not the rest.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fusewire import _native
from fusewire.dynamo.nodes import hint
from fusewire.dynamo.reports import Report, add_to_report

PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor)
REASON = "a mutated argument overlaps another, or lies in its storage, in a way not seen at tracing"


def plain_tensors(argument: Any) -> Iterator[torch.Tensor]:
    if isinstance(argument, list | tuple):
        for item in argument:
            yield from plain_tensors(item)
    elif is_traceable_wrapper_subclass(argument):
        yield from plain_tensors([getattr(argument, n) for n in argument.__tensor_flatten__()[0]])
    elif isinstance(argument, torch.Tensor) and argument.layout == torch.strided:
        yield from [] if argument.is_meta else [argument]


def sharing(tensors: Sequence[torch.Tensor]) -> dict[int, tuple[Any, ...]]:
    """For each tensor that shares its storage: the first that does, and its own place there."""
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    counts = Counter(storages)
    return {
        at: (storages.index(storage), *map(hint, (t.storage_offset(), *t.shape, *t.stride())))
        for at, (t, storage) in enumerate(zip(tensors, storages, strict=True))
        if counts[storage] > 1
    }


def separate_test(positions: list[int], mutated: list[bool]) -> Callable[[Sequence[Any]], bool]:
    """For a graph that takes each tensor as an input of its own."""
    written = [mutated[at] for at in positions]

    def holds(arguments: Sequence[Any]) -> bool:
        pairs = _native.find_overlaps(tuple([arguments[at] for at in positions]))
        return not pairs or not any(written[a] or written[b] for a, b in pairs)

    return holds


def merged_test(examples: Sequence[Any], has_offsets: bool) -> Callable[[Sequence[Any]], bool]:
    """For one that may have merged some into a base, or has their offsets built in."""

    def offsets(tensors: Iterable[torch.Tensor]) -> list[int]:
        return [hint(tensor.storage_offset()) for tensor in tensors if has_offsets]

    given = list(plain_tensors(examples))
    traced, traced_offsets = sharing(given), offsets(given)

    def holds(arguments: Sequence[Any]) -> bool:
        tensors = tuple(plain_tensors(arguments))
        return (sharing(tensors), offsets(tensors)) == (traced, traced_offsets) and all(
            a in traced and b in traced and traced[a][0] == traced[b][0]
            for a, b in _native.find_overlaps(tensors)
        )

    return holds


def guard_overlaps(
    compiled: Callable[..., Any],
    original: GraphModule,
    examples: Sequence[Any],
    mutated: list[bool] | None,
    has_offsets: bool,
) -> Callable[..., Any]:
    """`mutated` is by input of the functional graph, or None if that is not known."""
    held = [*original.parameters(), *original.buffers()]  # which that graph takes as inputs too
    tensors = list(plain_tensors([*held, *examples]))
    if len(tensors) < 2 - has_offsets or (mutated is not None and not any(mutated)):
        return compiled
    positions = [at for at, x in enumerate(examples) if type(x) in PLAIN and [*plain_tensors(x)]]
    if (
        mutated
        and not has_offsets
        and len(mutated) == len(examples)
        and len(positions) == len(tensors)
    ):
        holds = separate_test(positions, mutated)
    else:
        holds = merged_test([*held, *examples], has_offsets)
    first = positions[0] if positions else 0

    def run(*arguments: Any) -> Any:
        # DistributedDataParallel calls each piece of a graph once on fake tensors.
        if type(arguments[first]) is FakeTensor or holds(
            [*held, *arguments] if held else arguments
        ):
            return compiled(*arguments)
        add_to_report(Report(eager_calls=Counter([REASON])))
        return original(*arguments)

    return run
