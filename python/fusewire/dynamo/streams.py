"""Stream blocks, events and memory pools.

Dynamo leaves no statement where a stream block begins or ends: it only labels what is inside.
"""

from typing import Any

import torch
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index
from torch.fx import GraphModule, Node

from fusewire.dynamo.nodes import bodies

STREAMS = "it acts on a stream, an event or a memory pool"
NAMESPACES = ("streams", "mempool")


def enter_stream(index: int) -> Any:
    stream: Any = get_external_object_by_index(index)
    block = torch.cuda.stream(
        torch.cuda.Stream(
            stream_id=stream.stream_id,
            device_index=stream.device_index,
            device_type=stream.device_type,
        )
    )
    block.__enter__()
    return block


def exit_stream(block: Any) -> None:
    block.__exit__(None, None, None)


def hold(*values: Any) -> None:
    """Its operands are not freed before it."""


def acts_on_streams(node: Node) -> bool:
    """Whether it acts on a stream, an event or a pool, and so must never run at tracing."""
    name = getattr(node.target, "_qualified_op_name", getattr(node.target, "_name", ""))
    handles = torch.Stream | torch.Event | torch.cuda.MemPool
    return (
        node.target in (enter_stream, exit_stream, hold)
        or node.target in (torch.cuda.synchronize, torch.accelerator.synchronize)
        or any(acts_on_streams(x) for body in bodies(node) for x in body.graph.nodes)
        or name.partition("::")[0] in NAMESPACES
        or any(
            isinstance(x.meta.get("example_value"), handles) for x in (node, *node.all_input_nodes)
        )
    )


def spell_out_blocks(module: GraphModule, outer: int | None = None) -> None:
    """Turns the labels into statements, here and in the graphs of higher-order ops."""
    graph, current, block = module.graph, outer, None
    streams: dict[Node, int | None] = {}
    for node in list(graph.nodes):
        if node.op in ("placeholder", "get_attr"):
            continue
        labels = dict(node.meta.get("custom", {}))
        stream = streams[node] = outer if node.op == "output" else labels.pop("stream", outer)
        node.meta["custom"] = labels
        for body in bodies(node):
            spell_out_blocks(body, stream)
        if stream != current:
            with graph.inserting_before(node):
                if block:
                    graph.call_function(exit_stream, (block,))
                block = None if stream == outer else graph.call_function(enter_stream, (stream,))
            current = stream
    if len(set(streams.values())) > 1:
        # The allocator gives a freed block back to the stream that made it, whoever still reads it.
        with graph.inserting_before(graph.output_node()):
            graph.call_function(hold, tuple(shared_between(streams)))
        module.recompile()


def shared_between(streams: dict[Node, int | None]) -> list[Node]:
    return [
        node
        for node, stream in streams.items()
        if isinstance(node.meta.get("example_value"), torch.Tensor)
        and any(streams.get(user, stream) != stream for user in node.users if user.op != "output")
    ]
