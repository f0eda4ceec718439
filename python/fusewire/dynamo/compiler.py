"""The back end: Dynamo's graph is rehearsed, cut into pieces, compiled and linked."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._inductor import list_options
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fusewire.dynamo.fakes import fake_inputs
from fusewire.dynamo.functions import runnable
from fusewire.dynamo.lifting import copy_of_module, with_state_as_inputs
from fusewire.dynamo.linking import Linker
from fusewire.dynamo.pieces import Program
from fusewire.dynamo.rehearsal import rehearse
from fusewire.dynamo.repeats import break_at_repeats
from fusewire.dynamo.state import unwound
from fusewire.dynamo.streams import spell_out_blocks
from fusewire.dynamo.tracing import or_eagerly
from fusewire.errors import InvalidError

OPTIONS = ("fallback_random", "guard_filter_fn")  # the second is Dynamo's, which passes it on


def read_options(given: dict[str, Any]) -> bool:
    """Gives `fallback_random`."""
    options = {key.replace("-", "_"): value for key, value in given.items()}
    for key in options:
        if key not in OPTIONS and key not in list_options():
            raise InvalidError(
                f"the fusewire back end has no option {key!r}, and neither has Inductor; "
                "its own option is 'fallback_random'"
            )
    return bool(options.get("fallback_random"))


def compile_module(
    original: GraphModule, inputs: Sequence[Any], fallback_random: bool
) -> Callable[..., Any]:
    fake_mode = detect_fake_mode(inputs) or FakeTensorMode(shape_env=ShapeEnv())
    module = copy_of_module(original)  # since the rehearsal changes it
    rehearsal = rehearse(module, fake_inputs(module, inputs, fake_mode), fake_mode)
    again = partial(backend, options={"fallback_random": fallback_random})  # for bodies
    linker = Linker(module, Program(rehearsal, inputs), fake_mode, fallback_random, again)
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        outer = linker.link()
    run = runnable(outer, again)
    return unwound(run) if linker.has_blocks else run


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
    fallback_random = read_options(options or {})
    original, held = with_state_as_inputs(module)
    spell_out_blocks(original)
    attempt = partial(compile_module, original, [*held, *example_inputs], fallback_random)
    run = or_eagerly(attempt, original)
    return partial(run, *held) if held else run


break_at_repeats(backend)
