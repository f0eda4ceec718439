import numpy as np
import pytest

import fusewire

# Each thread stores `value` at `out[tid * step]`.
PTX = """.version 8.0
.target sm_90
.address_size 64
.visible .entry fill(.param .u64 out, .param .u32 step, .param .f32 value) {
  .reg .b32 %r<3>;
  .reg .b64 %rd<3>;
  .reg .f32 %f;
  ld.param.u64 %rd0, [out];
  ld.param.u32 %r0, [step];
  ld.param.f32 %f, [value];
  mov.u32 %r1, %tid.x;
  mul.lo.u32 %r1, %r1, %r0;
  mul.wide.u32 %rd1, %r1, 4;
  add.u64 %rd2, %rd0, %rd1;
  st.global.f32 [%rd2], %f;
  ret;
}
"""


@pytest.mark.parametrize("scalars", [(1, 2.5), (np.int32(1), np.float32(2.5))])
def test_a_clean_kernel_fills_its_array(scalars):
    out = np.zeros(64, np.float32)
    run = fusewire.simulate(PTX, "fill", 1, (64, 1, 1), [out, *scalars])
    assert run.findings == [] and run.completed and (out == 2.5).all()


def test_a_race_and_a_stray_store_are_found():
    out = np.zeros(64, np.float32)
    (race,) = fusewire.simulate(PTX, "fill", (2,), (64,), [out, 1, 1.0]).findings
    assert (race.kind, race.argument) == ("race", "arg0")
    assert {site.block for site in race.sites} == {(0, 0, 0), (1, 0, 0)}
    (stray,) = fusewire.simulate(PTX, "fill", 1, 64, [out[:32], 1, 7.0]).findings
    assert stray.kind == "out-of-bounds" and out.tolist() == [7] * 32 + [1] * 32


@pytest.mark.parametrize(
    "change, words",
    [
        (dict(ptx="nonsense"), "1"),
        (dict(kernel="other"), "fill"),
        (dict(grid=0), "grid"),
        (dict(block=(1, 1, 1, 1)), "block"),
        (dict(args=[]), "takes 3 arguments"),
        (dict(args=[np.zeros(1), np.int64(1), 1.0]), "argument 1"),
        (dict(args=[np.zeros(1), 1 << 32, 1.0]), "argument 1"),
        (dict(args=["x", 1, 1.0]), "argument 0"),
    ],
)
def test_a_bad_launch_is_refused(change, words):
    launch = dict(ptx=PTX, kernel="fill", grid=1, block=1, args=[np.zeros(1), 1, 1.0])
    with pytest.raises(fusewire.InvalidError, match=words):
        fusewire.simulate(**launch | change)


# Copies a box of 256 bytes, from (4, 1) in `source` to the start of `target`.
COPY_BOX = """.version 8.0
.target sm_90
.address_size 64
.visible .entry copy(.param .align 64 .b8 source[128], .param .align 64 .b8 target[128]) {
  .reg .pred %p;
  .reg .b64 %map;
  .shared .align 256 .b8 box[256];
  .shared .b64 bar;
  mbarrier.init.shared.b64 [bar], 1;
  mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256;
  cvta.param.u64 %map, source;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [box], [%map, {4, 1}], [bar];
WAIT:
  mbarrier.try_wait.parity.shared.b64 %p, [bar], 0;
  @!%p bra WAIT;
  cvta.param.u64 %map, target;
  cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [box];
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group 0;
}
"""


def test_tensor_maps_view_strided_arrays():
    source = np.arange(96, dtype=np.float32).reshape(6, 16)[:, :10]
    target = np.ones((8, 8), np.float32)
    maps = [fusewire.TensorMap(array, (8, 8), swizzle_bytes=32) for array in (source, target)]
    assert fusewire.simulate(COPY_BOX, "copy", 1, 1, maps).findings == []
    assert (target == np.pad(source[1:, 4:], ((0, 3), (0, 2)))).all()


@pytest.mark.parametrize(
    "array, box, words",
    [
        (np.zeros((8, 8), np.float32), (), "one to five"),
        (np.zeros((8, 8), np.float32), (8,), "2 axes"),
        (np.zeros((8, 8), np.float32).T, (8, 8), "not contiguous"),
        (np.zeros((8, 9), np.float32), (8, 8), "stride on axis 1"),
    ],
)
def test_a_bad_tensor_map_is_refused(array, box, words):
    with pytest.raises(fusewire.InvalidError, match=words):
        fusewire.simulate(COPY_BOX, "copy", 1, 1, [fusewire.TensorMap(array, box)] * 2)
