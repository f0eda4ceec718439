"""The back end: from Dynamo's graph to a function that calls its pieces and statements in order."""

import copy
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.exc import RestartAnalysis
from torch._guards import TracingContext, detect_fake_mode
from torch._inductor import list_options
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, is_fake
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from fusewire.dynamo.fakes import apart, fake_inputs
from fusewire.dynamo.pieces import Piece, Program, Writer, piece_graph
from fusewire.dynamo.rehearsal import Kind, isolated, rehearse
from fusewire.dynamo.reports import Report, add_to_report, log
from fusewire.dynamo.streams import orders_streams, spell_out_blocks, hold
from fusewire.dynamo.tracing import Surroundings, eagerly, guarded, trace
from fusewire.errors import InvalidError


def first_line(error: Exception) -> str:
    log.debug("tracing failed", exc_info=error)
    if isinstance(error, InvalidError):
        return str(error)
    return f"tracing it failed with {type(error).__name__}: {str(error).strip().splitlines()[:1]}"


class Linker:
    """Writes the outer graph, and compiles each piece in the state that it will run in."""

    def __init__(
        self,
        module: GraphModule,
        program: Program,
        fake_mode: FakeTensorMode,
        fallback_random: bool,
    ) -> None:
        self.module, self.program, self.fake_mode = module, program, fake_mode
        self.fallback_random = fallback_random
        self.outer = Writer(program)
        self.state = Interpreter(module)  # runs the statements that set state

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
                later = {x for nodes in members[at + 1 :] for n in nodes for x in program.writes(n)}
                self.add_piece(step, needs[at], [x for x in step.members if x in wanted], later)
            else:
                for node in members[at]:
                    self.add_statement(node)
        self.outer.copy(output)
        return GraphModule(self.module, self.outer.graph)

    def add_statement(self, node: Node) -> None:
        statement = self.program.statements[node]
        self.outer.copy(node)
        if statement.kind is Kind.SETS_STATE:
            self.state.env[node] = self.state.run_node(node)
        if statement.reason and node.target is not hold and not orders_streams(node):
            name = getattr(node.target, "__name__", str(node.target))
            if all(call.is_view for call in statement.calls) and statement.source:
                add_to_report(Report(views=Counter([name])))
            else:
                add_to_report(Report(fallbacks=Counter([(name, statement.reason)])))

    def examples(self, piece: Piece, inputs: list[Node]) -> list[Any]:
        """As they are when the piece begins."""
        statements, seen = self.program.statements, set[int]()
        autograd: dict[Node, tuple[bool, bool]] = {}
        for member in reversed(piece.members):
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
        original, traced = (
            GraphModule(self.module, piece_graph(program, piece, inputs, results, conforms))
            for conforms in (False, True)
        )
        around = Surroundings(
            [
                at
                for at, x in enumerate(inputs)
                if "_dynamo_static_input_type" in x.meta.get("tensor_dict", ())
            ],
            {at for at, x in enumerate(inputs) if program.memories[x] in later},
            any(program.memories[x] in later for x in results),
        )
        try:
            examples = self.examples(piece, inputs)
            compiled, updated = trace(
                traced, examples, around, self.fake_mode, self.fallback_random
            )
            run = guarded(compiled, original, examples, updated)
        except RestartAnalysis:
            raise
        except Exception as error:  # whatever it is, PyTorch can run the piece
            run = eagerly(original, first_line(error))
        outer = self.outer
        call = outer.graph.call_function(run, tuple(outer.new[x] for x in inputs))
        for at, result in enumerate(results):
            outer.new[result] = outer.graph.call_function(operator.getitem, (call, at))


def own_copy(module: GraphModule) -> GraphModule:
    """With its inputs first, where Dynamo does not always leave them."""
    graph, new = Graph(), dict[Node, Node]()
    for node in sorted(module.graph.nodes, key=lambda node: node.op != "placeholder"):
        new[node] = graph.node_copy(node, new.__getitem__)
    return GraphModule(module, graph)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """`options={"fallback_random": True}` leaves random ops to PyTorch, for eager's numbers.

    Inductor's modes and other options are accepted, and have no effect.
    """
    options = {key.replace("-", "_"): value for key, value in (options or {}).items()}
    if unknown := sorted(
        options.keys() - {"fallback_random", "guard_filter_fn"} - {*list_options()}
        if options
        else ()
    ):
        raise InvalidError(
            f"the fusewire back end has no option {unknown[0]!r}, and neither has Inductor; "
            "its own option is 'fallback_random'"
        )
    original = own_copy(module)
    spell_out_blocks(original)
    fake_mode = detect_fake_mode(example_inputs) or FakeTensorMode(shape_env=ShapeEnv())
    try:
        module = own_copy(original)
        rehearsal = rehearse(module, fake_inputs(module, example_inputs, fake_mode), fake_mode)
        linker = Linker(
            module,
            Program(rehearsal, example_inputs),
            fake_mode,
            bool(options.get("fallback_random")),
        )
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            return linker.link().forward
    except RestartAnalysis:
        raise
    except Exception as error:  # whatever it is, PyTorch can run the graph
        return eagerly(original, first_line(error))
