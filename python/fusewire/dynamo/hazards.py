"""The ATen calls of one statement, and which of them a functional trace would get wrong."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import SymInt, Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from fusewire.dynamo.checks import is_integer_division
from fusewire.dynamo.layouts import may_overlap_itself
from fusewire.dynamo.nodes import STRIDED, aten, named_arguments

# A write through any of these is a write to distinct elements of its operand, which
# functionalization finds by their indices. The others depend on where elements lie.
REGULAR_VIEWS = """
    _unsafe_view alias detach diagonal lift_fresh narrow permute select slice split split_with_sizes
    squeeze t transpose unbind unsqueeze view
"""
REGULAR = {getattr(aten, name) for name in REGULAR_VIEWS.split()}
ADDRESSING = (*STRIDED, aten._reshape_alias)
# PyTorch tests its shape rules for these against their kernels, which are slow to set up.
TRUSTED = ("convolution", "attention", "mm")
BUILT_IN = ("aten", "prims", "profiler")


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def storage(tensor: Tensor) -> int:
    """Equal for tensors that are views of each other."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    while is_traceable_wrapper_subclass(tensor):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    has_storage = tensor.layout == torch.strided
    return int(tensor.untyped_storage()._cdata) if has_storage else id(tensor)


class Call(NamedTuple):
    op: Any
    arguments: dict[str, Any]  # by name
    result: Any
    written: list[Tensor]

    @property
    def packet(self) -> Any:
        return getattr(self.op, "overloadpacket", None)

    @property
    def is_aten(self) -> bool:
        return isinstance(self.op, OpOverload) and self.op.namespace in ("aten", "prims")

    @property
    def is_view(self) -> bool:
        return self.is_aten and not self.written and (self.op.is_view or self.packet in REGULAR)

    @property
    def is_irregular_view(self) -> bool:
        if self.packet is aten.expand:
            return may_overlap_itself(self.result)
        return self.is_view and (self.packet not in REGULAR or self.op is aten.view.dtype)

    @property
    def may_be_tried(self) -> bool:
        """Whether it is worth running on zeros, and harmless, to see its result's strides."""
        tags = torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape
        if not self.is_aten or any(map(self.has_tag, tags)):
            return False
        return not any(word in self.op.name() for word in TRUSTED)

    def rebinds(self, tensor: Tensor) -> bool:
        """Whether it changes that tensor's metadata, and not its elements."""
        if not self.written or self.written[0] is not tensor:
            return False
        return self.has_tag(torch.Tag.inplace_view) or "shallow_copy_data_" in self.op.name()

    def has_tag(self, tag: Any) -> bool:
        return tag in getattr(self.op, "tags", ())


class Observer(TorchDispatchMode):
    """Lists the calls that reach fake tensors."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, HigherOrderOperator):
            given = tensors_in((args, kwargs))
            result = op(*args, **kwargs)
            mutates = "mutation" in op.name()  # as a Triton kernel may
            self.calls.append(Call(op, {"operands": given}, result, given if mutates else []))
            return result
        if op.namespace == "prim" or op.name().startswith("aten::sym_"):
            return op(*args, **kwargs)
        if torch.is_inference_mode_enabled():  # which leaves composite ops whole
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = op(*args, **kwargs)
        arguments = named_arguments(op, args, kwargs)
        names = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        self.calls.append(Call(op, arguments, result, tensors_in([*map(arguments.get, names)])))
        return result


@contextlib.contextmanager
def observing(fake_mode: FakeTensorMode) -> Iterator[list[Call]]:
    with fake_mode, enable_python_dispatcher(), Observer() as observer:
        yield observer.calls


def crosses_its_lists(call: Call) -> bool:
    """Whether one row of a `foreach` op, or of any with several writes, meets another row."""
    if len(call.written) < 2:
        return False
    rows: dict[int, set[Any]] = {}
    for name, given in call.arguments.items():
        for at, tensor in enumerate(tensors_in(given)):
            rows.setdefault(storage(tensor), set()).add(name if given is tensor else at)
    return any(len(rows[storage(tensor)]) > 1 for tensor in call.written)


def overflows(number: Any, dtype: torch.dtype) -> bool:
    """For a number that may change between calls, this adds a guard."""
    if dtype == torch.bool or dtype.is_complex or not isinstance(number, int | float | SymInt):
        return False
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    if limits.max >= 2**63 - 1 if isinstance(number, SymInt) else math.isinf(number):
        return False
    return any(map(guard_or_false, (number < int(limits.min), number > int(limits.max))))


def has_refusable_number(call: Call) -> bool:
    """Eager refuses some numbers that a dtype cannot hold, and wraps or rounds others."""
    if is_integer_division(call.op, call.arguments):
        divisor = call.arguments["other"]
        return not isinstance(divisor, Tensor) and guard_or_false(divisor == 0)
    exponent = call.arguments.get("exponent")
    if isinstance(exponent, int | SymInt) and not any(
        x.is_floating_point() or x.is_complex() for x in tensors_in(call.arguments)
    ):
        return bool(guard_or_false(exponent < 0))
    numbers = [
        call.arguments.get(a.name) for a in call.op._schema.arguments if "number" in str(a.type)
    ]
    dtypes = {x.dtype for x in tensors_in(call.written or call.result)}
    if dtypes == {torch.bool}:  # a comparison
        dtypes = {x.dtype for x in tensors_in(call.arguments)}
    return any(overflows(number, dtype) for number in tree_leaves(numbers) for dtype in dtypes)


def find_hazard(calls: list[Call], given: list[Tensor]) -> str | None:
    """Why a statement with these operands must run in PyTorch, if it must."""
    operands = set(map(storage, given))
    irregular: set[int] = set()
    for call in calls:
        written = operands.intersection(map(storage, call.written))
        if call.packet in ADDRESSING and storage(tensors_in(call.arguments)[0]) in operands:
            return "it addresses storage"
        if call.is_irregular_view:
            irregular.add(storage(tensors_in(call.result)[0]))
        if written and not call.is_aten:
            return "it is a custom op that mutates"
        if not irregular.isdisjoint(map(storage, call.written)):
            return "it writes through a view that cannot be undone"
        if any(may_overlap_itself(x) for x in given if storage(x) in written):
            return "it writes to a tensor that overlaps itself"
        if crosses_its_lists(call):
            return "one of its writes meets another of its operands"
        if call.is_aten and has_refusable_number(call):
            return "it has a number that eager may refuse"
        is_custom = isinstance(call.op, OpOverload) and call.op.namespace not in BUILT_IN
        if is_custom and not call.op._schema.returns:
            return "it is a custom op that runs for its effect"
    return None
