"""The fused ops that `scaled_dot_product_attention` becomes.

Each gives a tuple. Its first two items, the result and the log-sum-exp, are lowered where they are
picked from it. The backward pass stays in PyTorch, so the second takes the form that it expects.
"""

import math
import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from fusewire import _native
from fusewire.builder import Value, size_formula
from fusewire.dynamo.nodes import aten, example, hint, named_arguments
from fusewire.dynamo.translate.lowering import Lowering
from fusewire.errors import UnsupportedError
from fusewire.programs import Options, lack_of, program_for

RESULT, LSE = 0, 1
MOST_STORED_SCORES = 1 << 26  # each takes 8 bytes where no hand-written kernel applies
LSE_ALIGNMENT = 32


class Variant(NamedTuple):
    causal: str = "top_left"  # what `is_causal` means to it
    empty_lse: float = 0.0  # for a row that sees no key
    pads_lse: bool = False  # with infinities
    head_axis: int = 1
    counts: tuple[int, int] = (4, 5)  # the items that hold the numbers of queries and keys


VARIANTS = {
    aten._scaled_dot_product_flash_attention.default: Variant("bottom_right", math.inf),
    aten._scaled_dot_product_flash_attention_for_cpu.default: Variant(),
    aten._scaled_dot_product_cudnn_attention.default: Variant(),
    aten._scaled_dot_product_efficient_attention.default: Variant(pads_lse=True),
    aten._efficient_attention_forward.default: Variant(pads_lse=True, head_axis=2),
}
MASK_TYPES = ("none", "top_left", "bottom_right")  # by `custom_mask_type`
MASKS = ("attn_mask", "attn_bias", "bias")
UNSUPPORTED = {
    "dropout_p": "it has dropout",
    "return_debug_mask": "it returns its weights",
    "cu_seqlens_q": "its sequences are packed",
    "cu_seqlens_k": "its sequences are packed",
    "seqlen_k": "its sequences are packed",
    "window_size": "it has a window",
}


def attention_of(node: Node) -> Node | None:
    """The op of which this node picks the result or the log-sum-exp."""
    if node.target is not operator.getitem or node.args[1] not in (RESULT, LSE):
        return None
    source = node.all_input_nodes[0]
    return source if source.target in VARIANTS else None


def arguments_of(attention: Node) -> dict[str, Any]:
    """By name, less those that were left out."""
    given = named_arguments(attention.target, attention.args, attention.kwargs)
    for name, reason in UNSUPPORTED.items():
        if given.get(name):
            raise UnsupportedError(reason)
    return given


def swapped(at: Lowering, x: Value, variant: Variant) -> Value:
    return x if variant.head_axis == 1 else at.b.op("permute", x, dims=[0, 2, 1, 3])


def attend(at: Lowering, attention: Node) -> list[Value]:
    given, variant = arguments_of(attention), VARIANTS[attention.target]
    if lack := lack_of("cuBLASLt" if at.device.type == "cuda" else "CBLAS"):
        raise UnsupportedError(lack)
    if isinstance(given.get("scale"), Node):
        raise UnsupportedError("its scale is not a constant")

    operands = [swapped(at, at.value(given[name]), variant) for name in ("query", "key", "value")]
    operands += [at.value(given[name]) for name in MASKS if given.get(name) is not None]
    causal = (
        variant.causal if given.get("is_causal") else MASK_TYPES[given.get("custom_mask_type", 0)]
    )
    b, (q, k, _, *masks) = at.b, operands
    result, lse = b.several(
        2, "attention", *operands, causal=causal, scale=given.get("scale"), lse=True
    )
    if masks or (causal == "bottom_right" and q.shape[2] != k.shape[2]):
        lse = b.op("where", b.op("isneginf", lse), b.constant(variant.empty_lse, lse.dtype), lse)
    return [result, lse]


def lse_for_backward(at: Lowering, lse: Value, variant: Variant) -> Value:
    b, wanted = at.b, example(at.node)
    if not variant.pads_lse:
        return b.reshape(lse, [*lse.shape, 1][: wanted.ndim])
    if hint(wanted.shape[2]) == 0:
        return b.op("slice", lse, dim=2, stop=0)
    padding = size_formula("-{0} % {1}", lse.shape[2], LSE_ALIGNMENT)
    return b.op("pad", lse, b.constant(math.inf, lse.dtype), pad_widths=[0, padding])


def pick(at: Lowering, attention: Node, item: int) -> Value:
    if attention not in at.tuples:
        at.tuples[attention] = attend(at, attention)
    finish = swapped if item == RESULT else lse_for_backward
    return finish(at, at.tuples[attention][item], VARIANTS[attention.target])


def require_room(at: Lowering, result: Node) -> None:
    """PyTorch's kernels keep no scores in memory, and Fusewire's fallback keeps them all.

    `at` has lowered only this result.
    """
    attention = result.all_input_nodes[0]
    q, k = (example(x).shape for x in attention.args[:2])
    keys = k[3 - VARIANTS[attention.target].head_axis]
    fits = math.prod((*q[:3], keys)) <= MOST_STORED_SCORES
    if at.device.type == "cuda" and not statically_known_true(fits):
        at.output(result)
        text = at.example_text()
        program = program_for(_native.Graph("<fusion>", text), text, Options())
        if ", by attention_" in program.look(None, "emit", "segments"):
            depth, width = q[3], example(attention.args[2]).shape[3]
            fits = fits | ((depth == hint(depth)) & (width == hint(width)))
    # With a guard, a call for which this is false is traced again. A backward pass can add none.
    inputs = result.graph.find_nodes(op="placeholder")
    is_backward = any(node.name.startswith("tangents") for node in inputs)
    if (statically_known_true if is_backward else guard_or_false)(fits):
        return
    raise UnsupportedError("it is large, and no hand-written kernel takes it")


def stand_in(attention: Node, item: Node) -> Node | None:
    """For an item that only dropout or packed sequences would give a meaning to."""
    given, graph, variant = example(item), attention.graph, VARIANTS[attention.target]
    if given is None:
        return None
    if isinstance(given, torch.Tensor):
        options = {"dtype": given.dtype, "device": example(attention.args[0]).device}
        node = graph.call_function(aten.empty.memory_format, ([*given.shape],), options)
    else:
        operand = attention.args[variant.counts.index(item.args[1])]
        node = graph.call_function(aten.sym_size.int, (operand, 3 - variant.head_axis))
    node.meta["val"] = given
    return node


def detach_items(attention: Node) -> list[Node]:
    """Leaves only the results to use the op.

    Gives the nodes that take the other items' places.
    """
    graph, made = attention.graph, []
    for item in list(attention.users):
        if attention_of(item):
            continue
        with graph.inserting_after(attention):
            node = stand_in(attention, item)
        for user in list(item.users):
            user.replace_input_with(item, node)
        graph.erase_node(item)
        made += [node] if node else []
    return made
