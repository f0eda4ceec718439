"""The commands, as a user meets them."""

import json

import numpy as np
import pytest
from command import COUNTER, EXAMPLES, fusewire, needs

ADD = "fusion f(x: f32[N, M], y: f32[N, M]) {\n  z = add(x, y)\n  update y = x\n  return z\n}\n"


def report(path, *words, status=0):
    return json.loads(fusewire("check", path, "--json", *words, status=status).stdout)


def test_reject_explains_the_counters_hazard():
    message = fusewire(
        "check", COUNTER, "--on-hazard", "reject", "--size", "N=100", status=1
    ).stderr
    assert "counter_axpy.fw:5:3: error: the update of 'c' would race" in message
    assert "iteration [] of the loop that stores 'c' writes c[]" in message
    assert (
        "counter_axpy.fw:3:10: note: iteration [99] of the loop that stores 'out' reads c[]"
        in message
    )
    assert "update c = step" in message and "step = add(c, 1.0)" in message
    assert "--on-hazard repair" in message


def test_json_has_the_verdict_and_its_witness():
    found = report(COUNTER)
    assert (found["kernels"], found["workspace_bytes"]) == (1, 4)
    (update,) = found["updates"]
    assert (update["target"], update["verdict"], update["repair"]) == ("c", "repaired", "semaphore")
    witness = update["witness"]
    assert witness["proved"] and witness["element"] == []
    assert (witness["read"]["line"], witness["write"]["line"]) == (3, 5)
    assert witness["read"]["iteration"] == [found["sizes"]["N"] - 1]
    assert report(COUNTER, "--on-hazard", "reject", status=1)["updates"][0]["verdict"] == "rejected"
    split = report(COUNTER, "--repair", "split")
    assert (split["kernels"], split["updates"][0]["repair"]) == (2, "split")


@pytest.mark.parametrize("name", ["add_bias", "sgd", "batch_norm"])
def test_the_usual_updates_are_safe(name):
    found = report(EXAMPLES / f"{name}.fw", "--on-hazard", "reject")
    assert {update["verdict"] for update in found["updates"]} == {"safe"}
    if name != "batch_norm":
        assert (found["kernels"], found["workspace_bytes"]) == (1, 0)


@pytest.mark.parametrize(
    "shapes, body",
    [
        ("x: f32[N], y: f32[M, K]", "add(x, reshape(y, shape=[-1]))"),
        ("x: f32[N], y: f32[M]", "add(slice(x, dim=0, start=7), y)"),
        ("x: f32[N], y: f32[1000]", "add(reshape(x, shape=[-1, 7, 1000]), y)"),
        ("x: f32[N, K], n: i64", "reshape(x, shape=[n, 3])"),
    ],
)
def test_default_sizes_meet_the_constraints(shapes, body):
    text = f"fusion f({shapes}) {{\n z = {body}\n return z\n}}"
    sizes = json.loads(fusewire("check", "-", "--json", text=text).stdout)["sizes"]
    assert min(sizes.values()) > 0


@pytest.mark.parametrize(
    "stage, words",
    [
        ("graph", "t1 = mul(b, step)"),
        ("segments", "read  c[]; ignores i0"),
        ("schedule", "aligned to 16 bytes"),
        ("kernel", "arrive"),
        ("cuda", "__syncthreads()"),
        ("dot", 'label="update"'),
        pytest.param("ptx", ".target sm_", marks=needs("sim")),
        pytest.param("llvm", "atomicrmw", marks=needs("cpu")),
    ],
)
def test_emit_prints_each_stage(stage, words):
    assert words in fusewire("emit", COUNTER, "--stage", stage).stdout


def test_emit_prints_the_plan_after_each_pass():
    refusal = fusewire("emit", COUNTER, "--after", "nothing", status=2).stderr
    passes = refusal.split("in order:")[1].split()
    assert len(passes) >= 19
    dumps = {name: fusewire("emit", COUNTER, "--after", name).stdout for name in passes}
    assert all(dumps.values())
    assert "step = add(c, 1.0)" in dumps["simplify"]
    assert "write %2 to c[]" in dumps["segment"]
    assert "race: kernel 0 reads c[]" in dumps["check_aliases"]
    assert [name for name in passes if "hazard: " in dumps[name]] == ["give_verdicts"]
    assert "in the last block" in dumps["repair_hazards"]
    assert "4 lanes" in dumps["schedule"] and "aligned to 16 bytes" in dumps["vectorize"]
    assert dumps[passes[-1]] == fusewire("emit", COUNTER, "--stage", "kernel").stdout
    judged = fusewire("emit", COUNTER, "--after=give_verdicts", "--on-hazard=reject")
    assert "hazard: " in judged.stdout
    fusewire("emit", COUNTER, "--after", "lower", "--on-hazard", "reject", status=1)


def test_no_hoist_leaves_the_counters_load_in_the_loop():
    def loads_before_loop(*words):
        kernel = fusewire("emit", COUNTER, "--stage", "kernel", "--device", "cpu", *words).stdout
        return kernel.index("load") < kernel.index("loop")

    assert loads_before_loop() and not loads_before_loop("--no-hoist")


@pytest.mark.parametrize(
    "line, column, cause",
    [
        ("z = add(x, y", 15, "expected ',' or ')'"),
        ("z = x + y", 7, "work on sizes only"),
        ("z = frobnicate(x)", 7, "unknown op 'frobnicate'"),
        ("z = add(x, w)", 14, "unknown name 'w'"),
        ("z = add(x, i)", 7, "the dtypes f32 and i32 do not match"),
        ("z = add(x, y)", 7, "the shapes [4] and [5] do not match"),
        ("z = add(i, 0.5)", 14, "i32"),
        ("z = sum(x, dims=[1])", 20, "axis"),
        ("z = sum(x, dimz=[0])", 14, "does not take 'dimz='"),
        ("z = reshape(x, shape=[3])", 7, "changes the element count"),
        ("x = neg(x)", 3, "use 'update'"),
        ("update neg(x) = x", 3, "only an input or a view of one"),
        ("update x = y", 3, "its destination is f32[4]"),
        ("z = é", 7, "character"),
    ],
)
def test_a_bad_definition_gets_its_place_and_cause(tmp_path, line, column, cause):
    path = tmp_path / "bad.fw"
    path.write_text(f"fusion f(x: f32[4], y: f32[5], i: i32[4]) {{\n  {line}\n}}\n")
    message = fusewire("check", path, status=2).stderr
    assert message.startswith(f"{path}:2:{column}: error: ") and cause in message.split("\n")[0]


@pytest.mark.parametrize(
    "words, cause",
    [
        (["check", "missing.fw"], "missing.fw"),
        (["check", COUNTER, "--size", "K=3"], "no size named 'K'"),
        (["check", COUNTER, "--size", "N=-1"], "whole number"),
        (["check", COUNTER, "--arch", "pentium"], "pentium"),
        (["check", COUNTER, "--repair", "hope"], "unknown repair"),
        (["emit", COUNTER, "--stage", "sass"], "unknown stage"),
        (["emit", COUNTER, "--stage", "cuda", "--after", "tile"], "not both"),
        (["run", COUNTER, "--unguarded"], "does not take --unguarded"),
        (["repro", COUNTER, "--format", "rs"], "unknown format"),
        (["launch"], "unknown command"),
    ],
)
def test_bad_usage_is_named(words, cause):
    assert cause in fusewire(*words, status=2).stderr


def test_two_writes_to_one_byte_are_bad_input():
    text = "fusion f(x: f32[8]) {\n update x = 1.0\n update slice(x, dim=0, start=7) = 2.0\n}"
    message = fusewire("check", "-", text=text, status=2).stderr
    assert ":3:2: error" in message and ":2:2: note" in message


def test_any_editors_file_is_ordinary_input():
    plain = COUNTER.read_text()
    odd = "\ufeff# Zähler, 计数器\r\n" + plain.replace("\n", "\r\n").replace("  ", "\t")
    graphs = {fusewire("emit", "-", "--stage", "graph", text=text).stdout for text in (plain, odd)}
    assert len(graphs) == 1
    assert (
        ":6:2: error" in fusewire("check", "-", "--on-hazard", "reject", text=odd, status=1).stderr
    )


def run_add(folder, status=0):
    inputs = [word for name in "xy" for word in ("--in", f"{name}={folder / name}.npy")]
    words = ["run", "-", "--device", "reference", "--out-dir", folder / "out", *inputs]
    return fusewire(*words, text=ADD, status=status)


def test_fortran_order_and_big_endian_files_are_ordinary_input(tmp_path):
    x, y = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    np.save(tmp_path / "y.npy", y.astype(">f4"))
    run_add(tmp_path)
    assert np.array_equal(np.load(tmp_path / "out/z.npy"), x + y)
    assert np.array_equal(np.load(tmp_path / "out/y.npy"), x)


@pytest.mark.parametrize(
    "y, length, cause",
    [
        (np.zeros((3, 4)), None, "the dtypes differ"),
        (np.zeros(12, np.float32), None, "the ranks differ"),
        (np.zeros((3, 5), np.float32), None, "axis 1 has 5 elements"),
        (np.zeros((3, 4), np.complex64), None, "c8"),
        (np.zeros((3, 4), np.float32), -1, "truncated"),
        (np.zeros((3, 4), np.float32), 40, "truncated"),
        (np.zeros((3, 4), np.float32), 0, "empty"),
    ],
)
def test_a_bad_array_is_named_and_nothing_is_written(tmp_path, y, length, cause):
    np.save(tmp_path / "x.npy", np.zeros((3, 4), np.float32))
    path = tmp_path / "y.npy"
    np.save(path, y)
    path.write_bytes(path.read_bytes()[:length])
    message = run_add(tmp_path, status=2).stderr
    assert f"{path}: " in message and cause in message.replace(str(path), "")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "device", [pytest.param(name, marks=needs(name)) for name in ("cpu", "sim")]
)
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.fw")), ids=lambda path: path.stem)
def test_the_examples_run(path, device):
    printed = fusewire("run", path, "--device", device, "--check", "--repeat", 2).stdout
    assert "matches the reference" in printed and "2 runs gave the same bits" in printed


@needs("sim")
def test_race_finds_the_counters_race_only_without_its_repair():
    words = ["race", COUNTER, "--size", "N=4096"]
    assert (
        "nothing orders these accesses to c[]" in fusewire(*words, "--unguarded", status=1).stdout
    )
    assert fusewire(*words).stdout.count("no findings") == 3


@needs("cpu")
def test_bench_counts_each_byte_once():
    printed = fusewire("bench", COUNTER, "--size", "N=1000", "--device", "cpu").stdout
    assert "traffic:   12008 bytes" in printed


def test_a_missing_back_end_is_named():
    words = ["run", COUNTER, "--device", "cpu"]
    assert "llvm-19-dev" in fusewire(*words, status=3, FUSEWIRE_LLVM_MODULE="/missing.so").stderr
    doctor = fusewire("doctor", status=None, FUSEWIRE_LLVM_MODULE="/missing.so")
    assert "/missing.so" in doctor.stdout


def test_check_gives_each_update_a_reason_and_a_cost():
    (halo,) = report(EXAMPLES / "smooth.fw", "--size", f"N={1 << 26}")["updates"]
    assert (halo["repair"], halo["repair_bytes"]) == ("halo", 2 * 4 * (1 << 26) // 2048)
    text = fusewire("check", EXAMPLES / "append.fw").stdout
    assert "update cache: safe: nothing reads its old value" in text
    assert "update length: repaired (semaphore) for 4 bytes of workspace: the last block" in text


@pytest.mark.parametrize("policy, label", [("repair", "repaired by pair"), ("reject", "rejected")])
def test_dot_draws_a_hazard_between_its_read_and_its_write(policy, label):
    text = fusewire("emit", EXAMPLES / "reverse.fw", "--stage", "dot", "--on-hazard", policy).stdout
    assert f'label="hazard: {label}"' in text and 'label="kernel 0"' in text
    assert "b0 -> h0" in text and "h0 -> b0" in text


def test_random_indices_are_in_range_through_a_table():
    body = "y = gather(x, gather(set(table), i, dim=0), dim=0)\nreturn y"
    text = f"fusion f(x: f32[8], table: i64[300], i: i64[50]) {{\n{body}\n}}\n"
    assert "y: f32[50]" in fusewire("run", "-", "--device", "reference", text=text).stdout


@pytest.mark.parametrize("device, repairs", [("sim", "barrier halo"), ("cpu", "pair split")])
def test_each_device_has_its_own_cheapest_repair(device, repairs):
    shifts = "".join(
        f"s{k + 1} = add(s{k}, slice(y, dim=0, start={k}, stop={k - 12}))\n" for k in range(12)
    )
    text = (
        "fusion f(x: f32[4096, 64], y: f32[1000000]) {\nupdate x = flip(x, dims=[1])\n"
        f"s0 = slice(y, dim=0, start=12)\n{shifts}update s0 = s12\n}}\n"
    )
    report = json.loads(fusewire("check", "-", "--json", "--device", device, text=text).stdout)
    assert [update["repair"] for update in report["updates"]] == repairs.split()


def test_an_index_out_of_range_is_a_finding_after_the_results():
    text = "fusion f(x: f32[4], i: i64) {\n  y = select(x, i, dim=0)\n  return y\n}\n"
    words = "run", "-", "--device", "reference"
    fusewire(*words, text=text)
    done = fusewire(*words, "--in", "i=4", text=text, status=1)
    assert "y: f32[] = 0.0" in done.stdout and ":2:7: error: an index was out" in done.stderr
