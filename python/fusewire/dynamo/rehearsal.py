"""Runs Dynamo's graph on fake tensors, to learn what each statement does to memory.

It sees views and writes as eager does, before functionalization rewrites them. It also gives each
tensor one name: `x` takes the place of what `x.add_(1)` returns.
"""

import contextlib
import enum
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import rebind_unbacked
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewire.dynamo.control import Unfolding, is_control, is_wrapper
from fusewire.dynamo.functions import backward_hazard
from fusewire.dynamo.hazards import Call, find_hazard, observing, storage, tensors_in
from fusewire.dynamo.layouts import Order, kernel_orders
from fusewire.dynamo.nodes import SYMBOLIC, aten
from fusewire.dynamo.state import unwound
from fusewire.dynamo.streams import STREAMS, acts_on_streams
from fusewire.errors import UnsupportedError

RESHAPES_IN_PLACE = ("t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_")
BUILT_IN = ("torch", "_operator", "builtins", "math")  # modules
NUMBERS = (*SYMBOLIC, int, float, tuple)


class Kind(enum.Enum):
    COMPUTES = enum.auto()
    DERIVES = enum.auto()  # a view, a number or a constant, which any piece may work out again
    SETS_STATE = enum.auto()  # as the start of a `no_grad` block does


@dataclass(eq=False)
class Statement:
    grad_enabled: bool
    kind: Kind = Kind.COMPUTES
    value: Any = None
    calls: list[Call] = field(default_factory=list)
    parent: Node | None = None  # the statement from whose results it only picks
    source: Node | None = None  # the operand whose storage its result shares
    written: list[Node] = field(default_factory=list)  # among its operands
    reason: str | None = None  # why no piece may hold it
    orders: dict[int, Order | None] = field(default_factory=dict)  # in eager, by a result's id
    # Whether each operand, and each base of one, requires a gradient and is a leaf beforehand.
    autograd: dict[Node, tuple[bool, bool]] = field(default_factory=dict)
    is_transformed: bool = False  # by `vmap`, `grad` or forward-mode differentiation


def is_transformed() -> bool:
    in_functorch = torch._C._functorch.peek_interpreter_stack() is not None
    return in_functorch or torch.autograd.forward_ad._current_level >= 0


def is_built_in(node: Node) -> bool:
    """Whether it runs none of the user's own code."""
    module = getattr(node.target, "__module__", None) or "torch"
    return module.split(".")[0] in BUILT_IN and not isinstance(node.target, HigherOrderOperator)


class Rehearsal(Unfolding):
    def __init__(self, module: GraphModule, fake_mode: FakeTensorMode) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self.fake_mode = fake_mode
        self.statements: dict[Node, Statement] = {}
        self.names: dict[int, Node] = {}  # the first node that gave each tensor, by its id

    def run_node(self, n: Node) -> Any:
        statement = Statement(torch.is_grad_enabled(), is_transformed=is_transformed())
        self.statements[n] = statement
        operands = [x for x in n.all_input_nodes if isinstance(self.env[x], Tensor)]
        statement.autograd = self.autograd_states(operands)
        if n.op in ("placeholder", "get_attr", "output"):
            statement.kind = Kind.DERIVES if n.op == "get_attr" else Kind.COMPUTES
            statement.value = super().run_node(n)
        elif acts_on_streams(n):
            statement.reason = STREAMS
            statement.value = tree_map_only(Tensor, self.fake, n.meta.get("example_value"))
        elif n.target is operator.getitem and isinstance(self.env.get(n.args[0]), tuple | list):
            self.pick(n, statement)
        else:
            self.observe(n, statement, operands)
        if isinstance(statement.value, Tensor):
            self.give_one_name(n, statement)
        return statement.value

    def autograd_states(self, operands: list[Node]) -> dict[Node, tuple[bool, bool]]:
        tensors = {x: self.env[x] for operand in operands for x in self.bases(operand)}
        return {  # a view may refuse to say whether it is a leaf
            x: (tensor.requires_grad, not tensor._is_view() and tensor.is_leaf)
            for x, tensor in tensors.items()
            if isinstance(tensor, Tensor)
        }

    def give_one_name(self, node: Node, statement: Statement) -> None:
        first = self.names.setdefault(id(statement.value), node)
        # A hook, or a function of the user's, gives its operand another history.
        maker = statement.parent or node
        is_plain = statement.kind is Kind.DERIVES or self.statements[maker].written
        if first is not node and (is_plain or is_wrapper(maker)):
            node.replace_all_uses_with(first)

    def fake(self, tensor: Tensor) -> Tensor:
        """From another fake mode's tensor, or a real one."""
        return self.fake_mode.from_tensor(tensor, static_shapes=not isinstance(tensor, FakeTensor))

    def bases(self, node: Node | None) -> Iterator[Node]:
        """The node, and those that it is a view of."""
        while node is not None:
            yield node
            node = self.statements[node].source

    def invoke(self, node: Node, args: Any, kwargs: Any) -> Any:
        return getattr(self, node.op)(node.target, args, kwargs)

    def pick(self, node: Node, statement: Statement) -> None:
        statement.value = super().run_node(node)
        statement.parent = node.all_input_nodes[0]
        parent = self.statements[statement.parent]
        statement.kind, statement.orders = parent.kind, parent.orders
        if tensors := tensors_in(statement.value):
            shared = (x for x in parent.autograd if storage(self.env[x]) == storage(tensors[0]))
            statement.source = statement.parent if parent.source else next(shared, None)

    def observe(self, node: Node, statement: Statement, operands: list[Node]) -> None:
        if node.op == "call_method" and node.target in RESHAPES_IN_PLACE:
            self.make_a_view(node)
        arguments = self.fetch_args_kwargs_from_env(node)
        by_storage = {storage(self.env[x]): x for x in reversed(operands)}
        self.record_calls(node, statement, arguments)
        if "dropout" in str(node.target) and [x.packet for x in statement.calls] == [aten.clone]:
            statement.value, statement.calls = self.env[operands[0]], []  # eager copies nothing
        self.find_writes(node, statement, operands, by_storage)
        sources = {by_storage.get(storage(x)) for x in tensors_in(statement.value)}
        statement.source = next(iter(sources)) if len(sources) == 1 else None
        if is_control(node) and (statement.written or any(sources)):
            statement.reason = "its body updates an operand, or returns one"
        statement.reason = (
            statement.reason
            or backward_hazard(node, self.fake_mode)
            or find_hazard(statement.calls, [self.env[x] for x in operands])
        )
        statement.kind = self.classify(node, statement, operands)
        if statement.source is None and not statement.is_transformed:
            results = map(id, tree_leaves(statement.value))
            orders = self.orders_in_eager(node, statement, arguments)
            statement.orders = dict(zip(results, orders, strict=False))

    def record_calls(self, node: Node, statement: Statement, arguments: Any) -> None:
        try:
            with observing(self.fake_mode) as statement.calls:
                statement.value = self.invoke(node, *arguments)
        except DataDependentOutputException:
            self.subscript_by_value(node, statement, arguments[0])
        rebind_unbacked(self.fake_mode.shape_env, node, statement.value)

    def find_writes(
        self, node: Node, statement: Statement, operands: list[Node], by_storage: dict[int, Node]
    ) -> None:
        for call in statement.calls:
            for tensor in (x for x in call.written if storage(x) in by_storage):
                same = (x for x in operands if self.env[x] is tensor)
                statement.written.append(next(same, by_storage[storage(tensor)]))
        if node.target == "detach_" or any(
            call.rebinds(self.env[x]) for call in statement.calls for x in operands
        ):
            raise UnsupportedError("it changes a tensor's shape, storage or history in place")

    def subscript_by_value(self, node: Node, statement: Statement, args: Any) -> None:
        """Eager reads an index of rank 0 on the host. Any number gives the same shape."""
        if node.target not in (operator.getitem, operator.setitem):
            raise UnsupportedError("it reads a tensor's value on the host")
        index = tree_map_only(
            Tensor, lambda x: x if x.ndim or x.dtype == torch.bool else 0, args[1]
        )
        with observing(self.fake_mode) as statement.calls:
            statement.value = self.invoke(node, (args[0], index, *args[2:]), {})
        statement.reason = "it reads an index on the host"

    def make_a_view(self, node: Node) -> None:
        """Of `x.t_()` and its like, for a tensor that only later statements can see."""
        subject = node.all_input_nodes[0]
        is_hidden = self.env[subject].requires_grad and not torch.is_grad_enabled()
        if subject.op != "placeholder" and not is_hidden:
            node.target = str(node.target)[:-1]
            subject.replace_all_uses_with(node, lambda user: user > node)

    def classify(self, node: Node, statement: Statement, operands: list[Node]) -> Kind:
        value, calls, given = statement.value, statement.calls, node.all_input_nodes
        if node.target in ("requires_grad_", "retain_grad", "register_hook"):
            self.statements[given[0]].kind = Kind.COMPUTES  # taken again, it would have forgotten
            return Kind.COMPUTES
        if statement.reason or statement.written or not is_built_in(node):
            return Kind.COMPUTES
        if tensors_in(value):
            is_derived = statement.source is not None and all(call.is_view for call in calls)
        elif node.target == "item":  # Dynamo passes a float that changes as a tensor
            is_derived = getattr(given[0].meta.get("grapharg"), "pass_arg_as_tensor", False)
        elif isinstance(value, NUMBERS) and given and is_transformed() == statement.is_transformed:
            is_derived = not calls and all(x.op == "placeholder" for x in operands)
        else:
            asserts = any(isinstance(self.env[x], torch.SymBool | bool) for x in given)
            computes = asserts or operands or any(call.is_aten for call in calls)
            return Kind.COMPUTES if computes else Kind.SETS_STATE
        return Kind.DERIVES if is_derived and not statement.is_transformed else Kind.COMPUTES

    def orders_in_eager(self, node: Node, statement: Statement, given: Any) -> list[Order | None]:
        def kernel(args: Any, kwargs: Any) -> Any:
            return self.invoke(node, args, kwargs)

        def shape_rule(*real: Any) -> Any:
            fakes = tree_map_only(Tensor, self.fake, real)
            with observing(self.fake_mode):
                return kernel(*fakes)

        if any(type(x) is not FakeTensor for x in tensors_in((given, statement.value))):
            return []
        may_ask = is_built_in(node) and all(call.may_be_tried for call in statement.calls)
        given = given if may_ask and not statement.written else ()
        return kernel_orders(kernel, given, statement.value, shape_rule)


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Leaves autograd's mode as it was, and lets neither hooks nor autocast keep a fake tensor."""
    caches, grad_enabled = torch.is_autocast_cache_enabled(), torch.is_grad_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with torch.set_grad_enabled(grad_enabled), _disable_saved_tensors_hooks_during_tracing():
            yield
    finally:
        torch.set_autocast_cache_enabled(caches)


def rehearse(module: GraphModule, inputs: Sequence[Any], fake_mode: FakeTensorMode) -> Rehearsal:
    if is_transformed():
        raise UnsupportedError("it is called under a transform, such as forward differentiation")
    rehearsal = Rehearsal(module, fake_mode)
    fake_mode.epoch += 1  # so that sizes which depend on data get symbols again
    with isolated(), fake_mode.shape_env.ignore_fresh_unbacked_symbols():
        unwound(rehearsal.run)(*inputs)
    return rehearsal
