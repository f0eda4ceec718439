"""The hand-written kernels' own PTX in the simulator, as it is and with faults planted."""

import re

import pytest
from command import EXAMPLES, fusewire, needs
from problems import LONGER, MANY_TILES, SMALL, VARYING, attention, planting

pytestmark = needs("sim")
SIMULATE = "run", "-", "--device", "sim"
HOPPER = SMALL["hopper_128"][2]


@pytest.mark.parametrize("name", SMALL)
def test_a_kernel_is_right_and_has_no_finding_in_any_order(name):
    arch, _, text = SMALL[name]
    done = fusewire(*SIMULATE, "--arch", arch, "--check", "--repeat", 3, text=text)
    assert "matches the reference" in done.stdout and "3 runs gave the same bits" in done.stdout


@pytest.mark.parametrize("name", [*LONGER, "append"])
def test_longer_fusions_are_right(name):
    text = LONGER.get(name) or (EXAMPLES / "decode.fw").read_text()
    assert "matches the reference" in fusewire(*SIMULATE, "--check", text=text).stdout


RELEASE = "release(VALUES + values.stage);"
FINISH = "await_products<0>();\n            pin(out);\n            pin(weights);"
FAULTS = {
    "a stage released early": (
        f"{FINISH}\n            {RELEASE}",
        f"{RELEASE} {FINISH}",
        HOPPER,
        "race in",
    ),
    "one arrival too few": (
        "mbarrier_init(Block::empty(i), Block::WARPS)",
        "mbarrier_init(Block::empty(i), Block::WARPS - 1)",
        HOPPER,
        "invalid-mbarrier in",
    ),
    "one arrival too many": (
        "mbarrier_init(Block::full(i), 1)",
        "mbarrier_init(Block::full(i), 2)",
        HOPPER,
        "deadlock in",
    ),
    "no proxy fence": ("    proxy_fence();\n", "", MANY_TILES, "missing-proxy-fence"),
    "no wait for the scores": ("finish_scores<1>();", "finish_scores<2>();", HOPPER, "in-flight"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(tmp_path, fault):
    old, new, text, finding = FAULTS[fault]
    done = fusewire(*SIMULATE, text=text, status=1, **planting(old, new, tmp_path))
    assert finding in done.stdout + done.stderr


def test_repeat_names_the_heads_and_rows_that_vary(tmp_path):
    text = attention((1, 3, 128, 128), (1, 3, 100, 128))
    done = fusewire(*SIMULATE, "--repeat", 8, text=text, status=1, **planting(*VARYING, tmp_path))
    assert re.search(r"1 of \d+ heads: 1\n +16 of \d+ rows: 32-47\n", done.stdout), done.stdout
