"""One block each of GPT-2, Llama and ResNet, and a training run that compares them with eager.

usage: python blocks.py [DEVICE]
"""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

import fusewire.dynamo

STEPS = 10
NOT_OURS = ["convolution", "attention_backward", "attention_for_cpu_backward"]


class Gpt2(nn.Module):
    shape = (4, 32, 256)

    def __init__(self, width=256):
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        parts = self.qkv(self.first(x)).split(x.shape[-1], -1)
        q, k, v = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in parts)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second(x)), approximate="tanh"))


class Llama(nn.Module):
    shape = (4, 32, 256)

    def __init__(self, width=256):
        super().__init__()
        self.first, self.second = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // 2, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)
        self.register_buffer("rates", 10000 ** -(torch.arange(8) / 8))

    def rotated(self, x):
        angles = torch.outer(torch.arange(x.shape[2], device=x.device), self.rates).repeat(1, 2)
        low, high = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

    def forward(self, x):
        h = self.first(x)
        q, k, v = (f(h).unflatten(-1, (-1, 16)).transpose(1, 2) for f in (self.q, self.k, self.v))
        k, v = (shared.repeat_interleave(2, 1) for shared in (self.rotated(k), v))
        seen = F.scaled_dot_product_attention(self.rotated(q), k, v, is_causal=True)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        h = self.second(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class ResNet(nn.Module):
    shape = (4, 8, 12, 12)

    def __init__(self):
        super().__init__()

        def layer(inputs, size, stride):
            return nn.Conv2d(inputs, 16, size, stride, size // 2, bias=False), nn.BatchNorm2d(16)

        self.main = nn.Sequential(*layer(8, 3, 2), nn.ReLU(inplace=True), *layer(16, 3, 1))
        self.shortcut = nn.Sequential(*layer(8, 1, 2))

    def forward(self, x):
        out = self.main(x)
        out += self.shortcut(x)
        return F.relu(out, inplace=True)


BLOCKS = {"gpt2": Gpt2, "llama": Llama, "resnet": ResNet}


def train(block, device, prepare, wrap, rank):
    model = prepare(wrap(block))
    # With the default eps, AdamW would blow up the rounding in a gradient that is really zero.
    optimizer = torch.optim.AdamW(block.parameters(), lr=3e-3, eps=1e-5, weight_decay=0.1)
    step, loss_of = prepare(optimizer.step), prepare(F.mse_loss)
    data, losses = torch.Generator().manual_seed(rank), []
    x = torch.randn(block.shape, generator=data).to(device)
    for _ in range(STEPS):
        out = model(x + 0.1 * torch.randn(block.shape, generator=data).to(device))
        loss = loss_of(out, torch.ones_like(out))
        optimizer.zero_grad()
        loss.backward()
        step()
        losses.append(loss.item())
    moments = [
        state[key] for state in optimizer.state.values() for key in ("exp_avg", "exp_avg_sq")
    ]
    return losses, block.state_dict(), moments


def compare(name, device, wrap=lambda block: block, rank=0, dynamic=None):
    """Gives the back end's report."""
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    torch.compiler.reset()
    fusewire.dynamo.reset_report()

    def fuse(function):
        is_model = isinstance(function, nn.Module)
        return torch.compile(function, backend="fusewire", dynamic=dynamic if is_model else None)

    block = BLOCKS[name]().to(device)
    expected = train(copy.deepcopy(block), device, lambda function: function, wrap, rank)
    torch.testing.assert_close(
        train(block, device, fuse, wrap, rank), expected, rtol=1e-4, atol=2e-5
    )
    assert expected[0][-1] < 0.97 * expected[0][0]
    report = fusewire.dynamo.report()
    assert report.compiled["aten.copy_.default"] >= 3 * len([*block.parameters()])
    assert report.share(NOT_OURS) >= 0.9 and not report.eager_calls, str(report)
    return report


if __name__ == "__main__":
    for name in BLOCKS:
        report = compare(name, *sys.argv[1:] or ["cpu"])
        print(f"{name}: {report.share(NOT_OURS):.1%} of what could be ours\n{report}")
