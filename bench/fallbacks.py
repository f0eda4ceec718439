"""Lists the ops that each model leaves to PyTorch under torch.compile, forward and backward.

The models are small, so a CPU will do. The status is 1 if any op is left but convolution, attention
and grouped products.
"""

import argparse
import sys
from collections.abc import Callable

import torch
import transformers as hf
from model_workloads import MODELS, SMALL_LLAMA, Model, Setup, train_image, training

import fusewire.dynamo

EXPECTED = "convolution", "attention", "grouped_mm"  # in an op's name


def train_text(config: hf.PretrainedConfig, setup: Setup) -> Model:
    kind = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    with torch.device(setup.device):
        model = kind.from_config(config, dtype=torch.bfloat16).train()
        tokens = torch.randint(config.vocab_size, (2, 8))
    return training(
        model, lambda t: model(t, labels=t, use_cache=False).loss, tokens, autocast=False
    )


def train_mixtral(setup: Setup) -> Model:
    sizes = SMALL_LLAMA | setup.sizes({}) | dict(num_local_experts=4, output_router_logits=True)
    return train_text(hf.MixtralConfig(**sizes), setup)


def train_t5(setup: Setup) -> Model:
    sizes = dict(vocab_size=512, d_model=128, d_ff=256, num_heads=2, decoder_start_token_id=0)
    return train_text(hf.T5Config(**sizes | setup.sizes({}, "num_layers")), setup)


def train_mamba(setup: Setup) -> Model:
    return train_text(hf.MambaConfig(vocab_size=512, hidden_size=64, **setup.sizes({})), setup)


def train_swin(setup: Setup) -> Model:
    """The second block of a stage shifts its windows."""
    sizes = dict(embed_dim=16, depths=(2, 1), num_heads=(1, 2))
    return train_image("swin_tiny_patch4_window7_224", setup, **sizes)


ALL_MODELS: dict[str, Callable[[Setup], Model]] = MODELS | {
    "train_mixtral": train_mixtral,
    "train_t5": train_t5,
    "train_swin": train_swin,
    "train_mamba": train_mamba,
}


def report_of(name: str, device: str) -> fusewire.dynamo.Report:
    torch.compiler.reset()
    fusewire.dynamo.reset_report()
    model = ALL_MODELS[name](Setup(device, small=True, layers=1))
    model.step(torch.compile(model.function, backend="fusewire"))
    return fusewire.dynamo.report()


def unexpected(report: fusewire.dynamo.Report) -> list[str]:
    ops = (op for op, _ in report.fallbacks if not any(word in op for word in EXPECTED))
    return [*ops, *report.eager_calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ALL_MODELS, default=[*ALL_MODELS])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    given = parser.parse_args()
    has_failed = False
    for name in given.only:
        report = report_of(name, given.device)
        print(f"{name}: {report}", flush=True)
        has_failed |= bool(unexpected(report))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
