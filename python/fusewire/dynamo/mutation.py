"""Turns the closing `copy_` of a functional graph back into updates of just what was written.

The result is still an ATen graph that runs in order. It relies on fusewire.dynamo.overlap: no
mutated input overlaps another input.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch.fx import Graph, Node, map_arg

from fusewire.dynamo.checks import CHECKS, checks_in
from fusewire.dynamo.nodes import (
    Memories,
    aten,
    example,
    is_bookkeeping,
    is_update,
    is_view,
    packet,
)

SCATTERS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
INDEXED = {  # and their in-place forms
    aten._unsafe_index_put: aten.index_put_,
    aten.index_add: aten.index_add_,
    aten.index_copy: aten.index_copy_,
    aten.index_fill: aten.index_fill_,
    aten.index_put: aten.index_put_,
    aten.index_reduce: aten.index_reduce_,
    aten.put: aten.put_,
    aten.scatter: aten.scatter_,
    aten.scatter_add: aten.scatter_add_,
    aten.scatter_reduce: aten.scatter_reduce_,
}
RESHAPES = (aten.view.default, aten._unsafe_view.default)
SLICE_DEFAULTS = (0, None, None, 1)


class View(NamedTuple):
    op: Any
    arguments: tuple[Any, ...]
    like: Any  # a tensor of the shape that it gives

    def key(self) -> str:
        defaults = SLICE_DEFAULTS[len(self.arguments) :] if self.op is aten.slice.Tensor else ()
        return str((self.op, *map(example, self.arguments), *defaults))


class Write(NamedTuple):
    """A copy of `base` in which the part that `views` reach is `value`.

    An indexed op is its own value: the core stores only the elements that it names.
    """

    base: Node
    views: list[View]
    value: Node


def view_of(node: Node) -> View:
    return View(node.target, tuple(node.args[1:]), example(node))


def path(node: Node) -> list[object]:
    """Equal for two nodes that are the same view of one tensor."""
    if is_view(node) and not node.kwargs:
        return [*path(node.all_input_nodes[0]), view_of(node).key()]
    return [node]


def undoes(second: Node, first: Node) -> bool:
    if first.target in RESHAPES and second.target in RESHAPES:
        return str(example(first.args[0]).shape) == str(example(second).shape)
    if first.target is second.target is aten.permute.default:
        there, back = view_of(first).arguments[0], view_of(second).arguments[0]
        return [there[axis] % len(there) for axis in back] == list(range(len(there)))
    is_swap = first.target is second.target and first.target in (aten.t.default, aten.transpose.int)
    return is_swap and first.args[1:] == second.args[1:]


def as_write(node: Node) -> Write | None:
    if packet(node) in INDEXED:
        return Write(node.all_input_nodes[0], [], node)
    if node.kwargs:
        return None
    if node.target in SCATTERS:
        base, value = (operand for operand in node.args[:2] if isinstance(operand, Node))
        view = View(SCATTERS[node.target], tuple(node.args[2:]), example(value))
        inner = as_write(value)
        if inner and path(inner.base) == [*path(base), view.key()]:
            return Write(base, [view, *inner.views], inner.value)
        return Write(base, [view], value)
    inner = as_write(node.all_input_nodes[0]) if is_view(node) else None
    if inner and undoes(node, inner.base):
        return Write(
            inner.base.all_input_nodes[0], [view_of(inner.base), *inner.views], inner.value
        )
    return None


def changes_nothing(write: Write) -> bool:
    """As the store that ends `x[i] += 1` does."""
    value = write.value
    if value.target is aten.copy.default and isinstance(value.args[1], Node):
        value = value.args[1]
    return path(value) == [*path(write.base), *(view.key() for view in write.views)]


def writes_between(destination: Node, value: Node) -> list[Node]:
    """The partial writes that make `value` from `destination`, in order, if that is all it is."""
    writes = []
    while write := as_write(value):
        writes.append(value)
        value = write.base
    return writes[::-1] if value is destination else []


def uses(memory: Node) -> Iterator[Node]:
    """The nodes that may touch its elements, through any view."""
    for user in memory.users:
        if not is_view(user) and not is_bookkeeping(user):
            yield user
        if memory in Memories.sources(user):
            yield from uses(user)


def last_use(memory: Node, before: Node) -> Node:
    """The last node that must see it as it was. A check must, since its call may be run again."""
    graph = memory.graph
    checks = [node for op in CHECKS for node in graph.find_nodes(op="call_function", target=op)]
    checks += [x for body in graph.find_nodes(op="get_attr") for x in body.users if checks_in(x)]
    return max((node for node in (*uses(memory), *checks) if node < before), default=memory)


def escapes(value: Node) -> bool:
    return any(node.op == "output" for node in uses(value))


def store(graph: Graph, write: Write, before: Node) -> Node:
    with graph.inserting_before(before):
        destination = write.base
        for view in write.views:
            destination = graph.call_function(view.op, (destination, *view.arguments))
            destination.meta["val"] = view.like
        update = graph.call_function(aten.copy_.default, (destination, write.value))
    update.meta["val"] = example(destination)
    return update


def narrow(graph: Graph, update: Node, destination: Node, value: Node) -> Node | None:
    """Lands each partial write where it stands, while nothing later needs the old values.

    Gives the update that is left, if there is one.
    """
    for node in writes_between(destination, value):
        write = as_write(node)
        assert write and write.base is destination
        same_strides = str(example(node).stride()) == str(example(destination).stride())
        if last_use(destination, update) > node or escapes(node) or not same_strides:
            if node is not value:
                return update
            narrowed = store(graph, write, update)
            graph.erase_node(update)
            return narrowed
        node.replace_all_uses_with(destination)
        if not changes_nothing(write):
            store(graph, write, node.next)
        if not node.users:
            graph.erase_node(node)
        if node is value:
            graph.erase_node(update)
            return None
    return update


def hoist(update: Node, destination: Node) -> None:
    """Moves an update up to its value's last reader, so that both can be in one fusion."""
    moved = [update]
    while (view := moved[-1].all_input_nodes[0]) is not destination:
        moved.append(view)
    needed = [operand for node in moved for operand in node.all_input_nodes if operand not in moved]
    sources = [source for operand in needed for source in Memories().of(operand)]
    earlier = [n for source in sources for n in uses(source) if is_update(n) and n < update]
    last = max([last_use(destination, update), *needed, *earlier])
    while last.next.op == "placeholder":
        last = last.next
    for node in moved:
        if last.next is not node:
            last.append(node)


def land_updates(graph: Graph) -> None:
    for update in [node for node in graph.nodes if is_update(node)]:
        destination, value = update.args[:2]
        if not isinstance(value, Node) or destination.op != "placeholder":
            continue
        update.replace_all_uses_with(destination)
        if left := narrow(graph, update, destination, value):
            hoist(left, destination)
    graph.eliminate_dead_code()


def stores_in_place(node: Node) -> Node | None:
    """The update that at once stores an indexed op over its first operand, and is its only use."""
    update = node.next
    while is_view(update) or is_bookkeeping(update):
        update = update.next
    if not is_update(update) or list(node.users) != [update]:
        return None
    base, memories = node.all_input_nodes[0], Memories()
    others: list[Node] = []
    map_arg((node.args[1:], node.kwargs), others.append)
    is_apart = all(memories.of(base).isdisjoint(memories.of(other)) for other in others)
    return update if is_apart and path(base) == path(update.all_input_nodes[0]) else None


def restore_in_place(graph: Graph, refused: Iterable[Node]) -> None:
    """Spares the indexed writes that PyTorch runs a copy of their whole tensor."""
    for node in refused:
        if packet(node) in INDEXED and (update := stores_in_place(node)):
            overload = str(node.target).rpartition(".")[2]
            node.target = getattr(INDEXED[packet(node)], overload)
            graph.erase_node(update)
