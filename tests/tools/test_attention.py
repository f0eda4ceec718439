"""Attention through the commands: its errors, verdicts, diagnoses and reproducers."""

import json
import re

import numpy as np
import pytest
from command import fusewire, needs
from reproducing import FAULTY, loadable, ops, reduce, run_script

INPUTS = (
    "q: f16[2, 6, 5, 8], k: f16[2, 3, 7, 8], w: f32[2, 3, 7, 8], n: i32[2], m: bool[5, 7], "
    "g: f16[2, G, 7, 8]"
)
EVERY_OPTION = """
fusion f(q: f32[B, 4, 9, 8], k: f32[B, 2, K, 8], m: bool[9, K], n: i64[B]) {
  o, l = attention(tanh(q), k, k, causal=bottom_right, scale=0.3, mask=m, key_lengths=n, lse=true)
  update q = o
  return l
}
call {
  size B = 3
  size K = 20
}
"""


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("q, k", "too few operands"),
        ("q, k, w", "the dtypes f16 and f32 do not match"),
        ("n, n, n", "attention takes floats, not i32"),
        ("q, k, reshape(k, shape=[6, 7, 8])", "each must be [batch, head, position, d]"),
        ("slice(q, dim=0, stop=1), k, k", "one batch size"),
        ("slice(q, dim=1, stop=4), k, k", "must be a multiple of those of k"),
        ("q, slice(k, dim=1, stop=0), slice(k, dim=1, stop=0)", "must be a multiple"),
        ("q, k, slice(k, dim=1, stop=1)", "equally many heads"),
        ("q, k, slice(k, dim=2, stop=6)", "equally many positions"),
        ("slice(q, dim=3, stop=4), k, k", "one head size"),
        ("q, k, k, causal=true", "expected none, top_left or bottom_right, but found 'true'"),
        ("q, k, k, scale=inf", "the scale must be finite"),
        ("q, k, k, scale=1e60", "the scale must be finite in f32"),
        ("q, k, k, scale=sum(w)", "the scale must be a literal"),
        ("q, k, k, key_lengths=cast(n, dtype=i8)", "must be i32 or i64"),
        ("q, k, k, key_lengths=3", "one element for each batch entry"),
        ("q, k, k, key_lengths=cat(n, n)", "one element for each batch entry: 4 is not 2"),
        ("q, k, k, n, key_lengths=n", "given key_lengths twice"),
        ("q, k, k, mask=cast(m, dtype=bf16)", "must be bool, f32 or of q's dtype"),
        ("q, k, k, mask=permute(m, dims=[1, 0])", "must broadcast to the scores, [2, 6, 5, 7]"),
        ("q, k, k, mask=expand(m, shape=[1, 1, 1, 5, 7])", "must broadcast to the scores"),
        ("q, k, k, lse=true", "the right side has 2 results"),
        ("q, k, k, dropout=0.1", "does not take 'dropout='"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    text = f"fusion f({INPUTS}) {{\n  o = attention({arguments})\n  return o\n}}\n"
    message = fusewire("check", "-", text=text, status=2).stderr
    assert ":2:" in message and cause in message


@pytest.mark.parametrize("heads, status", [(0, 2), (2, 0), (4, 2), (12, 2)])
def test_each_call_checks_a_named_number_of_key_heads(heads, status):
    text = f"fusion f({INPUTS}) {{\n  o = attention(q, g, g)\n  return o\n}}\n"
    done = fusewire("check", "-", "--size", f"G={heads}", text=text, status=status)
    assert ("must be a multiple" in done.stderr) == (status == 2)


def report(text, *words):
    return json.loads(fusewire("check", "-", "--json", *words, text=text).stdout)


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_its_operands_are_read_before_any_update(dtype, device):
    text = f"""fusion f(q: {dtype}[B, H, S, 64], m: f32[S, S], n: i32[B]) {{
      o, l = attention(q, q, q, mask=m, key_lengths=n, lse=true)
      update q = o
      update m = expand(sum(l, dims=[0, 1]), shape=[S, S])
      update n = cast(sum(l, dims=[1, 2]), dtype=i32)
    }}"""
    found = report(text, "--on-hazard", "reject", "--device", device)
    assert [update["verdict"] for update in found["updates"]] == ["safe"] * 3


@pytest.mark.parametrize(
    "shape, write, view",
    [
        ("2, 2, 512, 64", "index_copy({}, at, row, dim=2)", "{}"),
        ("2, 2, 512, 64", "scatter({}, spread, row, dim=2)", "{}"),
        (
            "2, 512, 2, 64",
            "index_copy({}, at, permute(row, dims=[0, 2, 1, 3]), dim=1)",
            "permute({}, dims=[0, 2, 1, 3])",
        ),
    ],
)
def test_appending_to_a_cache_takes_no_more_memory_than_attending_to_it(shape, write, view):
    def fusion(body, k, v):
        return f"""fusion f(q: bf16[2, 8, 1, 64], k: bf16[{shape}], v: bf16[{shape}],
                            row: bf16[2, 2, 1, 64], at: i64[1], n: i64[2]) {{
          spread = broadcast_in_dim(n, shape=[2, 2, 1, 64], broadcast_dims=[0])
          {body}
          o = attention(q, {view.format(k)}, {view.format(v)}, key_lengths=add(n, 1))
          return o
        }}"""

    lines = "\n".join(f"{x}2 = {write.format(x)}\nupdate {x} = {x}2" for x in "kv")
    appends = report(fusion(lines, "k2", "v2"), "--on-hazard", "reject")
    assert appends["workspace_bytes"] <= report(fusion("", "k", "v"))["workspace_bytes"] + 256


def test_random_key_lengths_lie_among_the_keys(tmp_path):
    text = """fusion f(q: f32[64, 1, 50, 1], n: i32[64]) {
      o = attention(q, q, q, key_lengths=n)
      return o, n
    }"""
    fusewire("run", "-", "--device", "reference", "--out-dir", tmp_path, text=text)
    lengths = np.load(tmp_path / "n.npy")
    assert (lengths.min(), lengths.max()) == (0, 50) and len(set(lengths)) > 20


@needs("cpu")
def test_a_mismatch_names_heads_and_rows_and_shrinks_to_plain_attention():
    faulty = dict(FUSEWIRE_LLVM_MODULE=FAULTY)
    words = ["run", "-", "--check", "--device", "cpu"]
    said = fusewire(*words, text=EVERY_OPTION, status=1, **faulty).stdout
    assert "attention on line 3, in\n    all 3 batch entries\n    all 4 heads\n" in said
    small = reduce(EVERY_OPTION.replace("update q = o", ""), "--device", "cpu", **faulty)
    assert len(ops(small)) <= 1 and not re.search("mask=|causal=|scale=|key_lengths=", small)
    fusewire(*words, text=small, status=1, **faulty)


def test_a_reproducer_keeps_every_option():
    once = fusewire("repro", "-", text=EVERY_OPTION).stdout
    assert fusewire("repro", "-", text=once).stdout == once
    words = ["run", "-", "--device", "reference"]
    assert fusewire(*words, text=once).stdout == fusewire(*words, text=EVERY_OPTION).stdout


@loadable
@needs("cpu")
def test_the_script_tells_right_attention_from_wrong(tmp_path):
    script = fusewire("repro", "-", "--format", "py", "--device", "cpu", text=EVERY_OPTION).stdout
    assert run_script(tmp_path, script).returncode == 0
    assert run_script(tmp_path, script, FUSEWIRE_LLVM_MODULE=FAULTY).returncode == 1
