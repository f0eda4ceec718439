"""Which ops were compiled, and which run in PyTorch and why."""

import copy
import logging
import operator
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from fusewire.dynamo.nodes import bodies, is_view

log = logging.getLogger("fusewire")

WRITES = re.compile(r".*_|setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)")


@dataclass
class Report:
    """Counts ops as they are after decomposition, once for each graph or body that holds them."""

    fusions: int = 0
    compiled: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)  # by op and reason
    views: Counter[str] = field(default_factory=Counter)  # that PyTorch takes, computing nothing
    eager_calls: Counter[str] = field(default_factory=Counter)  # of graphs or pieces, by reason

    def share(self, ignoring: Iterable[str] = ()) -> float:
        """The compiled share of the ops that compute, less those named by these words."""
        words = list(ignoring)
        others = sum(
            count for (op, _), count in self.fallbacks.items() if not any(w in op for w in words)
        )
        return self.compiled.total() / (self.compiled.total() + others) if others else 1.0

    def __str__(self) -> str:
        lines = [
            f"{self.compiled.total()} ops compiled into {self.fusions} fusions, and "
            f"{self.fallbacks.total()} left to PyTorch, beside {self.views.total()} views"
        ]
        lines += [f"  {count} x {op}: {why}" for (op, why), count in self.fallbacks.most_common()]
        lines += [f"  {count} eager calls: {why}" for why, count in self.eager_calls.most_common()]
        return "\n".join(lines)


def merge(total: Report, part: Report) -> None:
    total.fusions += part.fusions
    total.compiled += part.compiled
    total.fallbacks += part.fallbacks
    total.views += part.views
    total.eager_calls += part.eager_calls


def left_to_pytorch(ops: Iterable[str], reason: str) -> Report:
    return Report(fallbacks=Counter((op, reason) for op in ops))


def op_name(node: Node) -> str:
    is_named = isinstance(node.target, str | OpOverload)
    return str(node.target if is_named else getattr(node.target, "__name__", node.target))


def computes(node: Node) -> bool:
    """Whether a statement of Dynamo's, or a traced op, makes or writes a tensor's elements."""
    if node.op not in ("call_function", "call_method") or is_view(node):
        return False
    if node.target is operator.getitem and not isinstance(value_of(node.args[0]), Tensor):
        return False
    results = [x for x in tree_leaves(value_of(node)) if isinstance(x, Tensor)]
    return bool(WRITES.fullmatch(op_name(node))) or not all(x._is_view() for x in results)


def value_of(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def ops_in(nodes: Iterable[Node]) -> Iterator[str]:
    """The names of these nodes' ops, and of those that compute in the graphs that they call."""
    for node in nodes:
        yield op_name(node)
        for body in bodies(node):
            yield from ops_in(filter(computes, body.graph.nodes))


_total = Report()
_lock = threading.Lock()


def add_to_report(part: Report) -> None:
    with _lock:
        merge(_total, part)


def report() -> Report:
    """Of all that this process has compiled since `reset_report`."""
    with _lock:
        return copy.deepcopy(_total)


def reset_report() -> None:
    with _lock:
        vars(_total).update(vars(Report()))
