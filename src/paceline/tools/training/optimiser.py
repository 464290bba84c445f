"""One-sided SOAP (Vyas and others, 2024): Adam, along the principal directions of a matrix's inputs.

A model's rows are far from round, so this needs several times fewer steps than Adam. torch's Muon does a
like job in bfloat16, which most CPUs are very slow at.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _VARIANCE_MEMORY, _COVARIANCE_MEMORY = 0.9, 0.98, 0.9
_STEPS_PER_COVARIANCE, _STEPS_PER_BASIS = 4, 32


class Soap(torch.optim.Optimizer):
    """A matrix's inputs are taken in blocks of about `block_size`. A vector gets plain Adam."""

    def __init__(self, parameters: Iterable[Tensor], block_size: int, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self._block_size, self._weight_decay = block_size, weight_decay

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weights in group["params"]:
            state = self.state[weights]
            state["n_steps"] = state.get("n_steps", 0) + 1
            if weights.ndim == 1:
                weights.sub_(_adam(weights.grad, state), alpha=group["lr"])
                continue
            gradient = self._in_blocks(weights.grad)
            _follow_directions(gradient, state)
            change = _adam(gradient @ state["basis"], state)
            self._in_blocks(weights).baddbmm_(
                change, state["basis"].mT, beta=1 - group["lr"] * self._weight_decay, alpha=-group["lr"]
            )

    def _in_blocks(self, matrix: Tensor) -> Tensor:
        most = max(1, round(matrix.shape[1] / self._block_size))
        n_blocks = max(count for count in range(1, most + 1) if matrix.shape[1] % count == 0)
        return matrix.unflatten(1, (n_blocks, -1)).transpose(0, 1)


def _adam(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if "mean" not in state:
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    mean = state["mean"].lerp_(gradient, max(1 - _MOMENTUM, 1 / state["n_steps"]))
    share = max(1 - _VARIANCE_MEMORY, 1 / state["n_steps"])
    square = state["square"].mul_(1 - share).addcmul_(gradient, gradient, value=share)
    change: Tensor = mean / square.sqrt().add_(1e-12)
    return change


def _follow_directions(gradient: Tensor, state: dict[str, Any]) -> None:
    """The basis is renewed often at first. Its directions are in order of size, so variances carry over."""
    n_steps = state["n_steps"]
    if "covariance" not in state:
        state["covariance"] = gradient.mT @ gradient
    elif n_steps < _STEPS_PER_BASIS or n_steps % _STEPS_PER_COVARIANCE == 0:
        state["covariance"].baddbmm_(gradient.mT, gradient, beta=_COVARIANCE_MEMORY)
    if "basis" not in state or n_steps % _STEPS_PER_BASIS == 0 or n_steps.bit_count() == 1:
        basis = _directions(state["covariance"])
        if "mean" in state:
            state["mean"] = state["mean"] @ (state["basis"].mT @ basis)
        state["basis"] = basis


def _directions(covariance: Tensor) -> Tensor:
    """Of GPUs, only CUDA and ROCm can find them."""
    directions: Tensor = torch.linalg.eigh(
        covariance if covariance.is_cuda else covariance.cpu()
    ).eigenvectors
    return directions.to(covariance.device)
