"""From Dynamo's graph, through AOTAutograd's functional graphs, to a callable."""

from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from fusewire.dynamo.assembly import assemble
from fusewire.dynamo.decompositions import decompositions
from fusewire.dynamo.mutation import land_updates, protect_saved
from fusewire.dynamo.nodes import addresses_storage
from fusewire.dynamo.overlap import guard_overlaps
from fusewire.dynamo.reports import add_to_report, log
from fusewire.errors import InvalidError


def compile_graph(module: GraphModule, fallback_random: bool) -> Callable[..., Any]:
    run, report = assemble(module, fallback_random)
    log.info("%s", report)
    add_to_report(report)
    return run


def partition(
    joint: GraphModule, inputs: Sequence[Any], *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    protect_saved(forward.graph, num_fwd_outputs)
    forward.recompile()
    return forward, backward


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options={"fallback_random": True}` leaves random ops to PyTorch, for eager's numbers."""
    unknown = sorted(set(options or ()) - {"fallback_random"})
    if unknown or mode not in (None, "default"):
        raise InvalidError(
            f"the fusewire back end has no {f'option {unknown[0]!r}' if unknown else 'modes'}; "
            "its one option is 'fallback_random'"
        )
    fallback_random = bool((options or {}).get("fallback_random"))
    mutated: list[bool] | None = None  # by input of the functional graph
    has_offsets = False  # of storages, built into it

    def forward(functional: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        nonlocal mutated, has_offsets
        has_offsets = any(map(addresses_storage, functional.graph.nodes))
        metadata = getattr(TracingContext.try_get(), "fw_metadata", None)
        mutated = metadata and [info.mutates_data for info in metadata.input_info]
        land_updates(functional.graph)
        return compile_graph(functional, fallback_random)

    compiled = aot_autograd(
        fw_compiler=forward,
        bw_compiler=lambda functional, inputs: compile_graph(functional, fallback_random),
        partition_fn=partition,
        decompositions=decompositions(fallback_random),
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return guard_overlaps(compiled, module, example_inputs, mutated, has_offsets)
