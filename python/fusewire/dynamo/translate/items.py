"""Ops with several results. The nodes that pick those results are lowered in their place."""

import operator
from collections.abc import Callable
from typing import Any

from torch.fx import Node

from fusewire.builder import Value
from fusewire.dynamo.translate import attention
from fusewire.dynamo.translate.lowering import RULES, Lowering

SEVERAL: dict[Any, Callable[..., list[Value]]] = {}  # as RULES, and apart from attention


def producer_of(node: Node) -> Node | None:
    """The op of which this node picks a result that Fusewire can compute."""
    if node.target is operator.getitem and node.all_input_nodes[0].target in SEVERAL:
        return node.all_input_nodes[0]
    return attention.attention_of(node)


def pick(at: Lowering, producer: Node, item: int) -> Value:
    if producer.target not in SEVERAL:
        return attention.pick(at, producer, item)
    if producer not in at.tuples:
        at.tuples[producer] = SEVERAL[producer.target](at, *producer.args, **producer.kwargs)
    return at.b.reshape(at.tuples[producer][item], at.shape)


RULES[operator.getitem] = pick
