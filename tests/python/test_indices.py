"""Indices that are out of range, on every device."""

import copy
import pickle
import re
import subprocess
import sys

import pytest
import torch

import fusewire
from fusewire import _native
from fusewire.programs import Options, lack_of, program_for

APPEND = """fusion append(cache: f32[N, 2], at: i64[1], row: f32[1, 2]) {
  update cache = index_copy(cache, at, row, dim=0)
  update at = add(at, 1)
}"""


def test_a_full_cache_is_reported_once_and_keeps_its_rows(device):
    fusion = fusewire.parse(APPEND, path="append.fw")
    cache, row = torch.zeros(2, 2, device=device), torch.ones(1, 2, device=device)
    at = torch.zeros(1, dtype=torch.int64, device=device)
    for step in 1, 2:
        fusion.execute([cache, at, row * step])
    with pytest.raises(fusewire.OutOfRangeError, match="append.fw:2:18: error: an index was out"):
        fusion.execute([cache, at, row * 3])
        assert device == "cuda" and at.item() == 3  # which waits
        fusion.execute([cache, at, row * 4])
    assert cache.tolist() == [[1, 1], [2, 2]] and at.item() == 3
    fusion.raise_faults()


def test_a_fault_in_a_replayed_graph_can_be_asked_for(device):
    if device != "cuda":
        pytest.skip("graphs need a GPU")
    fusion = fusewire.parse(APPEND)
    inputs = [torch.zeros(2, 2), torch.zeros(1, dtype=torch.int64), torch.ones(1, 2)]
    inputs, graph = [tensor.cuda() for tensor in inputs], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fusion.execute(inputs)
    for _ in range(3):
        fusion.raise_faults()
        graph.replay()
        torch.cuda.synchronize()
    with pytest.raises(IndexError, match="in an earlier call"):
        fusion.raise_faults()


@pytest.mark.parametrize(
    "make",
    [
        lambda _: fusewire.parse(APPEND),
        copy.copy,
        copy.deepcopy,
        lambda f: pickle.loads(pickle.dumps(f)),
    ],
)
def test_a_fault_belongs_to_the_fusion_that_caused_it(device, make):
    guilty = fusewire.parse(APPEND)
    innocent = make(guilty)
    cache, row = torch.zeros(2, 2, device=device), torch.ones(1, 2, device=device)
    beyond, at = torch.tensor([7], device=device), torch.tensor([0], device=device)
    with pytest.raises(IndexError, match="7, for an axis of size 2"):
        try:
            guilty.execute([cache, beyond, row])
        finally:
            assert beyond.item() == 8  # which waits
            innocent.execute([cache, at, row])
            innocent.raise_faults()
        guilty.raise_faults()
    assert at.item() == 1 and cache.tolist() == [[1, 1], [0, 0]]
    assert (
        innocent.compiled_kernels()
        == guilty.compiled_kernels()
        == make(guilty).compiled_kernels()
        > 0
    )


def test_faults_that_nobody_collected_are_printed_at_exit(device):
    script = f"""
import gc, torch, fusewire
def call(fusion, at):
    cache, row = torch.zeros(2, 2, device={device!r}), torch.ones(1, 2, device={device!r})
    try:
        fusion.execute([cache, at, row])
    except IndexError:
        pass
places = [torch.tensor([index], device={device!r}) for index in (11, 22, 33, 44, 55)]
collected, dropped, captured, kept = (fusewire.parse({APPEND!r}) for _ in range(4))
call(collected, places[0])
call(dropped, places[1])
if {device == "cuda"}:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call(captured, places[2])
    del dropped, captured
    gc.collect()
    graph.replay()
    torch.cuda.synchronize()
    call(collected, places[3])  # which raises the earlier fault, and does not run
    torch.cuda._sleep(2_000_000_000)
call(kept, places[4])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed = sorted(re.findall(r"out of range: (\d+), for an axis of size 2", done.stderr))
    assert printed == (["22", "33", "55"] if device == "cuda" else []), done.stderr


@pytest.fixture(params=[None, "reference", "sim"])
def complaint(request, device):
    """Gives the message of a call's fault, on each back end."""
    if request.param and device != "cpu" or request.param == "sim" and lack_of("NVRTC"):
        pytest.skip("it needs host tensors, and the simulator needs NVRTC")

    def run(text, *inputs):
        fusion = fusewire.parse(text)
        with pytest.raises(fusewire.OutOfRangeError) as caught:
            fusion.execute([tensor.to(device) for tensor in inputs], device=request.param)
            torch.cuda.synchronize()
            fusion.raise_faults()
        return str(caught.value)

    return run


def read_complaint(message):
    """The line, the index and the size."""
    pattern = r":(\d+):.*an index was out of range: (-?\d+), for an axis of size (\d+)"
    return tuple(map(int, re.search(pattern, message).groups()))


def one_op(call, index_type="i64", comment=""):
    inputs = f"x: f32[2, N], at: {index_type}[2, M]"
    return f"fusion f({inputs}) {{\n  y = {call} {comment}\n  return y\n}}"


@pytest.mark.parametrize("index", [5, -6, 2**32 + 1, 2**63 - 1, -(2**63)])
def test_the_message_has_the_index_and_the_size(complaint, index):
    at = torch.zeros(2, 128, dtype=torch.int64)
    at[1, 77] = index
    message = complaint(one_op("gather(x, at, dim=1)"), torch.ones(2, 5), at)
    assert read_complaint(message) == (2, index, 5) and "y = gather(x, at, dim=1)" in message


@pytest.mark.parametrize(
    "call",
    ["index_select(x, at, dim=1)", "scatter(x, at, 1.0, dim=1)", "take_along_axis(x, at, dim=1)"],
)
def test_each_op_tells_of_a_narrow_index(complaint, call):
    at = torch.tensor([[0, -3, 2], [1, -4, 0]], dtype=torch.int32)
    assert read_complaint(complaint(one_op(call, "i32"), torch.ones(2, 3), at)) == (2, -4, 3)


def test_no_index_is_in_an_empty_axis(complaint):
    at = torch.zeros(2, 1, dtype=torch.int64)
    message = complaint(one_op("gather(x, at, dim=1)"), torch.ones(2, 0), at)
    assert read_complaint(message) == (2, 0, 0)


def test_of_many_faults_one_is_told_whole(complaint, request, device):
    text = """fusion f(x: f32[N], y: f32[M], i: i64[K], j: i64[K]) {
      a = index_select(x, i, dim=0)
      b = index_select(y, j, dim=0)
      c = add(a, b)
      return c
    }"""
    backend = request.node.callspec.params["complaint"]
    ramp = torch.arange(3000 if backend else 1 << 20)
    i, j = torch.where(ramp % 3 == 1, ramp + 100, 0), torch.where(ramp % 3 == 0, -ramp - 100, 0)
    line, index, size = read_complaint(complaint(text, torch.ones(7), torch.ones(9), i, j))
    assert size == {2: 7, 3: 9}[line] and index != 0 and index in {2: i, 3: j}[line]
    assert line == 2 or backend == "sim" or device == "cuda"  # the host tells of the first op


@pytest.mark.parametrize("host", ["cpu", "reference"])
def test_the_host_tells_of_the_op_that_comes_first_in_the_text(host):
    if host == "cpu" and (lack := lack_of("LLVM")):
        pytest.skip(lack)
    fusion = fusewire.parse(
        "fusion f(x: f32[N], i: i64[1], j: i64[1]) {\n"
        "  update x = index_copy(x, i, index_select(x, j, dim=0), dim=0)\n}"
    )
    with pytest.raises(IndexError, match=":2:14: error: an index was out of range: 7,"):
        fusion.execute([torch.ones(3), torch.tensor([7]), torch.tensor([9])], device=host)


def test_a_long_line_keeps_its_comment(complaint):
    text = one_op(f"gather(x, at,{' ' * 300}dim=1)", comment="# model.py:12: t[i]")
    message = complaint(text, torch.ones(2, 3), torch.full((2, 1), 3))
    assert "... # model.py:12: t[i]\n" in message and " " * 200 not in message


# Assertions

COMMENT = r"""# model.py:12: w["%s %n 100%"].copy_(t['\n', i]) ??/ */ é→ """ + "\\"
ASSERTING = one_op("gather(x, at, dim=1)", comment=COMMENT)


def program(text, **options):
    return program_for(_native.Graph("<fusion>", text), text, Options(**options))


@pytest.mark.parametrize("backend", ["auto", "reference", "sim"])
def test_the_host_raises_where_a_gpu_would_assert(backend):
    if lack := {"auto": lack_of("LLVM"), "sim": lack_of("NVRTC")}.get(backend):
        pytest.skip(lack)
    with pytest.raises(IndexError, match=re.escape(COMMENT)):
        program(ASSERTING, asserts=True, backend=backend).run(
            [torch.ones(2, 3), torch.full((2, 1), 3)]
        )


def test_assertions_leave_other_kernels_alone():
    text = one_op("add(x, 1.0)")
    plain, asserting = (
        program(text, asserts=on).look(None, "emit", "cuda") for on in (False, True)
    )
    assert plain == asserting and "assert" not in asserting


@pytest.mark.parametrize("comment", [COMMENT, "# " + "é" * 5000])
def test_an_assertion_quotes_its_line_and_fires_once(comment):
    if lack := lack_of("NVRTC"):
        pytest.skip(lack)
    text = one_op("gather(x, at, dim=1)", comment=comment).replace("N]", "3]").replace("M]", "500]")
    ptx = program(text, asserts=True, arch="sm_90a").look(None, "emit", "ptx")
    strings = [bytes(map(int, s.split(","))) for s in re.findall(r"\] = \{([\d, ]+)\}", ptx)]
    quoted = comment if comment == COMMENT else comment[:201] + "..."
    assert f"y = gather(x, at, dim=1) {quoted}" in [s.rstrip(b"\0").decode() for s in strings]
    for index in 2, 3:
        arguments = [torch.full((2, 500), index), torch.ones(2, 3), torch.empty(2, 500)]
        run = fusewire.simulate(ptx, "fw_f_k0", 4, 512, arguments)
        assert [finding.kind for finding in run.findings] == ["trap"] * (index == 3)


@pytest.mark.parametrize("index", [3, -(2**63)])
def test_a_gpu_asserts_with_one_line(device, index):
    if device != "cuda":
        pytest.skip("assertions need a GPU")
    script = f"""
import torch
from fusewire import _native
from fusewire.programs import Options, program_for
text = {ASSERTING!r}
run = program_for(_native.Graph("<fusion>", text), text, Options(asserts=True)).run
x, at = torch.ones(2, 3, device="cuda"), torch.full((2, 1 << 22), -3, device="cuda")
print(run([x, at])[0].min().item(), flush=True)
run([x, at.fill_({index})])
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert done.stdout == "1.0\n" and "device-side assert triggered" in done.stderr, done.stderr
    (line,) = [line for line in done.stderr.splitlines() if "Assertion `" in line]
    assert read_complaint(line) == (2, index, 3) and COMMENT in line


@pytest.mark.parametrize("where", [None, "sim", "reference"])
def test_without_wrap_a_negative_index_is_out_of_range_and_wins_no_element(device, where):
    fusion = fusewire.parse("""fusion strict(x: f32[N], y: f32[N], read: f32[2], i: i32[2]) {
      update read = index_select(x, i, dim=0, wrap=false)
      update y = index_copy(y, i, 7.0, dim=0, wrap=false)
    }""")
    with torch.device("cpu" if where else device):
        inputs = [torch.ones(3), torch.ones(3), torch.ones(2), torch.tensor([2, -1]).int()]
    with pytest.raises(IndexError, match="range: -1, for an axis of size 3"):
        fusion.execute(inputs, device=where)
        inputs[1].tolist()  # which waits
        fusion.raise_faults()
    assert inputs[1].tolist() == [1, 1, 7] and inputs[2].tolist() == [1, 0]


@pytest.mark.parametrize("where", [None, "sim", "reference"])
@pytest.mark.parametrize(
    ("row", "column", "fault"), [(2, 0, "2, for an axis of size 2"), (1, -4, "-4, for .* size 3")]
)
def test_each_of_several_indices_is_held_to_its_own_axis(device, where, row, column, fault):
    fusion = fusewire.parse("""fusion pairs(x: f32[N, M], read: f32[2], i: i32[2], j: i64[2]) {
      update x = index_copy(x, i, j, 7.0, dims=[0, 1])
      update read = index_select(x, j, i, dims=[1, 0])
    }""")
    with torch.device("cpu" if where else device):
        indices = torch.tensor([-1, row]).int(), torch.tensor([1, column])
        inputs = [torch.ones(2, 3), torch.ones(2), *indices]
    with pytest.raises(IndexError, match=f"range: {fault}"):
        fusion.execute(inputs, device=where)
        inputs[0].tolist()  # which waits
        fusion.raise_faults()
    assert inputs[0].tolist() == [[1, 1, 1], [1, 7, 1]] and inputs[1].tolist() == [1, 0]


@pytest.mark.parametrize("where", [None, "sim"])
def test_a_chain_of_scatters_lands_in_order_with_no_copy(device, where):
    fusion = fusewire.parse("""fusion chain(x: f32[3, 500], i: i64[2], j: i64[2]) {
      before = sum(x)
      y = index_copy(x, i, j, add(index_select(x, i, j, dims=[0, 1]), 1), dims=[0, 1], unique=true)
      between = sum(y)
      z = index_copy(y, j, mul(index_select(y, i, dim=1), 3), dim=1, unique=true)
      after = sum(z)
      update x = z
      return before, between, after
    }""")
    with torch.device("cpu" if where else device):
        inputs = [torch.ones(3, 500), torch.tensor([0, 1]), torch.tensor([1, 2])]
    assert fusion.explain(inputs)["workspace_bytes"] < 4 * 1500
    sums = fusion.execute(inputs, device=where)
    assert [x.item() for x in sums] == [1500, 1502, 1515]
    assert inputs[0][:, :4].tolist() == [[1, 3, 6, 1], [1, 3, 3, 1], [1, 3, 3, 1]]
