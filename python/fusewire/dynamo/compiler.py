"""The back end: from Dynamo's graph to a function that calls its pieces and statements in order."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.exc import RestartAnalysis
from torch._guards import detect_fake_mode
from torch._inductor import list_options
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fusewire.dynamo.fakes import apart, fake_inputs
from fusewire.dynamo.functions import runnable
from fusewire.dynamo.lifting import STATIC, with_state_as_inputs
from fusewire.dynamo.pieces import Piece, Program, Writer, piece_graph
from fusewire.dynamo.rehearsal import Kind, rehearse
from fusewire.dynamo.reports import Report, add_to_report, log
from fusewire.dynamo.streams import STREAMS, spell_out_blocks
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
        if statement.kind is Kind.SETS_STATE:
            self.state.env[node] = self.state.run_node(node)
        if statement.reason and statement.reason != STREAMS:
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
        parameters = {x for x in inputs if STATIC in x.meta.get("tensor_dict", ())}
        changed = later | piece.written
        # Arguments that are apart now may share a storage, and its version, on a later call.
        if any(memory.op == "placeholder" for memory in later):
            changed |= {program.memories[x] for x in inputs if x.op == "placeholder"} - parameters
        around = Surroundings(
            [at for at, x in enumerate(inputs) if x in parameters],
            {at for at, x in enumerate(inputs) if program.memories[x] in changed},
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
    original, held = with_state_as_inputs(module)
    spell_out_blocks(original)
    run = compile_module(original, [*held, *example_inputs], bool(options.get("fallback_random")))
    return partial(run, *held) if held else run


def compile_module(
    original: GraphModule, inputs: Sequence[Any], fallback_random: bool
) -> Callable[..., Any]:
    fake_mode = detect_fake_mode(inputs) or FakeTensorMode(shape_env=ShapeEnv())
    module = with_state_as_inputs(original)[0]  # a copy, since the rehearsal changes it
    try:
        rehearsal = rehearse(module, fake_inputs(module, inputs, fake_mode), fake_mode)
        linker = Linker(module, Program(rehearsal, inputs), fake_mode, fallback_random)
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            return runnable(
                linker.link(), partial(backend, options={"fallback_random": fallback_random})
            )
    except RestartAnalysis:
        raise
    except Exception as error:  # whatever it is, PyTorch can run the graph
        return eagerly(original, first_line(error))
