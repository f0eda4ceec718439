"""Cuts a graph into regions, each of which becomes one fusion, and the ops that PyTorch runs.

Nodes join an open region, one for each device, which closes when something outside it needs one
of its values. A matrix product is a region of its own, so that PyTorch's allocator frees each
activation after its last use, and layers that are alike share their programs.
Reading what a region has updated closes it too, unless attention reads a cache that it appended to.
"""

import math
import operator
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from fusewire.dynamo.layouts import estimates
from fusewire.dynamo.nodes import (
    Memories,
    addresses_storage,
    estimate,
    example,
    has_effects,
    is_bookkeeping,
    is_tensor,
    is_update,
    is_view,
)
from fusewire.dynamo.translate import (  # noqa: F401 (rules)
    attention,
    items,
    lower_accumulate,
    lower_index,
    lower_math,
    lower_pool,
    lower_reduce,
    lower_resample,
    lower_scan,
    lower_search,
    lower_sort,
    lower_windows,
)
from fusewire.dynamo.translate.appends import Append, as_append
from fusewire.dynamo.translate.lower_dtypes import require_in_eager
from fusewire.dynamo.translate.lowering import Lowering, find_symbols
from fusewire.errors import UnsupportedError
from fusewire.programs import lack_of

MOST_NODES = 8192  # in a region, which bounds the time to compile a kernel
MOST_INPUTS = 3072  # a fusion takes 4096, and sizes may need the rest
NEEDED_PARTS = {"cpu": "LLVM", "cuda": "NVRTC"}
LONGEST_CHAIN = 64  # of copied nodes, which are followed by recursion


@dataclass(eq=False)
class Region:
    device: torch.device
    members: dict[Node, None] = field(default_factory=dict)  # in order
    reads: set[Node] = field(default_factory=set)  # memories
    writes: set[Node] = field(default_factory=set)
    readers: Counter[Node] = field(default_factory=Counter)  # how many members read each memory
    appends: dict[Node, Append] = field(default_factory=dict)  # by update


def shows_storage(node: Node) -> bool:
    """Whether its elements lie as no fresh tensor's do, and something can tell."""

    def is_seen(tensor: Node) -> bool:
        return any(
            user.op == "output" or addresses_storage(user) or (is_view(user) and is_seen(user))
            for user in tensor.users
        )

    given = example(node)
    sizes, strides = estimates(given)
    reach = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    is_dense = 0 in sizes or (reach == math.prod(sizes) and estimate(given.storage_offset()) == 0)
    return not (is_dense or is_view(node) or is_update(node)) and is_seen(node)


class Cutter:
    def __init__(self, graph: Graph, fallback_random: bool) -> None:
        self.graph = graph
        self.symbols = find_symbols(graph)
        self.memories = Memories()
        self.refusals: dict[Node, str] = {}
        self.operands: dict[Node, list[Node]] = {}  # that a compiled node really reads
        self.copied: dict[Node, Container[str]] = {}  # into each region on such devices
        self.chains: dict[Node, int] = {}  # how many of those lead up to each
        self.host_scalars: set[Node] = set()  # made from numbers and constants alone
        self.idle: set[Node] = set()  # compiled ops with several results, and stand-ins for items
        self.forwarded: dict[Node, Append] = {}  # updates whose own fusion reads the new value
        for node in list(graph.nodes):
            if node.op == "call_function" and not is_bookkeeping(node):
                try:
                    has_items = node.target in attention.VARIANTS or node.target in items.SEVERAL
                    (self.try_items if has_items else self.try_lowering)(node, fallback_random)
                except Exception as error:  # whatever it is, PyTorch can run the op
                    self.refusals[node] = str(error).partition("\n")[0]

    def try_items(self, node: Node, fallback_random: bool) -> None:
        """Its results become nodes like any others, whose operands are its own."""
        results = [user for user in node.users if items.producer_of(user)]
        if not results:
            raise UnsupportedError("its result is not used")
        try:
            for result in results:
                trial = self.try_lowering(result, fallback_random)
                if node.target in attention.VARIANTS:
                    attention.require_room(trial, result)
        except Exception:
            for result in results:
                self.operands.pop(result, None)
            raise
        for result in results:  # so that no update comes between
            node.append(result)
        self.idle.add(node)
        if node.target in attention.VARIANTS:
            self.idle.update(attention.detach_items(node))

    def try_lowering(self, node: Node, fallback_random: bool) -> Lowering:
        device = getattr(example(node), "device", torch.device("cpu"))
        inputs = (items.producer_of(node) or node).all_input_nodes
        if any(example(operand) is None for operand in inputs):
            raise UnsupportedError("the type of an operand is not known")
        trial = Lowering(self.symbols, device, self.copied if is_update(node) else {})
        trial.lower(node)
        operands = [x for x in inputs if x in trial.values]
        is_random = None in trial.inputs
        if is_random and fallback_random:
            raise UnsupportedError("fallback_random is set")
        if device.type not in NEEDED_PARTS:
            raise UnsupportedError(f"Fusewire does not run on {device.type}")
        require_in_eager(node, operands, is_random)
        if shows_storage(node):
            raise UnsupportedError("its result must have gaps or an offset")
        chain = 1 + max((self.chains.get(operand, 0) for operand in operands), default=0)
        if chain > LONGEST_CHAIN:
            raise UnsupportedError("it ends too long a chain of views or numbers")
        if not is_random and not is_update(node) and self.is_host_scalar(node, operands):
            self.host_scalars.add(node)
            self.copied[node] = NEEDED_PARTS
        elif lack := lack_of(NEEDED_PARTS[device.type]):
            raise UnsupportedError(lack)
        elif is_view(node) or not (operands or is_random):
            self.copied[node] = [device.type]
        self.operands[node] = operands
        self.chains[node] = chain if node in self.copied else 0
        return trial

    def is_host_scalar(self, node: Node, operands: list[Node]) -> bool:
        """PyTorch wraps numbers in such tensors, which a GPU's kernel can work out for itself."""
        tensors = [x for x in (node, *operands) if is_tensor(x)]
        return all(example(x).ndim == 0 and example(x).is_cpu for x in tensors) and all(
            x in self.host_scalars or x.op == "get_attr" for x in tensors[1:]
        )

    def refuse(self, region: Region, reason: str) -> None:
        for node in region.members:
            self.refusals[node] = reason
            self.copied.pop(node, None)
            del self.operands[node]

    def is_lazy(self, node: Node) -> bool:
        """Whether it runs only once something needs it, since it computes next to nothing."""
        if is_view(node) or node in self.host_scalars:
            return node in self.copied
        return node in self.idle or (is_bookkeeping(node) and node.target is not operator.getitem)

    def behind(self, nodes: Iterable[Node], fused_on: torch.device | None) -> set[Node]:
        """The nodes that must have run, for PyTorch or for a fusion on that device to use these."""
        found, seen, stack = set(), set(), [(node, fused_on) for node in nodes]
        while stack:
            node, device = entry = stack.pop()
            if entry in seen:
                continue
            seen.add(entry)
            if device and device.type in self.copied.get(node, ()):
                stack += [(operand, device) for operand in self.operands[node]]
            elif self.is_lazy(node):
                stack += [(operand, None) for operand in node.all_input_nodes]
            else:
                found.add(node)
        return found

    def cut(self) -> list[Region | Node]:
        """In the order in which they run. Lazy nodes are left out."""
        self.steps: list[Region | Node] = []
        self.open: dict[torch.device, Region] = {}
        self.forwarded = {}
        for node in self.graph.nodes:
            if node.op in ("placeholder", "get_attr") or self.is_lazy(node):
                continue
            if node in self.operands:
                self.fuse(node)
            else:
                self.make_way(node, node.all_input_nodes, None)
                self.steps.append(node)
        return self.steps

    def make_way(self, node: Node, operands: list[Node], joined: Region | None) -> set[Node]:
        """Closes the regions that must run before the node. Gives the memories that it reads."""
        device = example(node).device if node in self.operands else None
        needed = self.behind(operands, device)
        outside = self.behind([x for x in operands if not is_tensor(x)], None) if joined else needed
        reads = set().union(*map(self.memories.of, needed))
        writes = self.memories.of(node) if is_update(node) else frozenset()
        closes_all = node.op == "output" or (device is None and has_effects(node))
        for region in list(self.open.values()):
            is_other = region is not joined
            passed = {} if is_other else self.appends_read(node, needed, region)
            if (
                closes_all
                or not region.writes.isdisjoint(reads - {x.cache for x in passed.values()})
                or not region.members.keys().isdisjoint(needed if is_other else outside)
                or (is_other and not region.reads.isdisjoint(writes))
                or (
                    not is_other
                    and is_update(node)
                    and not region.members.keys().isdisjoint(writes)
                )
            ):
                self.steps += split(self.open.pop(region.device), self)
            else:
                self.forwarded |= passed
        return reads

    def appends_read(self, node: Node, needed: set[Node], region: Region) -> dict[Node, Append]:
        """The region's appends whose caches this attention reads, and only by its own views."""
        if not attention.attention_of(node):
            return {}
        return {
            update: append
            for update, append in region.appends.items()
            if [x for x in needed if append.cache in self.memories.of(x)] == [append.cache]
        }

    def note_append(self, update: Node, region: Region) -> None:
        append = as_append(update, self.memories)
        if not append or self.behind(update.all_input_nodes[:1], region.device) != {append.cache}:
            return
        # Any other reader of the old value would force a copy.
        is_indexed = append.part is None
        if region.readers[append.cache] == is_indexed and (
            not is_indexed or update.args[1] in region.members
        ):
            region.appends[update] = append

    def fuse(self, node: Node) -> None:
        device = example(node).device
        is_alone = node.target in lower_math.PRODUCTS
        reads = self.make_way(
            node, self.operands[node], None if is_alone else self.open.get(device)
        )
        region = Region(device) if is_alone else self.open.setdefault(device, Region(device))
        region.members[node] = None
        region.reads |= reads
        if is_update(node):
            region.writes |= self.memories.of(node)
            self.note_append(node, region)
        region.readers.update(reads)
        if is_alone:
            self.steps.append(region)


def split(region: Region, cutter: Cutter) -> list[Region]:
    """Keeps together the members that share a value or an updated tensor, as far as they fit."""
    if (
        len(region.members) <= MOST_NODES
        and len(region.reads - region.members.keys()) <= MOST_INPUTS
    ):
        return [region]
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while (above := leaders.setdefault(node, node)) is not node:
            leaders[node], node = leaders[above], above
        return node

    needs = {node: cutter.behind(cutter.operands[node], region.device) for node in region.members}
    for node in region.members:
        for operand in needs[node]:
            for memory in cutter.memories.of(operand):
                if memory in region.members or memory in region.writes:
                    leaders[leader(memory)] = leader(node)
    groups: dict[Node, list[Node]] = {}
    for node in region.members:
        groups.setdefault(leader(node), []).append(node)
    pieces = [Region(region.device)]

    def make_room(nodes: list[Node]) -> set[Node]:
        """Begins a piece unless they fit in the last. Gives the inputs that they add to it."""
        last = pieces[-1]
        inputs = {x for node in nodes for x in needs[node] if x not in last.members} - {*nodes}
        if last.members and (
            len(last.members) + len(nodes) > MOST_NODES
            or len(last.reads) + len(inputs - last.reads) > MOST_INPUTS
        ):
            pieces.append(Region(region.device))
            return make_room(nodes)
        return inputs

    for group in groups.values():
        make_room(group)
        for node in group:
            inputs = make_room([node])
            pieces[-1].reads |= inputs
            pieces[-1].members[node] = None
    return pieces
