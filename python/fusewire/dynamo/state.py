"""The thread's modes, which a graph's blocks set.

A graph has a statement where a block such as `autocast` ends, and no `finally`. So an error inside
the block would leave its mode set.
"""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad
from torch.nn.attention import _cur_sdpa_kernel_backends, _sdpa_kernel

T = TypeVar("T")
DEVICES = ("cpu", "cuda")


def autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return int(torch.autocast_decrement_nesting())


def leave_blocks(autocasts: int, dual_level: int, transforms: int) -> None:
    torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(transforms)
    while forward_ad._current_level > dual_level:
        forward_ad.exit_dual_level()
    while autocast_depth() > autocasts:
        if torch.autocast_decrement_nesting() == 0:
            torch.clear_autocast_cache()


@contextlib.contextmanager
def unwinding() -> Iterator[None]:
    """After an error, the modes are as they were at its start."""
    depths = (
        autocast_depth(),
        forward_ad._current_level,
        torch._C._functorch.get_dynamic_layer_stack_depth(),
    )
    settings: list[tuple[Any, ...]] = [
        (leave_blocks, *depths),
        (torch._C._set_grad_enabled, torch.is_grad_enabled()),
        (torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled()),
        *((torch.set_autocast_enabled, d, torch.is_autocast_enabled(d)) for d in DEVICES),
        *((torch.set_autocast_dtype, d, torch.get_autocast_dtype(d)) for d in DEVICES),
        (_sdpa_kernel, _cur_sdpa_kernel_backends()),
    ]
    if torch.cuda.is_initialized():
        settings.append((torch.cuda.set_stream, torch.cuda.current_stream()))
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # an inference block ends with its guard
        for restore, *values in settings:
            restore(*values)
        raise


def unwound(function: Callable[..., T]) -> Callable[..., T]:
    return unwinding()(function)
