"""Cuts Dynamo's graph into pieces that are safe to trace, and statements that PyTorch runs.

Most graphs are one piece. A view never passes between pieces: whoever needs it takes it again from
its base, and so does the outer graph for a view that is returned. So a piece gives only fresh
tensors, and results alias exactly as in eager.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from fusewire.dynamo.checks import STAND_INS
from fusewire.dynamo.hazards import tensors_in
from fusewire.dynamo.layouts import Order, conform
from fusewire.dynamo.overlap import overlapping_pairs
from fusewire.dynamo.rehearsal import Kind, Rehearsal, Statement
from fusewire.errors import UnsupportedError

DEEPEST_VIEW = 32  # within a piece, whose chains of views are followed by recursion


@dataclass(eq=False)
class Piece:
    members: dict[Node, None] = field(default_factory=dict)  # in order
    handles: dict[Node, set[Node]] = field(default_factory=dict)  # from outside, by memory
    written: set[Node] = field(default_factory=set)  # memories from outside
    stale: set[Node] = field(default_factory=set)  # memories whose values follow from those writes


class Program:
    """A rehearsed graph. A memory is named by the first node that gives access to it."""

    def __init__(self, rehearsal: Rehearsal, inputs: Sequence[Any]) -> None:
        self.graph, self.statements = rehearsal.graph, rehearsal.statements
        self.has_transforms = rehearsal.has_transforms
        self.placeholders = self.graph.find_nodes(op="placeholder")
        self.memories: dict[Node, Node] = {}
        if any(statement.written for statement in self.statements.values()):
            self.join_overlapping(inputs)
        for node, statement in self.statements.items():
            self.memories.setdefault(node, self.memories.get(statement.source, node))  # type: ignore[arg-type]
        self.isolate_views()
        if any(x.op == "placeholder" for node in self.statements for x in self.writes(node)):
            for statement in self.statements.values():
                if statement.may_raise:
                    statement.reason = "it may raise an error, which later updates must wait for"

    def join_overlapping(self, inputs: Sequence[Any]) -> None:
        for pair in overlapping_pairs(inputs):
            first, second = (self.placeholders[at] for at in pair)
            kept, dropped = (self.memories.setdefault(x, x) for x in (first, second))
            self.memories = {x: kept if m is dropped else m for x, m in self.memories.items()}

    def bases(self, node: Node | None) -> Iterator[Statement]:
        """Its own statement, and those of the views and the tensor that it is a view of."""
        while node is not None:
            yield self.statements[node]
            node = self.statements[node].source

    def isolate_views(self) -> None:
        """PyTorch takes these, and a piece then has each as an input like any other."""
        depths: dict[Node | None, int] = {}
        for node, statement in self.statements.items():
            is_view = statement.kind is Kind.DERIVES and statement.source is not None
            depths[node] = depths.get(statement.source, 0) + 1 if is_view else 0
            if depths[node] > DEEPEST_VIEW:
                depths[node] = 0
                self.isolate(node, "it ends too long a chain of views")
            for written in statement.written:
                calls = (call for base in self.bases(written) if base.source for call in base.calls)
                if any(call.is_irregular_view for call in calls):
                    self.isolate(written, "it is written through, and cannot be undone")

    def isolate(self, node: Node, reason: str) -> None:
        statement = self.statements[self.parent(node) or node]
        if statement.kind is Kind.DERIVES:
            statement.kind, statement.reason = Kind.COMPUTES, reason

    def is_derived(self, node: Node) -> bool:
        statement = self.statements[node]
        if statement.kind is Kind.DERIVES and self.parent(node):
            return self.is_derived(node.all_input_nodes[0])
        return statement.kind is Kind.DERIVES

    def parent(self, node: Node) -> Node | None:
        """The statement from whose results this one only picks."""
        if node.target is not operator.getitem or not isinstance(node.args[0], Node):
            return None
        return (
            node.args[0] if isinstance(self.statements[node.args[0]].value, tuple | list) else None
        )

    def derivation(self, nodes: Sequence[Node], known: Any = ()) -> tuple[list[Node], list[Node]]:
        """What must be at hand to have these nodes, and what is then derived, in order."""
        seen, stack = set(), [node for node in nodes if node not in known]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                needs = node.all_input_nodes if self.is_derived(node) else ()
                stack += [x for x in needs if x not in known]
        ordered = sorted(seen)
        return [x for x in ordered if not self.is_derived(x)], [*filter(self.is_derived, ordered)]

    def handles(self, node: Node) -> list[Node]:
        needed = self.derivation(node.all_input_nodes)[0]
        return [x for x in needed if isinstance(self.statements[x].value, Tensor)]

    def writes(self, node: Node) -> set[Node]:
        return {self.memories[x] for x in self.statements[node].written}

    def order(self, node: Node) -> Order | None:
        """That of a fresh tensor in eager."""
        statement, parent = self.statements[node], self.parent(node)
        if not isinstance(statement.value, Tensor) or statement.source:
            return None
        if parent is None:
            return next(iter(statement.orders), None)
        results = self.statements[parent]
        pairs = zip(torch.utils._pytree.tree_leaves(results.value), results.orders, strict=False)
        return next((order for result, order in pairs if result is statement.value), None)

    def conflicts(self, piece: Piece, node: Node) -> bool:
        """Whether the statement must begin a new piece."""
        written, statement = piece.written | self.writes(node), self.statements[node]
        for handle in self.handles(node):
            memory = self.memories[handle]
            if handle not in piece.members and memory in written:
                if piece.handles.get(memory, set()) - {handle}:
                    return True
            # Its check would hold those updates back, which takes a copy of their tensors.
            if statement.is_checked and memory in piece.stale:
                if not self.statements[handle].value.is_floating_point():
                    return True
        return False

    def join(self, piece: Piece, node: Node) -> None:
        handles = self.handles(node)
        for handle in (x for x in handles if x not in piece.members):
            piece.handles.setdefault(self.memories[handle], set()).add(handle)
        piece.members[node] = None
        piece.written |= self.writes(node) & piece.handles.keys()
        sources = [*handles, *filter(None, [self.parent(node)])]
        if any(self.memories[x] in piece.stale for x in sources):
            piece.stale |= {self.memories[node], *self.writes(node)}
        piece.stale |= self.writes(node) & piece.written

    def steps(self, isolates_state: bool = False) -> list[Piece | Node]:
        """In the order in which they run. Derived statements are left out."""
        steps: list[Piece | Node] = []
        for node in self.graph.nodes:
            if node.op == "output" or self.is_derived(node) or self.parent(node):
                continue
            statement = self.statements[node]
            group = [node, *self.items(node)]
            is_state = isolates_state and statement.kind is Kind.SETS_STATE
            if node.op == "placeholder" or statement.reason or is_state:
                steps += group
                continue
            piece = steps[-1] if steps else None
            if not isinstance(piece, Piece) or self.conflicts(piece, node):
                steps.append(piece := Piece())
            for member in group:
                self.join(piece, member)
        is_cut = sum(isinstance(x, Piece) or bool(self.statements[x].reason) for x in steps) > 1
        if is_cut and self.has_transforms:
            raise UnsupportedError("it would have to be cut inside a transform such as vmap")
        # A cut may fall inside a block such as `no_grad`, which no piece can then hold.
        return self.steps(True) if is_cut and not isolates_state else steps

    def items(self, node: Node) -> Iterator[Node]:
        for user in node.users:
            if self.parent(user) is node:
                yield user
                yield from self.items(user)

    def computes(self, piece: Piece) -> bool:
        calls = [call for node in piece.members for call in self.statements[node].calls]
        return any(not call.is_view for call in calls) or any(
            tensors_in(self.statements[x].value) and not self.statements[x].source
            for x in piece.members
        )


class Writer:
    """Copies statements into a new graph, with what they need derived before them."""

    def __init__(self, program: Program, conforms: bool = False) -> None:
        self.program, self.conforms, self.graph = program, conforms, Graph()
        self.new: dict[Node, Node] = {}

    def take(self, node: Node) -> None:
        self.new[node] = self.graph.placeholder(node.name)

    def derive(self, nodes: Sequence[Node], grad_enabled: bool) -> None:
        for node in self.program.derivation(nodes, self.new)[1]:
            statement = self.program.statements[node]
            differs = statement.grad_enabled != grad_enabled and statement.source is not None
            if differs:
                self.graph.call_function(torch._C._set_grad_enabled, (not grad_enabled,))
            self.new[node] = self.graph.node_copy(node, self.new.__getitem__)
            if differs:
                self.graph.call_function(torch._C._set_grad_enabled, (grad_enabled,))

    def copy(self, node: Node) -> None:
        self.derive(node.all_input_nodes, self.program.statements[node].grad_enabled)
        self.new[node] = self.graph.node_copy(node, self.new.__getitem__)
        if self.conforms:
            self.new[node].target = STAND_INS.get(node.target, node.target)
        self.new[node] = self.conformed(node)

    def conformed(self, node: Node) -> Node:
        order = self.program.order(node) if self.conforms else None
        if order is None:
            return self.new[node]
        call = self.graph.call_function(conform, (self.new[node], order))
        call.meta = {key: value for key, value in node.meta.items() if key != "unbacked_bindings"}
        return call


def piece_graph(
    program: Program, piece: Piece, inputs: list[Node], results: list[Node], conforms: bool
) -> Graph:
    writer = Writer(program, conforms)
    for node in inputs:
        writer.take(node)
    for node in piece.members:
        writer.copy(node)
    writer.graph.output(tuple(map(writer.conformed, results)))
    return writer.graph
