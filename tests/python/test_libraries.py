"""PyTorch's, JAX's and CuPy's arrays."""

import os

import numpy as np
import pytest
import torch
from fusions import COUNTER, counter, define

import fusewire

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def transposed_and_total(fd, x):
    return fd.ops.stride_order(x * 2, [0, 1]), fd.ops.sum(x - fd.ops.max(x))


def test_results_are_ordinary_tensors(device):
    a, c = (
        torch.nn.Parameter(torch.arange(1 << 20, device=device).float()),
        torch.zeros((), device=device),
    )
    (out,) = counter().execute([a, a, c])
    assert type(out) is torch.Tensor and out.device == a.device and not out.requires_grad
    assert c == 1 and torch.equal(out, 2 * a)
    assert out.untyped_storage().resizable()  # so it is not wrapped memory of ours


def test_autograd_sees_an_update(device):
    a, c = torch.ones(3, device=device, requires_grad=True), torch.ones((), device=device)
    loss = (a * c).sum()
    counter().execute([a, a, c])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        c = torch.ones((), device=device)
        assert counter().execute([a, a, c])[0].tolist() == [3] * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.complex(x, x).conj().imag,
        lambda x: [view := x.repeat(9999)[-4:], view.untyped_storage().resize_(0)][0],
        lambda x: x.to_sparse(),
        lambda x: x.to("meta"),
        lambda x: x.to(torch.float8_e5m2),
    ],
)
def test_tensors_whose_memory_is_not_their_values_are_refused(device, make):
    x, c = torch.ones(4, device=device), torch.zeros((), device=device)
    with pytest.raises(fusewire.InvalidError, match="'b'"):
        fusewire.parse(COUNTER).execute([x, make(x), c])
    assert c == 0


def test_a_host_tensor_of_rank_0_serves_as_a_scalar(device):
    x, scale = torch.ones(4, device=device), torch.tensor(3.0)
    assert define(lambda fd, x, s: x * s, x, scale).execute([x, scale])[0].tolist() == [3] * 4
    with fusewire.FusionDefinition() as fd:
        old = fd.from_pytorch(scale)
        fd.add_output(old + 1, old)
    fd.execute([scale], device="reference")
    assert scale == 4


def test_a_repro_script_makes_tensors_like_the_callers(device):
    x, scope = torch.ones(6, 8, device=device).bfloat16()[::2].T, {}
    exec(define(transposed_and_total, x).repro_script_for([x]), scope)
    (made,) = scope["inputs"]
    assert (made.stride(), made.dtype, made.device) == (x.stride(), x.dtype, x.device)


def test_the_first_array_chooses_the_kind():
    a, c = torch.ones(3), torch.zeros(())
    assert type(counter().execute([a.numpy(), a, c], device="reference")[0]) is np.ndarray
    assert c._version == 1
    assert type(counter().execute([a, a.numpy(), c.numpy()], device="reference")[0]) is torch.Tensor
    assert c == 2


def test_the_simulator_takes_tensors_and_pytorchs_nvrtc():
    a, c = torch.ones(5000), torch.zeros(())
    assert (counter().execute([a, a, c], device="sim")[0] == 2).all() and c == 1


def test_jax_arrays_are_read_and_made_but_never_updated(device):
    import jax

    if device == "cuda" and jax.default_backend() == "cpu":
        pytest.skip("this JAX has no CUDA plugin")
    host = np.arange(600_000, dtype=np.float32).reshape(600, 1000) % 7
    x = jax.device_put(host, jax.devices(device)[0])
    fd = define(transposed_and_total, x)
    for scale, (doubled, total) in [(scale, fd.execute([x * scale])) for scale in (1, 2, 3)]:
        assert isinstance(doubled, jax.Array) and doubled.devices() == x.devices()
        assert (np.asarray(doubled + 0) == 2 * scale * host).all()
        assert total == scale * (host.astype(float) - 6).sum()
    fd.validate([x[:9]])
    with pytest.raises(fusewire.AliasError, match="'c' cannot be updated"):
        fusewire.parse(COUNTER).execute([x[0], x[1], x[0, 0]])
