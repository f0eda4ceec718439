"""bench/models.py, on small models."""

import json
import subprocess
import sys

import pytest
from fusions import ROOT

pytest.importorskip("transformers")
sys.path.append(str(ROOT / "bench"))

# The processes of the models run this too, since it is their main module.
WITH_FAULTS = f"""
import os, sys
sys.path.insert(0, {str(ROOT / "bench")!r})
import model_method, models, torch._dynamo

@torch._dynamo.register_backend
def crashing(graph, inputs):
    os._exit(7)

model_method.CONTENDERS["Inductor"] = {{"backend": "absent"}}
model_method.CONTENDERS["reduce-overhead"] = {{"backend": "crashing"}}
if __name__ == "__main__":
    models.main()
"""


def test_contenders_that_fail_or_crash_do_not_lose_the_others(device, tmp_path):
    (tmp_path / "faults.py").write_text(WITH_FAULTS)
    command = [sys.executable, tmp_path / "faults.py", "--only", "decode_1b", "--small"]
    command += ["--layers", "1", "--device", device, "--profile", "--json", tmp_path / "out.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" in done.stderr
    record = json.loads((tmp_path / "out.json").read_text())["decode_1b"]
    assert "absent" in record["Inductor"]["failure"]
    assert "status 7" in record["reduce-overhead"]["failure"]
    eager, ours = record["eager"], record["Fusewire"]
    assert 1e-3 < eager["error"] == record["f32"]["eager_error"] < 2e-2
    assert ours["error"] < 1.5 * eager["error"] and "ops compiled" in ours["report"]
    assert f"| failed | failed | {1e3 * ours['wall_seconds']:.2f} |" in done.stdout
    assert "| decode_1b, Fusewire | Calls | ms |" in done.stdout
    if device == "cuda":
        assert ours["kernels"] < eager["kernels"] and ours["peak_bytes"] > 0
        assert record["model"]["floor_seconds"] < ours["gpu_seconds"] < eager["wall_seconds"]


@pytest.mark.parametrize("name", ["decode_1b", "prefill_1b", "train_1b", "train_gpt2"])
def test_the_reference_is_in_f32_and_leaves_the_model_as_it_was(name):
    import torch
    from model_method import in_f32, relative_error
    from model_workloads import MODELS, Setup

    torch.manual_seed(0)
    model = MODELS[name](Setup("cpu", small=True))
    before, reference = model.step(model.function), in_f32(model)
    assert {tensor.dtype for tensor in reference} == {torch.float32}
    assert 1e-4 < relative_error(before, reference) < 2e-2
    assert all(map(torch.equal, before, model.step(model.function)))
    assert relative_error([3 * tensor for tensor in reference], reference) == pytest.approx(2, 1e-4)


def test_a_prompt_leaves_at_most_attention_to_pytorch(device):
    from fallbacks import report_of, unexpected

    report = report_of("prefill_1b", device)
    assert report.compiled.total() > 50 and not unexpected(report), str(report)
