"""Cuts Dynamo's graph into pieces that are safe to trace, and statements that PyTorch runs.

Most graphs are one piece. A view never passes between pieces: whoever needs it takes it again from
its base, and so does the outer graph for a view that is returned. So a piece gives only fresh
tensors, and results alias exactly as in eager.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from fusewire.dynamo.checks import STAND_INS, is_checked, may_raise
from fusewire.dynamo.control import is_control
from fusewire.dynamo.functions import UPDATES
from fusewire.dynamo.hazards import tensors_in
from fusewire.dynamo.layouts import conform, is_strided
from fusewire.dynamo.nodes import aten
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
        self.bases = rehearsal.bases
        self.placeholders = self.graph.find_nodes(op="placeholder")
        self.memories: dict[Node, Node] = {}
        if any(statement.written for statement in self.statements.values()):
            self.join_overlapping(inputs)
        for node, statement in self.statements.items():
            self.memories.setdefault(node, self.memories.get(statement.source, node))
        self.isolate_views()
        if any(x.op == "placeholder" for node in self.statements for x in self.writes(node)):
            self.isolate_raising()

    def isolate_raising(self) -> None:
        for statement in self.statements.values():
            if any(may_raise(call.op, tensors_in(call.arguments)) for call in statement.calls):
                statement.reason = "it may raise an error, which later updates must wait for"

    def join_overlapping(self, inputs: Sequence[Any]) -> None:
        for pair in overlapping_pairs(inputs):
            first, second = (self.placeholders[at] for at in pair)
            kept, dropped = (self.memories.setdefault(x, x) for x in (first, second))
            self.memories = {x: kept if m is dropped else m for x, m in self.memories.items()}

    def isolate_views(self) -> None:
        """PyTorch takes these, and a piece then has each as an input like any other."""
        depths: dict[Node | None, int] = {}
        for node, statement in self.statements.items():
            is_view = statement.kind is Kind.DERIVES and statement.source is not None
            depths[node] = depths.get(statement.source, 0) + 1 if is_view else 0
            if depths[node] > DEEPEST_VIEW:
                depths[node] = 0
                self.isolate(node, "it ends too long a chain of views")
            if statement.grad_enabled and node.op != "output":
                self.isolate_detached(statement)
            for written in statement.written:
                self.isolate_written(written)

    def isolate_detached(self, user: Statement) -> None:
        for view, (requires_grad, _) in user.autograd.items():
            if requires_grad and not self.statements[view].grad_enabled:
                self.isolate(view, "it is a view from `no_grad`, which a trace would detach")

    def isolate_written(self, written: Node) -> None:
        for node in [*self.bases(written)][:-1]:
            view = self.statements[node]
            if any(call.is_irregular_view for call in view.calls):
                self.isolate(written, "it is written through, and cannot be undone")
            if any(call.packet is aten.detach for call in view.calls) and any(
                x.requires_grad for x in tensors_in(view.value)
            ):
                self.isolate(node, "it is detached, and a write gives it a history of its own")

    def isolate(self, node: Node, reason: str) -> None:
        statement = self.statements[self.parent(node) or node]
        if statement.kind is Kind.DERIVES:
            statement.kind, statement.reason = Kind.COMPUTES, reason

    def is_derived(self, node: Node) -> bool:
        parent = self.parent(node)
        return self.statements[node].kind is Kind.DERIVES and (
            not parent or self.is_derived(parent)
        )

    def parent(self, node: Node) -> Node | None:
        return self.statements[node].parent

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

    def changes(self, node: Node) -> set[Node]:
        """The memories that it may write, in either pass."""
        if self.statements[node].reason == UPDATES:
            return {self.memories[x] for x in self.handles(node)}
        return self.writes(node)

    def conflicts(self, piece: Piece, node: Node) -> bool:
        """Whether the statement must begin a new piece."""
        written, calls = piece.written | self.writes(node), self.statements[node].calls
        has_check = any(is_checked(call.op, call.arguments) for call in calls)
        for handle in self.handles(node):
            memory = self.memories[handle]
            others = piece.handles.get(memory, set()) - {handle}
            if others and memory in written and handle not in piece.members:
                return True
            # Its check would hold those updates back, which takes a copy of their tensors.
            is_index = not self.statements[handle].value.is_floating_point()
            if has_check and (is_index or is_control(node)) and memory in piece.stale:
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

    def leads_group(self, node: Node) -> bool:
        """Whether it is placed for itself, and not derived or picked from another's results."""
        parent = self.parent(node)
        is_item = parent is not None and not self.is_derived(parent)
        return node.op != "output" and not self.is_derived(node) and not is_item

    def group(self, isolates_state: bool) -> list[Piece | Node]:
        steps: list[Piece | Node] = []
        for node in filter(self.leads_group, self.graph.nodes):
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
        return steps

    def escaping_aliases(self, steps: list[Piece | Node]) -> list[Node]:
        """Results of a piece that are not fresh, such as a view from an `autograd.Function`."""
        owners = {x: step for step in steps if isinstance(step, Piece) for x in step.members}
        users = [node for node in self.graph.nodes if not self.is_derived(node)]
        return [
            x
            for user in users
            for x in self.derivation(user.all_input_nodes)[0]
            if self.statements[x].source and not self.statements[x].is_transformed
            if x in owners and owners[x] is not owners.get(user)
        ]

    def isolate_alias(self, node: Node) -> None:
        while (parent := self.parent(node)) and not self.is_derived(parent):
            node = parent
        self.statements[node].reason = "its result is an alias"

    def must_isolate_state(self) -> bool:
        """A piece cannot give inference tensors, nor leave autograd's mode changed."""
        statements = [*self.statements.values()]
        return statements[0].grad_enabled != statements[-1].grad_enabled or any(
            node.target is torch.autograd.grad_mode._enter_inference_mode
            for node in self.statements
        )

    def steps(self) -> list[Piece | Node]:
        """In the order in which they run. Derived statements are left out."""
        isolates_state = self.must_isolate_state()
        while True:
            steps = self.group(isolates_state)
            is_cut = sum(isinstance(x, Piece) or bool(self.statements[x].reason) for x in steps) > 1
            if is_cut and any(statement.is_transformed for statement in self.statements.values()):
                raise UnsupportedError("it would have to be cut inside a transform such as vmap")
            if aliases := self.escaping_aliases(steps):
                for node in aliases:
                    self.isolate_alias(node)
            elif is_cut and not isolates_state:
                isolates_state = True  # a cut may fall inside a block, such as `no_grad`
            else:
                return steps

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
        self.new[node] = self.conformed(node, node.all_input_nodes[:1])

    def conformed(self, node: Node, operands: Sequence[Node] = ()) -> Node:
        statements = self.program.statements
        statement = statements[node]
        if not self.conforms or statement.source or not is_strided(statement.value):
            return self.new[node]
        if id(statement.value) not in statement.orders:
            return self.new[node]
        bases = [self.new[x] for x in operands if is_strided(statements[x].value)]
        order = statement.orders[id(statement.value)]
        call = self.graph.call_function(conform, (self.new[node], order, *bases))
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
