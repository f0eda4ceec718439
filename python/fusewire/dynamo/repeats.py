"""Keeps Dynamo from tracing an `autograd.Function` that is given one tensor twice.

PyTorch 2.11 keeps only the last of that tensor's gradients, and leaves no sign of it in the graph.
Later versions break the graph there. So does this, for this back end alone.
"""

from collections.abc import Callable
from typing import Any

from torch._dynamo.exc import unimplemented
from torch._dynamo.variables.higher_order_ops import AutogradFunctionApplyVariable


def is_behind(compiler: Any, backend: Callable[..., Any]) -> bool:
    """Whether Dynamo's compiler function is the back end, under any of its wrappers."""
    compiler = getattr(compiler, "__self__", compiler)
    wrapped = ("_torchdynamo_orig_backend", "backend_compile_fn", "compiler_fn")
    inner = (getattr(compiler, name) for name in wrapped if hasattr(compiler, name))
    return compiler is backend or any(is_behind(x, backend) for x in inner)


def break_at_repeats(backend: Callable[..., Any]) -> None:
    trace = AutogradFunctionApplyVariable.call_function

    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        tensors = [x.as_proxy().node for x in args if x.is_tensor() and x.requires_grad]
        if len(set(tensors)) < len(tensors) and is_behind(tx.output.compiler_fn, backend):
            unimplemented(
                gb_type="autograd.Function is given one tensor twice",
                context="",
                explanation="Its trace would lose one of that tensor's gradients.",
                hints=["Pass `x.view_as(x)` in place of the second `x`."],
            )
        return trace(self, tx, args, kwargs)

    AutogradFunctionApplyVariable.call_function = call_function
