"""From one piece of Dynamo's graph, through AOTAutograd's functional graphs, to a callable."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch._dynamo.exc import RestartAnalysis
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.meta_utils import disable_inference_mode_for_fake_prop
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fusewire.dynamo.checks import CheckFailed, hoist_checks
from fusewire.dynamo.decompositions import decompositions
from fusewire.dynamo.decompositions.composites import own_composites
from fusewire.dynamo.functions import UPDATES, runnable
from fusewire.dynamo.mutation import land_updates
from fusewire.dynamo.nodes import Memories, addresses_storage, is_update
from fusewire.dynamo.overlap import overlap_test
from fusewire.dynamo.partition import partition
from fusewire.dynamo.reports import Report, add_to_report, computes, left_to_pytorch, log, ops_in
from fusewire.dynamo.state import unwound
from fusewire.dynamo.tangents import by_gradients, tangent_places, watch
from fusewire.dynamo.translate.assembly import assemble
from fusewire.errors import OutOfRangeError, UnsupportedError

OVERLAP = "a mutated argument overlaps another, or itself"


class Surroundings(NamedTuple):
    """What the rest of the program does with a piece's inputs and results."""

    parameters: list[int]  # inputs that outlive the backward pass, and so cost nothing to save
    written_later: set[int]  # inputs
    results_are_written: bool


def eagerly(module: GraphModule, reason: str) -> Callable[..., Any]:
    forward = unwound(runnable(module))

    @cache  # its ops count once, and only if it runs
    def report_ops() -> None:
        add_to_report(left_to_pytorch(ops_in(filter(computes, module.graph.nodes)), reason))

    def run(*arguments: Any) -> Any:
        report_ops()
        add_to_report(Report(eager_calls=Counter([reason])))
        return forward(*arguments)

    return run


def or_eagerly(
    attempt: Callable[[], Callable[..., Any]], module: GraphModule
) -> Callable[..., Any]:
    """What `attempt` compiles, or if it fails a function that runs the graph as it is."""
    try:
        return unwound(attempt)()
    except RestartAnalysis:
        raise
    except UnsupportedError as error:
        return eagerly(module, str(error))
    except Exception as error:  # whatever it is, PyTorch can run the graph
        log.debug("tracing failed", exc_info=error)
        message = str(error).strip().partition("\n")[0]
        return eagerly(module, f"tracing it failed with {type(error).__name__}: {message}")


def compile_graph(module: GraphModule, fallback_random: bool) -> Callable[..., Any]:
    run, report = assemble(module, fallback_random)
    log.info("%s", report)
    add_to_report(report)
    return run


def require_faithful(functional: GraphModule, metadata: Any) -> None:
    """For what a rehearsal cannot see: the inside of a custom op's formula, or of a subclass."""
    memories = Memories()
    for node in functional.graph.nodes:
        if addresses_storage(node) and any(
            x.op == "placeholder" and not x.name.startswith("tangents")
            for x in memories.of(node.all_input_nodes[0])
        ):
            raise UnsupportedError("its trace addresses the storage of an input")
    for result in metadata.output_info:
        is_alias = result.output_type.name == "alias_of_input"
        if is_alias and metadata.input_info[result.base_idx].mutates_data:
            raise UnsupportedError("its trace returns a view of an input that it updates")


def require_pure_backward(joint: GraphModule) -> None:
    def is_backward(node: Node) -> bool:
        return "backward" in node.meta.get("partitioner_tag", "")

    if any(is_update(node) and is_backward(node) for node in joint.graph.nodes):
        raise UnsupportedError(UPDATES)


@contextlib.contextmanager
def sizes_may_depend_on_data(shape_env: Any) -> Iterator[None]:
    """The gradient of a write through a mask has such a size, though the write has none."""
    settings = shape_env.settings
    shape_env.settings = dataclasses.replace(settings, allow_dynamic_output_shape_ops=True)
    try:
        yield
    finally:
        shape_env.settings = settings


def trace(
    module: GraphModule,
    examples: Sequence[Any],
    around: Surroundings,
    fake_mode: FakeTensorMode,
    fallback_random: bool,
) -> tuple[Callable[..., Any], Any]:
    """Also gives AOTAutograd's account of its inputs and results."""
    context = TracingContext(fake_mode)

    def forward(functional: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        require_faithful(functional, context.fw_metadata)
        hoist_checks(functional.graph)
        land_updates(functional.graph)
        return compile_graph(functional, fallback_random)

    @torch.compiler.disable
    def backward(functional: GraphModule, inputs: Sequence[Any]) -> Any:
        is_plain = not any(map(is_traceable_wrapper_subclass, examples))
        places = tangent_places(context.fw_metadata) if is_plain else []
        build = partial(compile_graph, fallback_random=fallback_random)
        return torch.compiler.disable(by_gradients(functional, places, build))

    def split(joint: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        require_pure_backward(joint)
        if not inputs:  # a region's body, whose saved tensors the piece's own split protects
            return partition(joint, inputs, written_later=(), results_are_written=False, **options)
        count = len(inputs[0])
        is_aligned = count == len(examples)  # a subclass stands for several
        options["static_lifetime_input_indices"] = around.parameters if is_aligned else []
        later = around.written_later
        options["written_later"] = later if is_aligned or not later else range(count)
        return partition(joint, inputs, results_are_written=around.results_are_written, **options)

    # A backward pass runs outside the caller's autocast block, and inference mode does not trace.
    with (
        tracing(context),
        torch._functorch.config.patch(backward_pass_autocast="off"),
        disable_inference_mode_for_fake_prop(),
        own_composites(),
        sizes_may_depend_on_data(fake_mode.shape_env),
    ):
        compiled = aot_module_simplified(
            module,
            examples,
            fw_compiler=forward,
            bw_compiler=backward,
            inference_compiler=forward,
            partition_fn=split,
            decompositions=decompositions(fallback_random),
            keep_inference_input_mutations=True,
        )
    return compiled, context.fw_metadata


def guarded(
    compiled: Callable[..., Any], original: GraphModule, examples: Sequence[Any], metadata: Any
) -> Callable[..., Any]:
    """Runs `original` for the calls that the trace does not cover."""
    updated = {at for at, x in enumerate(metadata.input_info) if x.mutates_data}
    rebased = metadata.mutated_inp_runtime_indices  # whose histories continue in this piece
    overlaps, overlapped = overlap_test(examples, updated), eagerly(original, OVERLAP)
    has_gradients = any(getattr(x, "requires_grad", False) for x in examples)

    def run(*arguments: Any) -> Any:
        if overlaps(arguments):
            return overlapped(*arguments)
        since = torch.autograd._get_sequence_nr()
        try:
            results = compiled(*arguments)
        except CheckFailed as failure:
            fault, line = failure.fault, failure.line
        else:
            if has_gradients:
                watch((*results, *(arguments[at] for at in rebased)), since)
            return results
        try:
            return unwound(original.forward)(*arguments)
        except (IndexError, RuntimeError) as error:
            if fault:
                raise OutOfRangeError(f"{fault}, at {line}") from error
            raise type(error)(f"{error}, at {line}") from error

    return run
