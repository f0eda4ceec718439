"""Ops that make elements, move them or store them."""

from functools import partial
from typing import Any

from torch.fx import Node

from fusewire.builder import Size, Value, size_formula
from fusewire.dtypes import FLOATS
from fusewire.dynamo.nodes import aten, example, is_bookkeeping, is_tensor, is_view, packet, prims
from fusewire.dynamo.translate.lowering import RULES, Lowering, lowers
from fusewire.errors import UnsupportedError

# Sources. Their results' types say all that most of their arguments do.


def filled(at: Lowering, value: Any, options: dict[str, Any]) -> Value:
    if options.get("pin_memory"):
        raise UnsupportedError("it pins memory")
    return at.b.expand(at.operand(value, at.dtype), at.shape)


def constant(value: int, at: Lowering, *arguments: Any, **options: Any) -> Value:
    return filled(at, value, options)


lowers(aten, "zeros zeros_like new_zeros zero empty_like empty_permuted")(partial(constant, 0))
lowers(aten, "ones ones_like new_ones")(partial(constant, 1))


def is_compiled_over(blank: Node) -> bool:
    users = (user for user in blank.users if not is_bookkeeping(user))
    return all(is_compiled_over(x) if is_view(x) else x.target in RULES for x in users)


@lowers(aten, "empty.memory_format empty_strided new_empty new_empty_strided")
def empty(at: Lowering, *arguments: Any, **options: Any) -> Value:
    if not is_compiled_over(at.node):
        raise UnsupportedError("it only allocates")
    return filled(at, 0, options)


@lowers(aten, "full full_like new_full scalar_tensor fill.Scalar fill.Tensor")
@lowers(prims, "scalar_tensor")
def full(at: Lowering, *arguments: Any, **options: Any) -> Value:
    return filled(at, arguments[-1], options)


def ramp(at: Lowering, start: Any, step: Any, options: dict[str, Any]) -> Value:
    is_exact = at.dtype not in FLOATS
    if options.get("pin_memory") or (is_exact and float in (type(start), type(step))):
        raise UnsupportedError("it pins memory, or counts integers by fractions")
    dtype = "i64" if is_exact else "f64"
    operands = at.b.op("size", at.shape[0]), at.operand(start, dtype), at.operand(step, dtype)
    return at.convert(at.b.op("iota", *operands, dtype=dtype), at.dtype)


@lowers(aten, "arange arange.start arange.start_step")
def arange(at: Lowering, *bounds: Any, step: Any = 1, **options: Any) -> Value:
    return ramp(at, bounds[0] if len(bounds) > 1 else 0, (*bounds[2:], step)[0], options)


@lowers(prims, "iota")
def iota(at: Lowering, length: Any, start: Any, step: Any, **options: Any) -> Value:
    return ramp(at, start, step, options)


def evenly_spaced(at: Lowering, start: Any, end: Any, options: dict[str, Any]) -> Value:
    """Counts from the nearer end, as eager does, so that both ends are exact."""
    if options.get("pin_memory") or at.dtype not in FLOATS:
        raise UnsupportedError("it pins memory, or truncates fractions that depend on the device")
    b, (first, last) = at.b, (at.operand(bound, at.wide) for bound in (start, end))
    gaps = b.cast(b.op("size", size_formula("max({0} - 1, 1)", at.shape[0])), at.wide)
    step = b.op("div", b.op("sub", last, first), gaps)
    behind = b.op("iota", length=at.shape[0], dtype=at.wide)
    ahead = b.op("flip", behind, dims=[0])
    is_early = b.op("lt", behind, b.op("maximum", ahead, 1))
    halves = b.op("add_alpha", first, behind, step), b.op("sub_alpha", last, ahead, step)
    return b.op("where", is_early, *halves)


SPACED = "{0} {0}.Tensor_Tensor {0}.Tensor_Scalar {0}.Scalar_Tensor"


@lowers(aten, SPACED.format("linspace"))
def linspace(at: Lowering, start: Any, end: Any, steps: Any, **options: Any) -> Value:
    return evenly_spaced(at, start, end, options)


@lowers(aten, SPACED.format("logspace"))
def logspace(
    at: Lowering, start: Any, end: Any, steps: Any, base: float = 10, **rest: Any
) -> Value:
    return at.b.op("pow", at.b.constant(base, at.wide), evenly_spaced(at, start, end, rest))


def draw(at: Lowering, op: str, bounds: tuple[Any, Any], dtype: str, options: Any) -> Value:
    if options.get("generator") is not None or options.get("pin_memory"):
        raise UnsupportedError("it has a generator of its own, or pins memory")
    operands = [at.operand(bound, "f64" if dtype == "f64" else "f32") for bound in bounds]
    return at.b.op(op, *operands, *at.random_stream(), shape=at.shape, dtype=dtype)


def standard(op: str, at: Lowering, *arguments: Any, **options: Any) -> Value:
    return draw(at, op, (0, 1), at.dtype, options)


def with_bounds(op: str, at: Lowering, like: Node, a: Any = 0, b: Any = 1, **options: Any) -> Value:
    return draw(at, op, (a, b), at.dtype, options)


lowers(aten, "rand rand_like")(partial(standard, "uniform"))
lowers(aten, "randn randn_like")(partial(standard, "normal"))
lowers(aten, "uniform")(partial(with_bounds, "uniform"))
lowers(aten, "normal_functional")(partial(with_bounds, "normal"))


@lowers(aten, "bernoulli.p")
def bernoulli(at: Lowering, like: Node, p: Any = 0.5, **options: Any) -> Value:
    chance = at.b.op("lt", draw(at, "uniform", (0, 1), "f32", options), at.operand(p, "f32"))
    return at.b.cast(chance, at.dtype)


# Views


@lowers(aten, "alias detach clone lift_fresh_copy")
@lowers(prims, "view_of")
def same(at: Lowering, x: Node, **options: Any) -> Value:
    return at.value(x)


@lowers(aten, "view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze")
@lowers(prims, "squeeze split_dim collapse_view")
def reshape(at: Lowering, x: Node, *arguments: Any) -> Value:
    return at.b.reshape(at.value(x), at.shape)


@lowers(aten, "expand")
def expand(at: Lowering, x: Node, size: Any, implicit: bool = False) -> Value:
    return at.b.expand(at.value(x), at.shape)


@lowers(prims, "broadcast_in_dim")
def broadcast_in_dim(at: Lowering, x: Node, shape: Any, dims: list[int]) -> Value:
    return at.b.op("broadcast_in_dim", at.value(x), shape=at.shape, broadcast_dims=dims)


@lowers(aten, "permute")
def permute(at: Lowering, x: Node, dims: list[int]) -> Value:
    return at.b.op("permute", at.value(x), dims=dims)


@lowers(aten, "t transpose.int")
def transpose(at: Lowering, x: Node, first: int = 0, second: int = -1) -> Value:
    dims = list(range(example(x).ndim))
    if dims:
        dims[first], dims[second] = dims[second], dims[first]
    return permute(at, x, dims)


def bound(at: Lowering, given: Any) -> Size | None:
    return None if given is None else at.size(given)


@lowers(aten, "slice.Tensor")
def slice_(
    at: Lowering, x: Node, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    whole = at.value(x)  # first, so that its extents name the sizes, which cannot then be negative
    bounds = {"start": bound(at, start), "stop": bound(at, end), "step": at.size(step)}
    return at.b.op("slice", whole, dim=dim, **bounds)


@lowers(aten, "select.int")
def select(at: Lowering, x: Node, dim: int, index: Any) -> Value:
    return at.b.select(at.value(x), dim, at.size(index))


# Copies


@lowers(aten, "flip")
def flip(at: Lowering, x: Node, dims: list[int]) -> Value:
    return at.b.op("flip", at.value(x), dims=dims) if example(x).ndim else at.value(x)


@lowers(aten, "cat")
def cat(at: Lowering, tensors: list[Node], dim: int = 0) -> Value:
    """An empty vector may stand beside any shape."""
    pieces = [x for x in tensors if example(x).ndim == example(at.node).ndim]
    return at.b.op("cat", *(stored(at, x) for x in pieces), dim=dim)


@lowers(aten, "constant_pad_nd")
def pad(at: Lowering, x: Node, widths: list[Any], value: Any = 0) -> Value:
    return at.b.op("pad", at.value(x), stored(at, value), pad_widths=at.sizes(widths))


@lowers(aten, "repeat")
def repeat(at: Lowering, x: Node, repeats: list[Any]) -> Value:
    value, counts = at.value(x), at.sizes(repeats)
    extents = [1] * (len(counts) - value.rank) + list(value.shape)
    value = at.b.reshape(value, [size for extent in extents for size in (1, extent)])
    spread = [size for pair in zip(counts, extents, strict=True) for size in pair]
    return at.b.reshape(at.b.expand(value, spread), at.shape)


@lowers(aten, "roll")
def roll(at: Lowering, x: Node, shifts: list[Any], dims: list[int] = []) -> Value:  # noqa: B006
    value = at.value(x) if dims else at.b.reshape(at.value(x), [-1])
    for shift, dim in zip(at.sizes(shifts), dims or [0], strict=True):
        cut = size_formula("-{0} % max({1}, 1)", shift, value.shape[dim])
        pieces = (
            at.b.op("slice", value, dim=dim, start=cut),
            at.b.op("slice", value, dim=dim, stop=cut),
        )
        value = at.b.reshape(at.b.op("cat", *pieces, dim=dim), value.shape)
    return at.b.reshape(value, at.shape)


@lowers(aten, "triu")
def triu(at: Lowering, x: Node, diagonal: Any = 0) -> Value:
    return at.b.op("triu", at.value(x), diagonal=at.size(diagonal))


@lowers(aten, "tril")
def tril(at: Lowering, x: Node, diagonal: Any = 0) -> Value:
    value = at.value(x)
    ones = at.b.expand(at.b.constant(True, "bool"), value.shape[-2:])
    above = at.b.op("triu", ones, diagonal=size_formula("{0} + 1", at.size(diagonal)))
    return at.b.op("where", above, at.b.constant(0, value.dtype), value)


def scattered(at: Lowering, base: Value, part: Value, dim: int, start: Size, step: int) -> Value:
    b, dim = at.b, dim % base.rank
    before, count = b.op("slice", base, dim=dim, stop=start).shape[dim], part.shape[dim]
    length = size_formula("{0} * {1}", count, step)
    after = size_formula("{0} - {1} - {2}", base.shape[dim], before, length)
    inner = [0, 0] * (base.rank - 1 - dim)

    def spread(x: Value) -> Value:
        if step > 1:
            outer, rest = x.shape[:dim], x.shape[dim + 1 :]
            x = b.op(
                "pad", b.reshape(x, [*outer, count, 1, *rest]), pad_widths=[*inner, 0, step - 1]
            )
            x = b.reshape(x, [*outer, length, *rest])
        return b.op("pad", x, pad_widths=[*inner, before, after])

    is_part = b.expand(
        b.constant(True, "bool"), [count if a == dim else 1 for a in range(base.rank)]
    )
    return b.op("where", spread(is_part), spread(part), base)


@lowers(aten, "slice_scatter")
def slice_scatter(
    at: Lowering,
    x: Node,
    src: Node,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Value:
    if not isinstance(stride := at.size(step), int):
        raise UnsupportedError("its step is not a constant")
    return scattered(at, at.value(x), stored(at, src), dim, bound(at, start) or 0, stride)


@lowers(aten, "select_scatter")
def select_scatter(at: Lowering, x: Node, src: Node, dim: int, index: Any) -> Value:
    base, part = at.value(x), stored(at, src)
    dim %= base.rank
    part = at.b.reshape(part, [*part.shape[:dim], 1, *part.shape[dim:]])
    return scattered(at, base, part, dim, at.size(index), 1)


def stored(at: Lowering, source: Any) -> Value:
    is_elsewhere = is_tensor(source) and example(source).device != at.device
    if is_elsewhere and source not in at.copied and packet(at.node) in (aten.copy, aten.copy_):
        raise UnsupportedError("it moves data between devices")
    return at.operand(source, at.dtype)


@lowers(aten, "copy")
def copy(at: Lowering, like: Node, source: Any, non_blocking: bool = False) -> Value:
    return at.b.expand(stored(at, source), at.shape)


@lowers(aten, "copy_")
def update(at: Lowering, destination: Node, source: Any, non_blocking: bool = False) -> Value:
    place = at.value(destination)
    at.b.graph.update(place.id, at.b.expand(stored(at, source), place.shape).id)
    return place
