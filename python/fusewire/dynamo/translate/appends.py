"""Updates of a few rows of an input, whose new value the same fusion can read with no copy.

The core lands `update x = index_copy(x, ...)` early if nothing else reads the old `x`.
"""

from typing import Any, NamedTuple

from torch.fx import Node

from fusewire.builder import Value
from fusewire.dynamo.mutation import INDEXED, stores_in_place
from fusewire.dynamo.nodes import Memories, aten, example, is_view, packet
from fusewire.dynamo.translate.lower_data import stored
from fusewire.dynamo.translate.lowering import Lowering


class Append(NamedTuple):
    cache: Node
    part: Node | None  # the slice or the selection that it stores, unless its value is indexed


def is_whole(view: Node) -> bool:
    same_shape = str(example(view).shape) == str(example(view.args[0]).shape)
    return view.target is aten.slice.Tensor and same_shape


def as_append(update: Node, memories: Memories) -> Append | None:
    cache, value, parts = update.all_input_nodes[0], update.args[1], []
    while cache.target in (aten.slice.Tensor, aten.select.int) and not cache.kwargs:
        parts += [] if is_whole(cache) else [cache]
        cache = cache.all_input_nodes[0]
    if cache.op != "placeholder" or not isinstance(value, Node) or cache in memories.of(value):
        return None
    if packet(value) in INDEXED:
        return Append(cache, None) if not parts and stores_in_place(value) is update else None
    is_run = len(parts) == 1 and parts[0].args[4:] in ((), (1,))
    return Append(cache, parts[0]) if is_run else None


def with_rows(at: Lowering, cache: Value, part: Node, rows: Value) -> Value:
    b, place = at.b, at.value(part)
    given: list[Any] = [*part.args[1:], None, None]
    dim, start = (given[0] or 0) % cache.rank, at.size(given[1] or 0)
    shape = list(place.shape)
    if part.target is aten.select.int:
        shape.insert(dim, 1)
    first = b.op("slice", cache, dim=dim, stop=start).shape[dim]
    index = b.op("iota", length=shape[dim], start=first)
    rows = b.reshape(b.expand(rows, place.shape), shape)
    return at.index("index_copy", cache, index, rows, dim=dim, unique=True)


def lower_append(
    append: Append, at: Lowering, destination: Node, source: Node, *rest: Any
) -> Value:
    """A rule for the update, after which the cache stands for its new value."""
    cache, new = at.value(append.cache), stored(at, source)
    if append.part:
        new = with_rows(at, cache, append.part, new)
    at.b.graph.update(cache.id, new.id)
    place = at.value(destination)
    at.values = {x: value for x, value in at.values.items() if not (is_view(x) and x in at.copied)}
    at.values[append.cache] = new
    return place
