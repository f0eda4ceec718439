"""What eager refuses is refused under torch.compile, and has eager's effects."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from compiling import compiled

import fusewire.dynamo


@pytest.fixture
def on_a_cpu(device):
    if device != "cpu":
        pytest.skip("a GPU asserts instead")


FAULTS = {
    "subscript": lambda t, i: t[i],
    "two_subscripts": lambda t, i: t[i, i % 2][:, None],
    "embedding": lambda t, i: F.embedding(i, t),
    "gather": lambda t, i: t.gather(0, i[:, None].expand(2, 3)),
    "loss": lambda t, i: F.cross_entropy(t[:2], i),
    "one_hot": lambda t, i: F.one_hot(i, 3),
    "unused": lambda t, i: (t.index_select(0, i), 1)[1],
    "partly_used": lambda t, i: t[i][0],
    "indexed_update": lambda t, i: t.index_fill_(0, i.flip(0), 7).sum(),
    "accumulation": lambda t, i: t.index_add(0, i, t[:2]).sum(),
    "left_to_pytorch": lambda t, i: t.index_reduce(0, i, t[:2], "prod").sum(),
    "take": lambda t, i: t.take(i).sum(),
    "index_from_an_update": lambda t, i: t[i.add_(0)],
    "index_from_an_index": lambda t, i: t[torch.arange(3)[i]],
    "quotient": lambda t, i: (i // (i - 9))[:, None],
    "remainder": lambda t, i: (7 % (i - 9))[:, None],
    "assertion": lambda t, i: torch._assert_async((i < 9).all()) or 1,
    "assertion_with_text": lambda t, i: torch._assert_async((i < 9).all(), "too large") or 1,
    "probability": lambda t, i: F.binary_cross_entropy(i / 8, t[0, :2] * 0),
    "cholesky": lambda t, i: torch.linalg.cholesky((8.0 - i).diag()).sum(),
}


@pytest.mark.parametrize("name", FAULTS)
def test_updates_before_a_fault_land_and_the_rest_do_not(on_a_cpu, name):
    def function(before, at, after, table, index):
        before.add_(1)
        after[0] = 3
        at.copy_(FAULTS[name](table, index) + at)
        after.mul_(2)
        before.add_(1)

    def effects(run, last):
        arguments = [*torch.ones(3, 2, 3), torch.ones(3, 3), torch.tensor([0, last])]
        try:
            run(*arguments)
        except (IndexError, RuntimeError) as error:
            return type(error), [x.tolist() for x in arguments]
        return object, [x.tolist() for x in arguments]

    fused = compiled(function)
    for last in 1, 9, 2:
        (raised, memory), (wanted, expected) = effects(fused, last), effects(function, last)
        assert issubclass(raised, wanted) and (wanted is object) == (raised is object) == (last < 9)
        torch.testing.assert_close(memory, expected)
    assert fusewire.dynamo.report().fusions and not fusewire.dynamo.report().eager_calls


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("bad", [9, -1])
def test_the_message_has_the_index_the_size_and_the_line(on_a_cpu, bad, requires_grad):
    def function(table, index):
        return F.embedding(index, table) * 2

    line = function.__code__.co_firstlineno + 1
    wanted = rf"index {bad} .* size 3, at .*errors.py:{line}: return F.embedding\(index, table\)"
    with pytest.raises(IndexError, match=wanted):
        compiled(function)(torch.ones(3, 2, requires_grad=requires_grad), torch.tensor([0, bad]))


def test_a_divisor_that_is_a_number(on_a_cpu):
    fused, x = compiled(lambda x, n: x % n + x // n, dynamic=True), torch.arange(4)
    assert fused(x, 3).tolist() == [0, 1, 2, 1]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fused(x, 0)


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        (torch.float16, lambda x: x.masked_fill(x > 0, -1e9)),
        (torch.float16, lambda x: x.masked_fill_(x > 0, -1e9) + 1),
        (torch.float16, lambda x: x.masked_fill(x > 0, -torch.inf)),
        (torch.float16, lambda x: torch.full_like(x, 1e5)),
        (torch.float16, lambda x: x.clamp(max=1e9)),
        (torch.float16, lambda x: torch.where(x > 0, x, -1e9)),
        (torch.float16, lambda x: F.pad(x, (1, 1), value=-1e9)),
        (torch.float16, lambda x: x.add(x, alpha=1e9)),
        (torch.float16, lambda x: (x < 1e9, x * 1e9, x + 1e9)),
        (torch.float16, lambda x: x.__setitem__(0, 1e9) or x),
        (torch.float32, lambda x: x.fill_(1e39)),
        (torch.uint8, lambda x: x.fill_(300)),
        (torch.uint8, lambda x: x.masked_fill(x > 0, -1)),
        (torch.int8, lambda x: x.index_fill(0, x.long(), 200)),
        (torch.int32, lambda x: x.clamp(min=-(2**40))),
    ],
)
def test_a_number_is_refused_where_eager_refuses_it(device, dtype, function):
    def outcome(run):
        try:
            return run(torch.ones(4, dtype=dtype, device=device))
        except RuntimeError as error:
            assert "overflow" in str(error)
            return -1

    torch.testing.assert_close(
        outcome(torch.compile(function, backend="fusewire")), outcome(function)
    )


def test_an_integer_to_a_negative_power_is_refused(device):
    with pytest.raises(RuntimeError, match="negative integer powers"):
        compiled(lambda x: x**-1)(torch.ones(2, dtype=torch.int64, device=device))


def test_a_number_is_refused_once_it_grows(device):
    fused = compiled(lambda x, n: x.masked_fill(x > 0, n), dynamic=True)
    x = torch.ones(4, dtype=torch.int8, device=device)
    assert fused(x, 100).tolist() == [100] * 4
    with pytest.raises(RuntimeError, match="overflow"):
        fused(x, 300)


SCRIPT = """
import torch
import torch.nn.functional as F

@torch.compile(backend="fusewire")
def function(table, index):
    return {} * 2

table = torch.ones(3, 4, device="cuda")
function(table, torch.tensor([0, 1], device="cuda")).cpu()
print("sound", flush=True)
function(table, torch.tensor([0, {}], device="cuda")).cpu()
"""


@pytest.mark.parametrize(
    ("lookup", "bad", "words"),
    [
        ("table[index]", 77, ["77, for an axis of size 3", "script.py:7: return table[index] * 2"]),
        ("F.embedding(index, table)", -1, ["-1, for an axis of size 3", "script.py:7"]),
        ("(torch._assert_async((index < 3).all()) or table)", 77, []),
    ],
)
def test_a_gpu_asserts(device, tmp_path, lookup, bad, words):
    if device != "cuda":
        pytest.skip("it needs a GPU")
    (tmp_path / "script.py").write_text(SCRIPT.format(lookup, bad))
    ran = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert ran.returncode != 0
    for word in "sound", "device-side assert triggered", *words:
        assert word in ran.stdout + ran.stderr


@pytest.mark.parametrize(
    "keywords",
    [
        *({"mode": mode} for mode in torch._inductor.list_mode_options()),
        {"options": {"max_autotune": True, "triton.cudagraphs": True, "epilogue-fusion": False}},
        {"options": {"guard_filter_fn": lambda guards: [True for _ in guards]}},
    ],
)
def test_inductors_modes_and_options_are_accepted(device, keywords):
    assert compiled(lambda x: x + 1, **keywords)(torch.ones(1, device=device)) == 2
    assert fusewire.dynamo.report().fusions == 1


def test_a_name_is_accepted_and_a_misspelt_option_is_not(device):
    graph = torch.fx.symbolic_trace(lambda x: (x + 1,))
    x = torch.ones(1, device=device)
    assert fusewire.dynamo.backend(graph, [x], name="step")(x) == (2,)
    assert fusewire.dynamo.report().fusions == 1
    with pytest.raises(Exception, match="no option 'fallback_randm'"):
        compiled(lambda x: x + 1, options={"fallback_randm": True})(torch.ones(1))
