"""Which kernels attention gets, and what they cost. Nothing runs here."""

import json

import pytest
from command import EXAMPLES, fusewire, needs
from problems import BOTTOM, SMALL, attention, compile_cubin, kernels_of

DECODE = (EXAMPLES / "decode.fw").read_text()
SHAPE = 2, 4, 300, 128


def report(text, *words):
    return json.loads(fusewire("check", "-", "--json", *words, text=text, status=None).stdout)


def sizes(**values):
    return [word for name, x in values.items() for word in ("--size", f"{name}={x}")]


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90", "sm_90a", "sm_100a", "sm_120"])
def test_each_gpu_has_a_kernel(arch):
    kernel = dict(sm_90a="attention_hopper", sm_100a="attention_tmem").get(
        arch, "attention_portable"
    )
    assert kernels_of(attention(SHAPE, SHAPE), "--arch", arch) == [kernel]
    assert kernels_of(attention((2, 4, 16, 128), SHAPE), "--arch", arch) == ["attention_decode"]


@pytest.mark.parametrize(
    "text",
    [
        attention(SHAPE, SHAPE, "f32"),
        attention((2, 4, 300, 96), (2, 4, 300, 96)),
        attention(SHAPE, (2, 4, 0, 128)),
        attention((1, 8, 1, 128), (1, 8, 2**26 + 1, 128)),
        attention(SHAPE, SHAPE, options="scale=-1"),
        attention(SHAPE, SHAPE, options="mask=gt(iota(length=K), 5)"),
    ],
    ids=["dtype", "head size", "no keys", "huge", "scale", "mask"],
)
def test_the_rest_is_spelled_out(text):
    assert set(kernels_of(text)) <= {"generated", "cuBLASLt"}


@pytest.mark.parametrize(
    "view, copied",
    [
        ("strides=[153600, 128, 512, 1]", False),
        ("offset=512, strides=[460800, 128, 1536, 1]", False),
        ("strides=[0, 0, 128, 1]", False),
        ("offset=4", True),
        ("strides=[160000, 40000, 132, 1]", True),
        ("strides=[153600, 38400, -128, 1]", True),
        ("strides=[153600, 38400, 1, 300]", True),
    ],
)
def test_only_what_tma_cannot_read_is_copied(view, copied):
    text = attention(SHAPE, SHAPE, call=f"  tensor k = view(pool, {view})\n")
    assert kernels_of(text) == ["generated"] * copied + ["attention_hopper"]
    assert report(text)["workspace_bytes"] == 4 + copied * 2 * 2 * 4 * 300 * 128


@pytest.mark.parametrize("group, d", [(1, 64), (4, 128), (8, 64), (32, 256)])
@pytest.mark.parametrize("keys", [300, 513, 1025, 8192, 100_001])
def test_a_step_of_decoding_copies_no_cache(group, d, keys):
    words = sizes(B=16, G=8, H=8 * group, D=d, S=keys)
    assert kernels_of(DECODE, *words)[:2] == ["generated", "attention_decode"]
    found = report(DECODE, "--on-hazard", "reject", *words)
    assert [update["verdict"] for update in found["updates"]] == ["safe", "safe"]
    assert found["kernels"] <= 3
    assert found["workspace_bytes"] < 0.01 * (2 * 16 * 8 * keys * d * 2)


@needs("sim")
@pytest.mark.parametrize(
    "cache, keys, values",
    [
        ("[1, 700, 2, 64]", "slice(by_head, dim=1, stop=1)", "slice(by_head, dim=1, start=1)"),
        (
            "[2, 700, 1, 64]",
            "slice(by_head, dim=0, start=1)",
            "flip(slice(by_head, dim=0, stop=1), dims=[1])",
        ),
    ],
    ids=["heads", "batch"],
)
def test_nor_does_appending_through_views(cache, keys, values):
    text = f"""fusion f(q: bf16[1, 1, 1, 64], cache: bf16{cache}, at: i64[1]) {{
      by_head = permute(cache, dims=[0, 2, 1, 3])
      keys = {keys}
      values = {values}
      new_keys = index_copy(keys, at, q, dim=2)
      new_values = index_copy(values, at, neg(q), dim=2)
      out = attention(q, new_keys, new_values)
      update keys = new_keys
      update values = new_values
      return out
    }}"""
    assert report(text, "--on-hazard", "reject")["workspace_bytes"] < 0.01 * 2 * 700 * 64 * 2
    fusewire("run", "-", "--device", "sim", "--check", text=text)


@pytest.mark.parametrize(
    "body, verdict",
    [
        ("update x = attention(x, x, x)", "safe"),
        ("y = mul(x, 2)\n  update x = add(attention(y, y, y), flip(y, dims=[2]))", "rejected"),
        ("y = attention(x, x, x)\n  update x = flip(y, dims=[2])\n  return y", "safe"),
    ],
)
def test_a_verdict_does_not_depend_on_the_kernel(body, verdict):
    text = f"fusion f(x: bf16[2, 2, S, D]) {{\n  {body}\n}}\n"
    for words in sizes(S=300, D=64), sizes(S=3, D=64), sizes(S=300, D=48):
        assert report(text, "--on-hazard", "reject", *words)["updates"][0]["verdict"] == verdict


@needs("sim")
@pytest.mark.parametrize("d", [64, 128, 256])
def test_hopper_neither_spills_nor_waits_for_each_product(tmp_path, d):
    text = attention((2, 4, 300, d), (2, 2, 300, d), options=BOTTOM, lengths=True)
    log = compile_cubin(text, "sm_90a", tmp_path / "kernel.cubin")
    assert " 0 bytes spill stores" in log and "(C75" not in log, log


@pytest.mark.parametrize("name", SMALL)
def test_the_small_problems_reach_their_kernels(name):
    arch, kernels, text = SMALL[name]
    assert kernels_of(text, "--arch", arch) == kernels
