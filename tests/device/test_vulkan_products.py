"""Our products of 9 to 16 rows on Vulkan, alone and within libllama's graphs."""

from itertools import count

import gguf
import numpy as np
import pytest
from support import small_twins, tiny
from support.engines import running
from support.rollback import wander

from paceline.models.files import open_model
from paceline.native import gpu_kernels, vulkan_products
from paceline.native.gpu_kernels import GpuKernel
from paceline.native.graph import Graph


@pytest.fixture(autouse=True)
def only_on_vulkan(gpu):
    if not gpu.startswith("Vulkan"):
        pytest.skip("needs Vulkan")
    yield
    for kernel in GpuKernel:
        gpu_kernels.switch(gpu, kernel, 0)


@pytest.mark.parametrize("n_rows", [8, 9, 13, 16, 17])
@pytest.mark.parametrize("name", ["0.attn_qkv", "1.ffn_down_shexp", "0.ffn_up_exps", "1.ffn_down_exps"])
def test_a_product_agrees_with_floats(gpu, name, n_rows, tmp_path):
    weights = open_model(small_twins.qwen(tmp_path / "twin.gguf")).tensors[f"blk.{name}.weight"]
    n_used = 2 * ("_exps" in name)
    gpu_kernels.switch(gpu, GpuKernel.EXPERT_PRODUCTS if n_used else GpuKernel.PRODUCTS, 16)
    n_before = gpu_kernels.n_taken(gpu)
    found, _ = vulkan_products.multiply(gpu, weights, n_used, n_rows)
    assert (gpu_kernels.n_taken(gpu) > n_before) == (9 <= n_rows <= 16)
    floats = gguf.dequantize(weights.mapped(), weights.ggml_type).reshape(weights.shape[2::-1])
    rows, experts = vulkan_products.operands(weights, n_used, n_rows)
    expected = np.einsum("reok,rk->reo", floats[experts], rows) if n_used else rows @ floats[0].T
    np.testing.assert_allclose(found, expected.ravel(), atol=0.05)


@pytest.mark.parametrize("write", [tiny.hybrid, tiny.experts])
def test_logits_are_those_of_ggmls_products(write, gpu, tmp_path, monkeypatch):
    seconds = count()  # Ours is timed first.
    monkeypatch.setattr(Graph, "least_seconds", lambda *_: next(seconds))
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    model, logits = write(tmp_path / "tiny.gguf", quant=tiny.Q8_0), {}
    for kernels in ("auto", "ggml"):
        with running(model, kernels=kernels, slots=3, context_size=3072) as engine:
            n_before = gpu_kernels.n_taken(gpu)
            logits[kernels] = np.array([row for _, row in wander(engine.loaded.target, seed=0, n_passes=30)])
            assert (
                (gpu_kernels.n_taken(gpu) > n_before) == bool(engine.info.own_kernels) == (kernels == "auto")
            )
    errors = np.linalg.norm(logits["auto"] - logits["ggml"], axis=1) / np.linalg.norm(logits["ggml"], axis=1)
    assert (
        np.quantile(errors, 0.9) < 0.02
    )  # A few are larger, where rounding has changed the choice of experts.
