"""Whole models, unmodified from transformers and timm, with random weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers as hf
from torch import Tensor

Function = Callable[..., Tensor]

LLAMA_1B = dict(
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    head_dim=64,
    vocab_size=128256,
    tie_word_embeddings=True,
)
LLAMA_8B = LLAMA_1B | dict(
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    head_dim=128,
    tie_word_embeddings=False,
)
SMALL_BERT = dict(
    hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=2
)
SMALL_LLAMA = SMALL_BERT | dict(num_key_value_heads=1, head_dim=64, vocab_size=512)
SMALL_GPT2 = dict(n_layer=2, n_embd=128, n_head=2, vocab_size=512)
RESNET_STAGES = 3, 4, 6, 3


@dataclass(frozen=True)
class Setup:
    device: str
    small: bool = False  # so that it runs on a CPU in seconds
    layers: int | None = None

    def sizes(self, small: dict[str, int], depth: str = "num_hidden_layers") -> dict[str, int]:
        """Those that differ from the model's own."""
        return (small if self.small else {}) | ({depth: self.layers} if self.layers else {})


@dataclass(frozen=True)
class Model:
    function: Function  # what a user would hand to torch.compile
    step: Callable[[Function], list[Tensor]]  # runs one step with it, and gives what to compare
    state: Sequence[Tensor]  # the weights and the cache
    floor_bytes: int = 0  # for decoding: the weights that it multiplies by, and the live cache
    capturable: bool = False


def llama(sizes: dict[str, int], setup: Setup) -> Any:
    config = hf.LlamaConfig(**sizes | setup.sizes(SMALL_LLAMA))
    with torch.device(setup.device):
        return hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def decode(sizes: dict[str, int], batch: int, context: int, setup: Setup) -> Model:
    """One token after `context` others, in a static cache of twice that length."""
    context = 16 if setup.small else context
    model = llama(sizes, setup).eval().requires_grad_(False)
    c = model.config
    cache = hf.StaticCache(config=c, max_cache_len=2 * context)
    prompt = torch.randint(c.vocab_size, (batch, context), device=setup.device)
    with torch.no_grad():
        model(prompt, past_key_values=cache, logits_to_keep=1)
    token, position = prompt[:, -1:].clone(), torch.full((1, 1), context, device=setup.device)
    lengths = [layer.cumulative_length for layer in cache.layers]
    filled = [length.clone() for length in lengths]

    def function(token: Tensor, position: Tensor) -> Tensor:
        return model(token, position_ids=position, past_key_values=cache).logits

    def step(f: Function) -> list[Tensor]:
        torch._foreach_copy_(lengths, filled)  # rewinds the cache, so that all steps are alike
        with torch.no_grad():
            return [f(token, position)]

    cached = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
    weights = sum(m.weight.nbytes for m in model.modules() if isinstance(m, torch.nn.Linear))
    live = sum(tensor.nbytes for tensor in cached) // 2
    return Model(function, step, [*model.parameters(), *cached], weights + live, capturable=True)


def prefill(sizes: dict[str, int], batch: int, length: int, setup: Setup) -> Model:
    model = llama(sizes, setup).eval().requires_grad_(False)
    shape = batch, 16 if setup.small else length
    tokens = torch.randint(model.config.vocab_size, shape, device=setup.device)

    def function(tokens: Tensor) -> Tensor:
        return model(tokens, use_cache=False, logits_to_keep=1).logits

    def step(f: Function) -> list[Tensor]:
        with torch.no_grad():
            return [f(tokens)]

    return Model(function, step, [*model.parameters()], capturable=True)


def training(model: Any, loss: Function, *inputs: Tensor, autocast: bool = True) -> Model:
    """Forward and backward. It gives the loss and every gradient."""

    def step(f: Function) -> list[Tensor]:
        model.zero_grad()
        with torch.autocast(inputs[0].device.type, torch.bfloat16, enabled=autocast):
            value = f(*inputs)
        value.backward()
        return [value.detach(), *(p.grad for p in model.parameters() if p.grad is not None)]

    return Model(loss, step, [*model.parameters()])


def train_llama(sizes: dict[str, int], batch: int, length: int, setup: Setup) -> Model:
    model = llama(sizes, setup).train()
    shape = batch, 16 if setup.small else length
    tokens = torch.randint(model.config.vocab_size, shape, device=setup.device)
    return training(
        model, lambda t: model(t, labels=t, use_cache=False).loss, tokens, autocast=False
    )


def train_gpt2(setup: Setup) -> Model:
    sizes = setup.sizes(SMALL_GPT2, "n_layer")
    config = hf.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes)
    with torch.device(setup.device):
        model = hf.GPT2LMHeadModel(config).train()
        tokens = torch.randint(config.vocab_size, (2, 16) if setup.small else (8, 1024))
    return training(model, lambda t: model(t, labels=t, use_cache=False).loss, tokens)


def train_bert(setup: Setup) -> Model:
    """Its rows are padded to one length, so attention takes a mask."""
    sizes = setup.sizes(SMALL_BERT)
    config = hf.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)
    batch, length = (2, 16) if setup.small else (32, 512)
    with torch.device(setup.device):
        model = hf.BertForSequenceClassification(config).train()
        tokens, labels = torch.randint(30000, (batch, length)), torch.randint(2, (batch,))
        mask = (torch.arange(length) < torch.linspace(length / 4, length, batch)[:, None]).long()
    return training(
        model, lambda t, m, y: model(t, attention_mask=m, labels=y).loss, tokens, mask, labels
    )


def train_image(name: str, setup: Setup, **sizes: object) -> Model:
    import timm  # which the other models can do without

    model = timm.create_model(name, **sizes)
    model = model.to(setup.device, memory_format=torch.channels_last).train()
    images = torch.randn(2 if setup.small else 64, 3, 224, 224, device=setup.device)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (len(images),), device=setup.device)
    return training(
        model, lambda x, y: torch.nn.functional.cross_entropy(model(x), y), images, labels
    )


def train_vit(setup: Setup) -> Model:
    return train_image("vit_base_patch16_224", setup, **setup.sizes({}, "depth"))


def train_resnet(setup: Setup) -> Model:
    """`layers` limits the blocks of each stage."""
    stages = tuple(min(blocks, setup.layers or blocks) for blocks in RESNET_STAGES)
    return train_image("resnet50", setup, layers=stages)


MODELS: dict[str, Callable[[Setup], Model]] = {
    "decode_1b": partial(decode, LLAMA_1B, 1, 1024),
    "decode_1b_batch32": partial(decode, LLAMA_1B, 32, 1024),
    "decode_8b": partial(decode, LLAMA_8B, 1, 1024),
    "prefill_1b": partial(prefill, LLAMA_1B, 1, 4096),
    "train_1b": partial(train_llama, LLAMA_1B, 2, 2048),
    "train_gpt2": train_gpt2,
    "train_bert": train_bert,
    "train_vit": train_vit,
    "train_resnet": train_resnet,
}
