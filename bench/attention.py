"""Times attention on a GPU beside cuDNN, and a step of decoding beside its attention alone.

usage: python bench/attention.py [--shapes nine|others] [--portable], with the package installed
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from attention_problems import NINE, OTHERS, Attention, Problem
from method import markdown, require_close, rotated, seconds_per_call
from torch import Tensor
from torch.nn.attention import SDPBackend

import fusewire

# These kernels reach the card's power limit within a second, and its clock then swings and settles
# lower. So each is timed from rest, in turns, and once more when it has settled.
ROUNDS, REST_SECONDS, SETTLE_SECONDS = 3, 0.4, 1.0


def from_rest(contenders: Sequence[Attention], copies: Sequence[Sequence[Tensor]]) -> list[float]:
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, own in zip(contenders, times, strict=True):
            time.sleep(REST_SECONDS)
            own.append(seconds_per_call(contender, copies))
    return [statistics.median(own) for own in times]


def compare(problems: Sequence[Problem], portable: bool) -> None:
    peer = SDPBackend.FLASH_ATTENTION if portable else SDPBackend.CUDNN_ATTENTION
    plain_arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    rows, ratios = [], []
    for p in problems:
        pair = p.pytorch(peer), p.ours(plain_arch if portable else None)
        copies = rotated(p.inputs)
        expected, actual = (contender(*copies[0]).float() for contender in pair)
        error = float((actual - expected).norm() / expected.norm())
        assert error < 2**-7, f"{p} differs from PyTorch by {error}"
        theirs, ours = from_rest(pair, copies)
        settled = [seconds_per_call(contender, copies, SETTLE_SECONDS) for contender in pair]
        ratios.append((ours / theirs, settled[1] / settled[0]))
        rows.append(
            [
                *(p.batch, f"{p.heads}/{p.key_heads}", p.queries, p.keys, p.d),
                *("" if p.causal == "none" else "yes", p.dtype),
                *(f"{1e6 * theirs:.1f}", f"{1e6 * ours:.1f}", f"{p.flops() / ours / 1e12:.0f}"),
                *(f"{ratio:.2f}" for ratio in ratios[-1]),
            ]
        )
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    heading = ["Batch", "Heads / kv", "Queries", "Keys", "d", "Causal", "Dtype"]
    heading += ["Flash us" if portable else "cuDNN us", "Ours us", "TFLOP/s", "Ratio", "Settled"]
    print(markdown(heading, [*rows, ["Geometric mean", *[""] * 9, *means]]))


def time_decoding(p: Problem) -> None:
    step = fusewire.parse((Path(__file__).parents[1] / "examples" / "decode.fw").read_text())

    def inputs() -> list[Tensor]:
        q, keys, values = p.inputs()
        k, v = (torch.randn_like(keys[:, :, :1]) for _ in range(2))
        return [q, k, v, keys, values, torch.full((p.batch,), p.keys - 1)]

    copies, attend = rotated(inputs), p.ours()
    q, k, v, keys, values, _ = copies[0]
    (out,) = step.execute(copies[0])
    assert torch.equal(keys[:, :, -1:], k) and torch.equal(values[:, :, -1:], v)
    require_close("decoding", [out], [p.pytorch(SDPBackend.FLASH_ATTENTION)(q, keys, values)])
    alone = seconds_per_call(lambda *x: attend(x[0], x[3], x[4]), copies)
    whole = seconds_per_call(lambda *x: step.execute(x), copies)
    share = step.explain(copies[0])["workspace_bytes"] / (2 * keys.nbytes)
    print(
        f"Decoding {p.batch} x {p.keys} keys takes {1e6 * alone:.1f} us, and {1e6 * whole:.1f} us "
        f"with the append. Its workspace is {share:.2%} of the cache."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", choices=["nine", "others"], default="nine")
    parser.add_argument("--portable", action="store_true", help="that kernel, beside Flash")
    arguments = parser.parse_args()
    torch.set_default_device("cuda")
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}\n"
    )
    compare(NINE if arguments.shapes == "nine" else OTHERS, arguments.portable)
    time_decoding(NINE[-1])
    time_decoding(NINE[-1]._replace(batch=1, keys=2000))
