"""Runs Dynamo's graph on fake tensors, to learn what each statement does to memory.

It sees views and writes as eager does, before functionalization rewrites them.
"""

import contextlib
import enum
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import rebind_unbacked
from torch.utils._pytree import tree_map_only

from fusewire.dynamo.checks import is_checked, may_raise
from fusewire.dynamo.hazards import Call, Observer, find_hazard, storage, tensors_in
from fusewire.dynamo.layouts import Order, kernel_orders
from fusewire.dynamo.nodes import SYMBOLIC, aten
from fusewire.dynamo.streams import hold, orders_streams
from fusewire.errors import UnsupportedError

WRAPPERS = ("tag_activation_checkpoint", "wrap")  # higher-order ops that only call their body
RESHAPES_IN_PLACE = ("t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_")
# PyTorch tests its shape rules for these against their kernels, which are slow to set up.
TRUSTED = ("convolution", "attention", "mm")


class Kind(enum.Enum):
    COMPUTES = enum.auto()
    DERIVES = enum.auto()  # a view, a number or a constant, which any piece may work out again
    SETS_STATE = enum.auto()  # as the start of a `no_grad` block does


@dataclass(eq=False)
class Statement:
    """A handle is a node that gives access to memory, and is not derived from another that does."""

    kind: Kind = Kind.COMPUTES
    value: Any = None
    source: Node | None = None  # the operand whose storage its result shares
    reason: str | None = None  # why PyTorch must run it
    written: list[Node] = field(default_factory=list)  # among its operands
    calls: list[Call] = field(default_factory=list)
    orders: list[Order | None] = field(default_factory=list)  # of its fresh results in eager
    grad_enabled: bool = False
    # Whether each operand requires a gradient, and whether it is a leaf, before the statement.
    autograd: dict[Node, tuple[bool, bool]] = field(default_factory=dict)

    @property
    def is_checked(self) -> bool:
        return any(is_checked(call.op, call.arguments) for call in self.calls)

    @property
    def may_raise(self) -> bool:
        return any(may_raise(call.op, tensors_in(call.arguments)) for call in self.calls)


def is_transformed() -> bool:
    """By `vmap`, `grad` or forward-mode differentiation."""
    in_functorch = torch._C._functorch.peek_interpreter_stack() is not None
    return in_functorch or torch.autograd.forward_ad._current_level >= 0


def is_pytorchs(node: Node) -> bool:
    """Whether it runs none of the user's own code."""
    if isinstance(node.target, HigherOrderOperator):
        return False
    module = getattr(node.target, "__module__", None) or "torch"
    return node.op == "call_method" or module.split(".")[0] in (
        "torch",
        "_operator",
        "builtins",
        "math",
    )


def bodies(module: GraphModule, node: Node) -> list[GraphModule]:
    names = [str(x.target) for x in node.all_input_nodes if x.op == "get_attr"]
    found = [operator.attrgetter(name)(module) for name in names]
    return [body for body in found if isinstance(body, GraphModule)]


def acts_on_streams(module: GraphModule, node: Node) -> bool:
    return orders_streams(node) or any(
        acts_on_streams(body, inner) for body in bodies(module, node) for inner in body.graph.nodes
    )


class Rehearsal(Interpreter):
    def __init__(self, module: GraphModule, fake_mode: FakeTensorMode) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self.fake_mode = fake_mode
        self.statements: dict[Node, Statement] = {}
        self.has_transforms = False
        self.named: dict[int, Node] = {}  # the first node that gave each tensor, by its id

    @contextlib.contextmanager
    def faking(self) -> Iterator[None]:
        with self.fake_mode, enable_python_dispatcher():
            yield

    def invoke(self, node: Node, args: Any, kwargs: Any) -> Any:
        if isinstance(node.target, HigherOrderOperator) and node.target.name() in WRAPPERS:
            return Interpreter(args[0]).run(*args[1:])
        return getattr(self, node.op)(node.target, args, kwargs)

    def run_node(self, n: Node) -> Any:
        statement = self.statements[n] = Statement(grad_enabled=torch.is_grad_enabled())
        operands = [x for x in n.all_input_nodes if isinstance(self.env[x], Tensor)]
        for x in (x for operand in operands for x in self.chain(operand)):
            statement.autograd[x] = self.env[x].requires_grad, self.env[x].is_leaf
        if n.op in ("placeholder", "get_attr", "output"):
            statement.kind = Kind.DERIVES if n.op == "get_attr" else Kind.COMPUTES
            statement.value = super().run_node(n)
            self.named.setdefault(id(statement.value), n)
        elif n.target is hold or acts_on_streams(self.module, n):
            statement.reason = "it acts on a stream, an event or a memory pool"
            statement.value = tree_map_only(Tensor, self.fake, n.meta.get("example_value"))
        else:
            self.observe(n, statement, operands)
        return statement.value

    def fake(self, tensor: Tensor) -> Tensor:
        """From another fake mode's tensor, or a real one."""
        return self.fake_mode.from_tensor(tensor, static_shapes=not isinstance(tensor, FakeTensor))

    def chain(self, node: Node) -> Iterator[Node]:
        """The node, and those that it is a view of."""
        while True:
            if isinstance(self.env[node], Tensor):
                yield node
            if (source := self.statements[node].source) is None:
                return
            node = source

    def observe(self, node: Node, statement: Statement, operands: list[Node]) -> None:
        if node.op == "call_method" and node.target in RESHAPES_IN_PLACE:
            self.make_a_view(node)
        was_transformed = is_transformed()
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        with self.faking(), Observer() as observer:
            value = statement.value = self.invoke(node, args, kwargs)
        rebind_unbacked(self.fake_mode.shape_env, node, value)
        self.has_transforms |= was_transformed
        calls = statement.calls = observer.calls
        storages = {storage(self.env[x]): x for x in reversed(operands)}
        for call in calls:
            for tensor in (x for x in call.written if storage(x) in storages):
                if call.has_tag(torch.Tag.inplace_view) and call.packet is not aten.detach_:
                    raise UnsupportedError("it changes a tensor's shape or storage in place")
                same = (x for x in operands if self.env[x] is tensor)
                statement.written.append(next(same, storages[storage(tensor)]))
        statement.reason = find_hazard(
            calls, [self.env[x] for x in operands]
        ) or self.backward_hazard(node, kwargs)
        results = tensors_in(value)
        if node.target is operator.getitem and not operands:  # it picks from a tuple
            parent = node.all_input_nodes[0]
            is_view = self.statements[parent].source is not None
            statement.source = parent if is_view and results else None
            statement.kind = self.statements[parent].kind
            if parent.op == "placeholder" or statement.kind is Kind.SETS_STATE:
                statement.kind = Kind.COMPUTES
        else:
            shared = {storages.get(storage(x)) for x in results}
            statement.source = shared.pop() if len(shared) == 1 else None
            statement.kind = self.classify(node, statement, operands, was_transformed)
            if statement.source is None and not was_transformed:
                statement.orders = self.orders_in_eager(node, statement, (args, kwargs))
        for operand in operands:  # a view that became a leaf cannot be made again
            if self.env[operand].requires_grad != statement.autograd[operand][0]:
                if not statement.written or calls[-1].packet is aten.detach_:
                    self.statements[operand].kind = Kind.COMPUTES
        if isinstance(value, Tensor) and (first := self.named.setdefault(id(value), node)) != node:
            node.replace_all_uses_with(first)
            if not calls and value.requires_grad != statement.autograd.get(first, [None])[0]:
                statement.kind = Kind.COMPUTES

    def make_a_view(self, node: Node) -> None:
        """Of `x.t_()` and its like, for a tensor that only later statements can see."""
        subject = node.all_input_nodes[0]
        if subject.op != "placeholder":
            node.target = str(node.target)[:-1]
            subject.replace_all_uses_with(node, lambda user: user > node)

    def classify(
        self, node: Node, statement: Statement, operands: list[Node], was_transformed: bool
    ) -> Kind:
        value, calls = statement.value, statement.calls
        if statement.reason or statement.written or not is_pytorchs(node):
            return Kind.COMPUTES
        if tensors_in(value):
            is_view = statement.source is not None and all(call.is_view for call in calls)
            return Kind.DERIVES if is_view and not was_transformed else Kind.COMPUTES
        if (
            not isinstance(value, (*SYMBOLIC, int, float, torch.Size, tuple))
            or not node.all_input_nodes
        ):
            is_idle = not operands and not any(call.is_aten for call in calls)
            is_assertion = any(
                isinstance(self.env[x], (*SYMBOLIC, bool)) for x in node.all_input_nodes
            )
            return Kind.SETS_STATE if is_idle and not is_assertion else Kind.COMPUTES
        if was_transformed or is_transformed():
            return Kind.COMPUTES
        if node.target == "item":  # Dynamo passes a float that changes as a tensor
            source = getattr(node.all_input_nodes[0].meta.get("grapharg"), "pass_arg_as_tensor", 0)
            return Kind.DERIVES if source else Kind.COMPUTES
        is_early = all(x.op == "placeholder" for x in operands)
        return Kind.DERIVES if is_early and not calls else Kind.COMPUTES

    def orders_in_eager(
        self, node: Node, statement: Statement, operands: Any
    ) -> list[Order | None]:
        def kernel(args: Any, kwargs: Any) -> Any:
            return self.invoke(node, args, kwargs)

        def shape_rule(*real: Any) -> Any:
            fakes = tree_map_only(Tensor, self.fake, real)
            with self.faking():
                return kernel(*fakes)

        if any(type(x) is not FakeTensor for x in tensors_in((operands, statement.value))):
            return []
        tags = torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape
        may_ask = (
            is_pytorchs(node)
            and not statement.written
            and not any(
                not call.is_aten
                or any(map(call.has_tag, tags))
                or any(word in call.op.name() for word in TRUSTED)
                for call in statement.calls
            )
        )
        return kernel_orders(kernel, operands if may_ask else (), statement.value, shape_rule)

    def backward_hazard(self, node: Node, options: dict[str, Any]) -> str | None:
        """A trace runs the backward pass of an `autograd.Function` right after its forward pass."""
        if getattr(node.target, "__name__", "") != "autograd_function_apply":
            inner = (
                Rehearsal(body, self.fake_mode).backward_hazard(x, x.kwargs)
                for body in bodies(self.module, node)
                for x in body.graph.nodes
            )
            return next(filter(None, inner), None)
        forward, backward = bodies(self.module, node)
        inputs = backward.graph.find_nodes(op="placeholder")
        given = tree_map_only(Tensor, self.fake, [x.meta.get("example_value") for x in inputs])
        with self.faking(), torch.no_grad(), Observer() as observer:
            given = tree_map_only(Tensor, Tensor.detach, given)
            Interpreter(backward).run(*given)
        written = {storage(x) for call in observer.calls for x in call.written}
        if not written.isdisjoint(map(storage, tensors_in(given))):
            return "its backward pass updates a tensor"
        arguments = [
            x.meta.get("example_value") for x in forward.graph.find_nodes(op="placeholder")
        ]
        for at, saved in enumerate(forward.graph.output_node().args[0][1]):
            kept = tensors_in(saved.meta.get("example_value") if isinstance(saved, Node) else None)
            if at not in options.get("saved_for_backward_idx", ()) and any(
                storage(x) == storage(y) for x in kept for y in tensors_in(arguments)
            ):
                return "its backward pass reads an argument that may have changed by then"
        return None


def rehearse(module: GraphModule, inputs: Sequence[Any], fake_mode: FakeTensorMode) -> Rehearsal:
    """Also gives each tensor one name: `x` takes the place of what `x.add_(1)` returns."""
    rehearsal = Rehearsal(module, fake_mode)
    fake_mode.epoch += 1
    with (
        isolated(),
        fake_mode.shape_env.ignore_fresh_unbacked_symbols(),
        allowing_real_tensors(fake_mode),
    ):
        rehearsal.run(*inputs)
    return rehearsal


@contextlib.contextmanager
def allowing_real_tensors(fake_mode: FakeTensorMode) -> Iterator[None]:
    before, fake_mode.allow_non_fake_inputs = fake_mode.allow_non_fake_inputs, True
    try:
        yield
    finally:
        fake_mode.allow_non_fake_inputs = before


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Leaves autograd's mode as it was, and lets neither hooks nor autocast keep a fake tensor."""
    caches = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with (
            torch.set_grad_enabled(torch.is_grad_enabled()),
            _disable_saved_tensors_hooks_during_tracing(),
        ):
            yield
    finally:
        torch.set_autocast_cache_enabled(caches)
