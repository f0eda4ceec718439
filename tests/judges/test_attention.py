"""Attention on one device, against NumPy in f64. Each call must pass `run --check` too."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from attention import Call, random_call

# Every device takes these. Compiling is most of their cost.
CHOSEN = [
    Call(group=2, queries=70, keys=70, causal="top_left", layout="bshd", lse=True, batch=1),
    Call("f16", 3, 1, 4, 1, 150, 128, causal="bottom_right", lengths="i32", lse=True),
    Call("f32", depth=7, width=5, mask="bool", lengths="i64", named="BHGQKDV", group=3),
    Call("f64", depth=3, mask="f32", mask_axes="QK", causal="top_left", scale=-0.5, lse=True),
]
EMPTY = [
    Call(**{size: 0}, named=named, lse=True, lengths="i32", causal="bottom_right")
    for size in ("batch", "key_heads", "group", "queries", "keys", "depth", "width")
    for named in ("", "BHGQKDV")
]
SHORT = [2, 17, 64, 65]
LONG = [2, 17, 63, 64, 65, 127, 128, 129, 200, 256, 333, 640, 1000]
SWEEPS = dict(
    reference=[random_call(seed, SHORT) for seed in range(16)],
    cpu=[*EMPTY, *(random_call(seed, SHORT) for seed in range(16, 28))],
    sim=[call for call in EMPTY if call.keys == 0 and call.named],
    cuda=[*EMPTY, *(random_call(seed, LONG) for seed in range(200))],
)


def pytest_generate_tests(metafunc):
    if "call" in metafunc.fixturenames:
        metafunc.parametrize(
            "call", CHOSEN + SWEEPS[metafunc.config.getoption("--device")], ids=str
        )


@pytest.fixture(scope="session")
def runs(request, device, tmp_path_factory):
    def run(call, folder):
        return call.make_batch().failures(device, folder)

    items = [item for item in request.session.items if "call" in item.fixturenames]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield {
            call: pool.submit(run, call, tmp_path_factory.mktemp("attention"))
            for call in (item.callspec.params["call"] for item in items)
        }


def test_attention_agrees_with_numpy(runs, call):
    failures = runs[call].result()
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
