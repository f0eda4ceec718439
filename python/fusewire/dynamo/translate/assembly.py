"""Puts a graph back together from its fusions and the ops that PyTorch runs."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fusewire import _native
from fusewire.dynamo.checks import is_check
from fusewire.dynamo.control import calling, is_control
from fusewire.dynamo.layouts import conform_results
from fusewire.dynamo.lifting import copy_of_module
from fusewire.dynamo.mutation import restore_in_place
from fusewire.dynamo.nodes import aten, bodies, example, is_tensor, is_update, is_view
from fusewire.dynamo.reports import Report, left_to_pytorch, log, merge, ops_in
from fusewire.dynamo.translate.appends import lower_append
from fusewire.dynamo.translate.donation import donating, find_donation, store_over
from fusewire.dynamo.translate.items import producer_of
from fusewire.dynamo.translate.lowering import Extent, Lowering
from fusewire.dynamo.translate.regions import Cutter, Region
from fusewire.errors import InvalidError
from fusewire.kinds import HOST, kind_in
from fusewire.programs import Options, program_for

Fused = tuple[Callable[..., list[torch.Tensor]], list[Node | Extent], list[Node]]


def build(cutter: Cutter, region: Region, wanted: set[Node]) -> Fused | None:
    """A function, its inputs and its results, unless nothing needs the region."""
    results = [node for node in region.members if node in wanted and not is_update(node)]
    live = {*results, *filter(is_update, region.members)}
    if not live:
        return None
    for node in reversed(region.members):
        if node in live:
            live |= cutter.behind(cutter.operands[node], region.device)
    at = Lowering(cutter.symbols, region.device, cutter.copied)
    for node in region.members:
        if node in cutter.forwarded:
            at.lower(node, partial(lower_append, cutter.forwarded[node]))
        elif node in live and node not in at.values:
            at.lower(node)
    donation = find_donation(at, results, wanted)
    for node in results:
        if node in donation:
            store_over(at, node, donation[node])
        else:
            at.output(node)

    text = at.text()
    gpu = HOST if region.device.type == "cpu" else region.device.index
    options = Options(touches=False, asserts=True)  # AOTAutograd tells autograd about updates
    # Planning now finds what is too large or too complex, while PyTorch can still take it.
    example = at.example_text()
    log.debug("%s", example)
    program_for(_native.Graph("<fusion>", example), example, options).look(None, "check")
    graph = _native.Graph("<fusion>", text) if at.lookups else at.b.graph
    run, kind = program_for(graph, text, options).run, kind_in("torch")
    seed = at.b.seed_position

    def fusion(*inputs: Any) -> list[torch.Tensor]:
        if seed is not None:
            inputs = (*inputs[:seed], kind.seed(gpu), *inputs[seed:])
        return run(inputs, gpu, kind)

    inputs = [given for given in at.inputs if given is not None]
    for result, source in donation.items():
        return donating(fusion, inputs.index(source), results.index(result)), inputs, results
    return fusion, inputs, results


def build_all(cutter: Cutter, steps: Sequence[Region | Node]) -> dict[Region, Fused] | None:
    """Gives None if a region had to be refused, after which the graph must be cut again."""
    wanted: set[Node] = set()
    built = {}
    for step in reversed(steps):
        if isinstance(step, Node):
            wanted |= cutter.behind(step.all_input_nodes, None)
            continue
        try:
            fused = build(cutter, step, wanted)
        except InvalidError as error:
            cutter.refuse(step, str(error).splitlines()[0])
            return None
        if fused:
            built[step] = fused
            wanted |= cutter.behind([x for x in fused[1] if isinstance(x, Node)], None)
    return built


class Assembler:
    def __init__(self, old: Graph, fallback_random: bool) -> None:
        self.graph, self.fallback_random = Graph(), fallback_random
        self.bodies: dict[GraphModule, Callable[..., Any]] = {}  # each serves all its calls
        self.report = Report()
        # The list is emptied, so that each input is freed after its last use.
        given = self.graph.placeholder("inputs")
        self.new = {
            node: self.graph.call_function(operator.getitem, (given, at))
            for at, node in enumerate(old.find_nodes(op="placeholder"))
        }
        self.graph.call_method("clear", (given,))

    def node(self, old: Node) -> Node:
        if old not in self.new:
            self.new[old] = self.graph.node_copy(old, self.node)
            if is_view(old):
                self.report.views[str(old.target)] += 1
        return self.new[old]

    def argument(self, given: Node | Extent) -> Node:
        if isinstance(given, Node):
            return self.node(given)
        source = self.node(given.source)
        if given.axis is None:
            return source
        return self.graph.call_function(aten.sym_size.int, (source, given.axis))

    def add_fusion(self, fused: Fused) -> None:
        function, inputs, results = fused
        call = self.graph.call_function(function, tuple(map(self.argument, inputs)))
        for at, result in enumerate(results):
            self.new[result] = self.graph.call_function(operator.getitem, (call, at))
        self.report.fusions += 1

    def compile_body(self, body: GraphModule, likes: Sequence[Any]) -> Callable[..., Any]:
        body = copy_of_module(body)
        conform_results(body.graph, likes)
        run, report = assemble(body, self.fallback_random)
        merge(self.report, report)
        return lambda *inputs: run([*inputs])

    def add_op(self, old: Node, refusal: str | None) -> None:
        new = self.node(old)
        if is_control(old):
            for body in (body for body in bodies(old) if body not in self.bodies):
                self.bodies[body] = self.compile_body(body, example(old) or ())
            new.target = calling(old.target, self.bodies)
        elif refusal and not is_view(old) and not is_check(old) and touches_tensors(old):
            merge(self.report, left_to_pytorch(ops_in([producer_of(old) or old]), refusal))


def touches_tensors(node: Node) -> bool:
    """An assertion about sizes does not."""
    return example(node) is not None or any(map(is_tensor, node.all_input_nodes))


def assemble(module: GraphModule, fallback_random: bool) -> tuple[Callable[..., Any], Report]:
    """The function takes a list of the inputs."""
    for node in module.graph.nodes:
        if is_update(node):
            node.replace_all_uses_with(node.args[0])
    cutter = Cutter(module.graph, fallback_random)
    restore_in_place(module.graph, cutter.refusals)
    while (built := build_all(cutter, steps := cutter.cut())) is None:
        pass
    assembler = Assembler(module.graph, fallback_random)
    report = assembler.report
    for step in steps:
        if isinstance(step, Region):
            ops = dict.fromkeys(producer_of(node) or node for node in step.members)
            report.compiled.update(str(node.target) for node in ops)
            if step in built:
                assembler.add_fusion(built[step])
        else:
            assembler.add_op(step, cutter.refusals.get(step))
    for node in cutter.host_scalars & assembler.new.keys():
        if not is_view(node):
            report.fallbacks[str(node.target), "it is one number on the host"] += 1
    forward = GraphModule(module, assembler.graph).forward

    def run(inputs: list[Any]) -> Any:
        return forward(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run, report
