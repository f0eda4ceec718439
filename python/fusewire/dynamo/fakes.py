"""Fake tensors that stand for a graph's inputs.

No two share a storage. So no trace depends on how arguments overlap, which each call checks.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, is_fake
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from fusewire.dynamo.hazards import storage
from fusewire.dynamo.nodes import SYMBOLIC


def apart(x: Tensor, taken: set[int], requires_grad: bool, is_leaf: bool) -> Tensor:
    """A tensor like `x`, with no history, and with none of the storages that are taken."""
    if storage(x) in taken and type(x) is FakeTensor:
        length = x.untyped_storage().nbytes() // x.itemsize
        fresh = x.new_empty(length).as_strided(x.shape, x.stride(), x.storage_offset())
        torch._C._set_conj(fresh, x.is_conj())
        torch._C._set_neg(fresh, x.is_neg())
        x = fresh
    taken.add(storage(x))
    if not (requires_grad or x.requires_grad):
        return x  # itself, since that of a float which changes knows its symbol
    x = x.detach().requires_grad_(requires_grad)
    if is_leaf or not requires_grad:
        return x
    with torch.enable_grad():
        return torch._C._functions.DelayedError("an example has no gradient", 1)(x)


def fake_inputs(module: GraphModule, inputs: Sequence[Any], fake_mode: FakeTensorMode) -> list[Any]:
    """With the symbols that Dynamo gave their sizes."""
    tracing, taken = TracingContext.try_get(), set[int]()

    def fake(x: Tensor) -> Tensor:
        if context := tracing and tracing.tensor_to_context.get(x):
            source = context.tensor_source
            x = fake_mode.from_tensor(x, symbolic_context=context, source=source, trace=False)
        elif not is_fake(x):
            x = fake_mode.from_tensor(x, static_shapes=True)
        with fake_mode:
            return apart(x, taken, x.requires_grad, x.is_leaf)

    return [
        tree_map_only(Tensor, fake, x)
        if isinstance(x, (Tensor, list, tuple, *SYMBOLIC))
        else node.meta.get("example_value", x)
        for node, x in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    ]
