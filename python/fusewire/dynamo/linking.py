"""Compiles each piece of a program, and writes the outer graph that runs them in order."""

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node

from fusewire.dynamo.control import body_operands, calling, higher_order_name, is_region
from fusewire.dynamo.fakes import apart
from fusewire.dynamo.functions import is_function
from fusewire.dynamo.lifting import STATIC
from fusewire.dynamo.nodes import bodies
from fusewire.dynamo.pieces import Piece, Program, Writer, piece_graph
from fusewire.dynamo.rehearsal import Kind
from fusewire.dynamo.reports import Report, add_to_report, left_to_pytorch, op_name, ops_in
from fusewire.dynamo.state import DEVICES
from fusewire.dynamo.streams import STREAMS
from fusewire.dynamo.tracing import Surroundings, guarded, or_eagerly, trace


class Linker:
    """Writes the outer graph, and compiles each piece in the state that it will run in."""

    def __init__(
        self,
        module: GraphModule,
        program: Program,
        fake_mode: FakeTensorMode,
        fallback_random: bool,
        backend: Callable[..., Any],
    ) -> None:
        self.module, self.program, self.fake_mode = module, program, fake_mode
        self.fallback_random, self.backend = fallback_random, backend
        self.bodies: dict[object, Callable[..., Any]] = {}  # by all that their traces depend on
        self.outer = Writer(program)
        self.state = Interpreter(module)  # runs the statements that set state
        self.has_blocks = False  # in the outer graph

    def link(self) -> GraphModule:
        program, output = self.program, self.program.graph.output_node()
        steps = program.steps()
        members = [[*step.members] if isinstance(step, Piece) else [step] for step in steps]
        needs = [
            program.derivation([x for node in nodes for x in node.all_input_nodes])[0]
            for nodes in (*members, [output])
        ]
        for at, step in enumerate(steps):
            if isinstance(step, Piece) and program.computes(step):
                wanted = {x for needed in needs[at + 1 :] for x in needed}
                later = {
                    x for nodes in members[at + 1 :] for n in nodes for x in program.changes(n)
                }
                self.add_piece(step, needs[at], [x for x in step.members if x in wanted], later)
            else:
                for node in members[at]:
                    self.add_statement(node)
        self.outer.copy(output)
        return GraphModule(self.module, self.outer.graph)

    def add_statement(self, node: Node) -> None:
        statement = self.program.statements[node]
        self.outer.copy(node)
        self.has_blocks |= statement.kind is Kind.SETS_STATE or statement.reason == STREAMS
        if statement.kind is Kind.SETS_STATE:
            self.state.env[node] = self.state.run_node(node)
        if not statement.reason or statement.reason == STREAMS:
            return
        if self.can_call_bodies(node):
            compiled = {body: self.compile_body(node, body) for body in bodies(node)}
            self.outer.new[node].target = calling(node.target, compiled)
        elif all(call.is_view for call in statement.calls) and statement.source:
            add_to_report(Report(views=Counter([op_name(node)])))
        else:  # a function's two passes are compiled, and count for themselves
            ops = [op_name(node)] if is_function(node) else ops_in([node])
            add_to_report(left_to_pytorch(ops, statement.reason))

    def can_call_bodies(self, node: Node) -> bool:
        """Not if autograd records a `cond`, which gives zeros to what only one branch uses."""
        statement = self.program.statements[node]
        is_recorded = statement.grad_enabled and any(x for x, _ in statement.autograd.values())
        return is_region(node) or (higher_order_name(node.target) == "cond" and not is_recorded)

    def compile_body(self, node: Node, body: GraphModule) -> Callable[..., Any]:
        """As a program of its own, which runs on the real tensors."""
        operands = body_operands(node.target, node.args) or []
        given = self.examples([node], [x for x in operands if isinstance(x, Node)])
        autograd = [(x.requires_grad, x.is_leaf) for x in given if isinstance(x, Tensor)]
        modes = [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in DEVICES]
        key = body, torch.is_grad_enabled(), *autograd, *modes
        if key not in self.bodies:
            examples = [given.pop(0) if isinstance(x, Node) else x for x in operands]
            self.bodies[key] = self.backend(body, examples)
        return self.bodies[key]

    def examples(self, members: list[Node], inputs: list[Node]) -> list[Any]:
        """As they are before the first of those statements."""
        statements, seen = self.program.statements, set[int]()
        autograd: dict[Node, tuple[bool, bool]] = {}
        for member in reversed(members):
            autograd |= statements[member].autograd
        values = [(statements[node].value, autograd.get(node, (False, True))) for node in inputs]
        with self.fake_mode:
            return [apart(x, seen, *state) if isinstance(x, Tensor) else x for x, state in values]

    def add_piece(
        self, piece: Piece, needs: list[Node], results: list[Node], later: set[Node]
    ) -> None:
        program = self.program
        sizes = [
            x for x in program.placeholders if isinstance(program.statements[x].value, torch.SymInt)
        ]
        inputs = sorted({*sizes, *needs} - piece.members.keys())
        original = GraphModule(self.module, piece_graph(program, piece, inputs, results, False))
        parameters = {x for x in inputs if STATIC in x.meta.get("tensor_dict", ())}
        changed = later | piece.written
        # Arguments that are apart now may share a storage, and its version, on a later call.
        # An update that autograd records lands after the piece has saved its tensors.
        recorded = {
            x for x in piece.written if getattr(program.statements[x].value, "requires_grad", 0)
        }
        if any(memory.op == "placeholder" for memory in later | recorded):
            changed |= {program.memories[x] for x in inputs if x.op == "placeholder"} - parameters
        around = Surroundings(
            [at for at, x in enumerate(inputs) if x in parameters],
            {at for at, x in enumerate(inputs) if program.memories[x] in changed},
            any(program.memories[x] in later for x in results),
        )

        def attempt() -> Callable[..., Any]:
            examples = self.examples([*piece.members], inputs)
            traced = GraphModule(self.module, piece_graph(program, piece, inputs, results, True))
            compiled, metadata = trace(
                traced, examples, around, self.fake_mode, self.fallback_random
            )
            return guarded(compiled, original, examples, metadata)

        run = or_eagerly(attempt, original)
        outer = self.outer
        call = outer.graph.call_function(run, tuple(outer.new[x] for x in inputs))
        for at, result in enumerate(results):
            outer.new[result] = outer.graph.call_function(operator.getitem, (call, at))
