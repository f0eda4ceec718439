"""Which ops of PyTorch's core ATen set, and of those that it decomposes to that, are left to it."""

import torch
from torch._decomp import core_aten_decompositions

from fusewire.dynamo.checks import with_checks
from fusewire.dynamo.decompositions import decompositions
from fusewire.dynamo.translate.attention import VARIANTS
from fusewire.dynamo.translate.items import SEVERAL
from fusewire.dynamo.translate.lowering import RULES

LEFT_OUT = {
    "convolution": "convolution convolution_backward",
    "linear algebra": "_trilinear",
    "FFT": "_fft_c2r _fft_r2c",
    "the host must read a value to learn the result or its size": "_local_scalar_dense nonzero",
    "it resizes a tensor's storage, or reads it unchecked": "_reshape_alias resize_as",
    "only ROCm calls it": "miopen_batch_norm miopen_batch_norm_backward",
    "it gives a size, and computes nothing": "sym_is_contiguous sym_numel sym_size sym_stride "
    "sym_storage_offset",
}


def aten_ops():
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            yield getattr(getattr(torch.ops.aten, packet), overload or "default")


def reaches_back_ends(op):
    """Tracing replaces in-place ops and composite ones."""
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return not op._schema.is_mutable and not is_composite


def test_every_core_op_is_compiled_but_for_these():
    table = decompositions(fallback_random=False).items()
    known = {
        *SEVERAL,
        *RULES,
        *VARIANTS,
        *(op for op, f in table if getattr(f, "func", 0) is not with_checks),
    }
    decomposed = set(core_aten_decompositions())
    core = [op for op in aten_ops() if torch.Tag.core in op.tags or op in decomposed]
    missing = {
        op.overloadpacket.__name__ for op in core if reaches_back_ends(op) and op not in known
    }
    listed = {name for names in LEFT_OUT.values() for name in names.split()}
    assert len(core) > 400 and missing <= listed
    assert not listed & {op.overloadpacket.__name__ for op in core if op in known}
