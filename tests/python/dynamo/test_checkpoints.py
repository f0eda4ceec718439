"""Pretrained models, as they are downloaded, generate eager's tokens."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, CompileConfig

import fusewire.dynamo

PROMPT = "The three laws of motion say that"


@pytest.fixture(
    scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def pretrained(request, device):
    """The model, a function that generates from it, and eager's tokens."""
    model = AutoModelForCausalLM.from_pretrained(request.param).to(device)
    prompt = AutoTokenizer.from_pretrained(request.param)(PROMPT, return_tensors="pt").to(device)

    def generate(**options):
        lengths = {"min_new_tokens": 20, "max_new_tokens": 20}
        return model.generate(**prompt, **lengths, do_sample=False, **options)[0].tolist()

    return model, generate


def require_compiled():
    report = fusewire.dynamo.report()
    assert report.fusions > 50 and report.share() > 0.9 and not report.eager_calls, str(report)


@pytest.mark.parametrize("cache", ["static", "dynamic"])
def test_a_compiled_forward_gives_eagers_tokens(pretrained, monkeypatch, cache):
    model, generate = pretrained
    options = {"cache_implementation": cache, "disable_compile": True}
    expected = generate(**options)
    monkeypatch.setattr(model, "forward", torch.compile(model.forward, backend="fusewire"))
    assert generate(**options) == expected
    require_compiled()


def test_a_compile_config_works_as_it_stands(pretrained):
    _, generate = pretrained
    expected = generate(cache_implementation="static", disable_compile=True)
    config = CompileConfig(backend="fusewire")
    config._compile_all_devices = True  # or transformers would compile only on a GPU
    assert generate(cache_implementation="static", compile_config=config) == expected
    require_compiled()
