"""`fd.ops.sdpfa_fwd`, against NumPy."""

import numpy as np
import pytest

import fusewire
from fusewire import DataType, FusionDefinition

RNG = np.random.default_rng(0)


def arrays(*batch, dtype=np.float32):
    shapes = (*batch, 4, 5, 8), (*batch, 2, 7, 8), (*batch, 2, 7, 6)
    return [RNG.standard_normal(shape).astype(dtype) for shape in shapes]


def expected(q, k, v, causal=False, scale=8**-0.5, bias=0):
    k, v = (x.astype(float).repeat(2, -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * scale + bias
    scores = np.where(np.tri(5, 7, dtype=bool) | (not causal), scores, -np.inf)
    lse = np.logaddexp.reduce(scores, -1)
    return np.exp(scores - lse[..., None]) @ v, lse


def define(inputs, call):
    with FusionDefinition() as fd:
        for result in call(fd, *map(fd.from_pytorch, inputs)):
            fd.add_output(result)
    return fd


def assert_gives(results, right, tolerance=1e-5):
    output, lse, seed, offset = results
    np.testing.assert_allclose(output, right[0], tolerance, tolerance)
    np.testing.assert_allclose(lse, right[1], 1e-5, 1e-5)
    assert (lse.dtype, seed.shape, offset.shape) == (np.float32, (2,), ())


@pytest.mark.parametrize(
    "call",
    [
        lambda fd, *x: fd.ops.sdpfa_fwd(*x, None, None, 0.0, True, 0.5),
        lambda fd, *x: fd.ops.sdpfa_fwd(*x, is_causal=True, scale=0.5),
        lambda fd, *x: fd.ops.sdpfa_fwd(*x, *map(fd.define_scalar, (0.0, True, 0.5))),
        lambda fd, *x: fd.ops.sdpfa_fwd(*x, None, True, 0.5),
        lambda fd, *x: fd.ops.sdpfa_fwd(*x, 0.0, is_causal=True, scale=0.5),
    ],
)
def test_both_orders_of_arguments(call):
    inputs = arrays(2)
    fd = define(inputs, call)
    assert_gives(fd.execute(inputs), expected(*inputs, causal=True, scale=0.5))
    scope = {"FusionDefinition": FusionDefinition, "DataType": DataType}
    exec(repr(fd), scope)
    with FusionDefinition() as again:
        scope["nvfuser_fusion"](again)
    assert again.fusion_ir() == fd.fusion_ir()


@pytest.mark.parametrize("batch", [(2,), (2, 3), (2, 1, 3)])
def test_a_bias_and_a_mask_broadcast_at_any_rank(batch):
    bias = RNG.standard_normal((*batch[:-1], 1, 4, 1, 7))
    mask = np.tri(5, 7, 1, dtype=bool)
    inputs = [*arrays(*batch), bias.astype(np.float32), mask]
    fd = define(inputs, lambda fd, *x: fd.ops.sdpfa_fwd(*x))
    assert_gives(fd.execute(inputs), expected(*inputs[:3], bias=np.where(mask, bias, -np.inf)))


@pytest.mark.parametrize("batch", [(3,), (2, 3)])
def test_keys_and_values_broadcast_along_the_batch_at_any_rank(batch):
    inputs = [arrays(*batch)[0], *arrays(*batch[:-1], 1)[1:]]
    fd = define(inputs, lambda fd, *x: fd.ops.sdpfa_fwd(*x))
    assert_gives(fd.execute(inputs), expected(*inputs))


def test_settings_may_come_with_each_call():
    def call(fd, *tensors):
        kinds = DataType.Double, DataType.Bool, DataType.Double
        return fd.ops.sdpfa_fwd(*tensors, *map(fd.define_scalar, kinds))

    inputs = arrays(2)
    fd = define(inputs, call)
    for causal, scale in (False, 0.3), (True, 0.3), (True, -1.0), (False, 0.3):
        assert_gives(fd.execute([*inputs, 0.0, causal, scale]), expected(*inputs, causal, scale))
    assert fd.compiled_kernels() >= 3
    with pytest.raises(fusewire.UnsupportedError, match="dropout_p is 0.25"):
        fd.execute([*inputs, 0.25, False, 1.0])
    with pytest.raises(fusewire.InvalidError, match="must be a number"):
        fd.execute([*inputs, 0.0, None, 1.0])


def test_a_computed_scale_rounds_nothing():
    def call(fd, *tensors):
        return fd.ops.sdpfa_fwd(
            *tensors, scale=fd.ops.reciprocal(fd.define_scalar(DataType.Double))
        )

    inputs = arrays(2, dtype=np.float16)
    results = define(inputs, call).execute([*inputs, 3.0])
    assert results[0].dtype == np.float16
    assert_gives(results, expected(*inputs, scale=1 / 3), tolerance=1e-3)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda fd, *x: fd.ops.sdpfa_fwd(*x, dropout_p=0.1), "does not support dropout"),
        (lambda fd, *x: fd.ops.sdpfa_fwd(*x, 0.1, False, None), "does not support dropout"),
        (lambda fd, *x: fd.ops.sdpfa_fwd(*x, 0.0, x[0]), "constants or scalar inputs"),
        (lambda fd, *x: fd.ops.sdpfa_fwd(*x, None, True, 0.5, True), "must be tensors"),
        (lambda fd, *x: fd.ops.sdpfa_fwd(*x, mask=x[0]), "must be Bool"),
        (lambda fd, *x: fd.ops.sdpfa_fwd(*x, bias=x[0] > 0), "must hold floats"),
        (lambda fd, *x: fd.ops.sdpfa_fwd(*x, scale=x[0]), "must be a scalar"),
        (lambda fd, *x: fd.ops.sdpfa_fwd(*(fd.ops.sum(t, [0]) for t in x)), "rank of 4 or more"),
    ],
)
def test_what_it_refuses(call, words):
    with pytest.raises(fusewire.InvalidError, match=f"sdpfa_fwd: .*{words}"):
        define(arrays(2), call)
