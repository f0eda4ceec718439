"""FusionDefinition's aliases in each array library. test_views.py has the rules."""

import numpy as np
import pytest
import torch
from fusions import define

from fusewire import DataType, FusionDefinition


def views(fd, x):
    part = fd.ops.slice(x, [1, 2], [3, 4])
    return x, fd.ops.permute(part, [1, 0]), fd.ops.reshape(part, [4]), x + 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_pytorchs_views_share_memory_and_versions(device, dtype):
    x = torch.arange(30, device=device).to(dtype).view(5, 6)[1:, 1:]
    itself, part, flat, _ = define(views, x).execute([x])
    expected, version = x[1:3, 2:4].T, x._version
    assert itself is x and (part.data_ptr(), part.stride()) == (expected.data_ptr(), (1, 6))
    part.zero_()
    assert not expected.any() and x._version > version and flat.tolist() == [15, 16, 21, 22]


def test_autograd_does_not_record_a_view(device):
    x = torch.ones(4, 5, device=device, requires_grad=True)
    part = define(views, x).execute([x])[1]
    assert not part.requires_grad and part.data_ptr() == x[1:, 2:].data_ptr()


def test_a_view_of_a_host_scalar_is_made_on_the_device(device):
    with FusionDefinition() as fd:
        scalar = fd.define_tensor([], [], DataType.Float, is_cpu=True)
        fd.add_output(fd.ops.broadcast_in_dim(scalar, fd.define_tensor([-1]).shape(), []))
    (wide,) = fd.execute([torch.tensor(2.0), torch.ones(3, device=device)])
    assert wide.device.type == device and wide.tolist() == [2, 2, 2]


def test_numpys_views_keep_bf16_and_stay_read_only():
    x = np.arange(20).astype(pytest.importorskip("ml_dtypes").bfloat16).reshape(4, 5)
    x.flags.writeable = False
    part = define(views, x).execute([x])[1]
    assert part.dtype == x.dtype and (part == x[1:3, 2:4].T).all()
    assert np.shares_memory(part, x) and not part.flags.writeable


def test_jax_has_no_views_so_it_gets_copies():
    x = pytest.importorskip("jax").numpy.arange(20.0).reshape(4, 5)
    itself, part, flat, _ = define(views, x).execute([x])
    assert itself is x and part.tolist() == [[7, 12], [8, 13]] and flat.tolist() == [7, 8, 12, 13]


def test_cupys_views_share_memory(device):
    if device != "cuda":
        pytest.skip("it needs a GPU")
    x = pytest.importorskip("cupy").arange(20, dtype="f4").reshape(4, 5)
    itself, part, flat, _ = define(views, x).execute([x])
    assert itself is x and part.tolist() == [[7, 12], [8, 13]] and flat.tolist() == [7, 8, 12, 13]
    part.fill(0)
    assert not x[1:3, 2:4].any() and x.sum() == 150
