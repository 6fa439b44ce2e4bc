"""Trains small CNNs with torch, and folds them into the integer form that scanning runs."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tilecar.detector.cnn.network import LEVELS_PER_DEVIATION, MAX_WEIGHT, Cnn, Convolution, normalised
from tilecar.learning.checkpoint import Checkpoints

log = logging.getLogger(__name__)

_CLIPPED_SHARE = 1e-5
_MUON_RATE, _DECAY, _ADAM_RATE, _TUNING_RATE = 0.014, 0.02, 0.004, 0.0012


class Layer(NamedTuple):
    """One convolution."""

    channels: int
    stride: int = 1
    kernel: tuple[int, int] = (3, 3)
    padding: int = 1


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """Copy fitted numbers out of torch."""
    return tensor.detach().contiguous().numpy().copy()


def half_precision() -> torch.autocast:
    """Compute in bfloat16, where the CPU does that quickly."""
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


def network_input(images: np.ndarray, *, normalise: bool) -> torch.Tensor:
    """Turn uint8 images (n, rows, cols, 3) into what a first layer takes."""
    levels = torch.from_numpy(normalised(images) if normalise else images).permute(0, 3, 1, 2)
    return (levels.float() - 128) / LEVELS_PER_DEVIATION


class Network(nn.Module):
    """Convolutions with batch normalisation, then a linear head at every position."""

    def __init__(self, layers: Sequence[Layer], outputs: int, *, normalise: bool, seed: int) -> None:
        super().__init__()
        torch.manual_seed(seed)
        inputs = [3] + [layer.channels for layer in layers]
        self.body = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2d(given, layer.channels, layer.kernel, layer.stride, layer.padding, bias=False),
                    nn.BatchNorm2d(layer.channels, momentum=0.03),
                    nn.ReLU(inplace=True),
                )
                for given, layer in zip(inputs, layers, strict=False)
            )
        )
        self.head = nn.Conv2d(inputs[-1], outputs, 1)
        self.normalise = normalise
        self.to(memory_format=torch.channels_last)

    def forward(self, images: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Run on uint8 images (n, rows, cols, 3). Also return what goes into the last convolution."""
        with half_precision():
            features = self.body[-1](before := self.body[:-1](network_input(images, normalise=self.normalise)))
        return self.head(features.float()), before

    @torch.no_grad()
    def cnn(self, images: np.ndarray, *, with_head: bool) -> Cnn:
        """Return the same function in integers. Each layer's range is what it reaches on `images`."""
        convolutions = [nn.utils.fuse_conv_bn_eval(conv, norm) for conv, norm, _ in self.body] + [self.head] * with_head
        x = network_input(images, normalise=self.normalise)
        unit, layers = torch.full((3,), 1 / LEVELS_PER_DEVIATION), []
        for conv in convolutions:
            x, weights = conv(x), conv.weight * unit[:, None, None]
            if conv is self.head:
                lowest = x.amin((0, 2, 3))
                unit = (x.amax((0, 2, 3)) - lowest) / 255
            else:
                x, lowest = functional.relu(x), torch.zeros(conv.out_channels)
                unit = torch.full_like(lowest, float(np.quantile(as_array(x), 1 - _CLIPPED_SHARE)) / 255)
            step = weights.abs().amax((1, 2, 3)).clamp(min=1e-7) / MAX_WEIGHT
            whole = as_array((weights / step[:, None, None, None]).round()).astype(np.int8)
            biases = as_array(((conv.bias - lowest) / step).round()).astype(np.int32)
            layers.append(Convolution(whole, biases, as_array(step / unit), conv.stride[0], conv.padding[0]))
        return Cnn(tuple(layers), self.normalise, as_array(unit), as_array(lowest))


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Push a matrix's singular values towards 1, by Newton–Schulz iteration."""
    x = matrix / (matrix.norm() + 1e-7)
    with half_precision():
        for _ in range(4):
            gram = x @ x.T
            x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


class Lesson(Protocol):
    """Where batches come from, and what is learnt from them."""

    name: str
    networks: Sequence[nn.Module]
    rng: np.random.Generator
    memory: dict[str, np.ndarray]
    """All else that changes from one batch to the next, such as which examples proved hard."""

    def loss(self) -> torch.Tensor:
        """Draw a batch, and return the networks' loss on it."""


class _Muon:
    """Gradient descent with orthogonalised momentum."""

    def __init__(self, kernels: Iterable[torch.Tensor]) -> None:
        self.kernels = list(kernels)
        self.momenta = [torch.zeros_like(weight) for weight in self.kernels]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weight, momentum in zip(self.kernels, self.momenta, strict=True):
            momentum.lerp_(weight.grad, 0.05)
            # Channels come last in memory, so this order needs no copy.
            update = _orthogonal(weight.grad.lerp(momentum, 0.95).permute(0, 2, 3, 1).flatten(1))
            weight.mul_(1 - _DECAY * rate).permute(0, 2, 3, 1).flatten(1).sub_(update, alpha=rate)


def optimise(lesson: Lesson, steps: int, checkpoints: Checkpoints, *, is_pretrained: bool = False) -> None:
    """Fit the inner convolutions by Muon and the rest by Adam. Muon would undo pretraining, so that gets Adam alone.

    A run that is resumed ends with the very same weights.
    """
    networks = nn.ModuleList(lesson.networks)
    inner = [p for p in networks.parameters() if p.ndim == 4 and p.shape[1] > 3 and p.shape[2] > 1]
    muon, adam_rate = (_Muon([]), _TUNING_RATE) if is_pretrained else (_Muon(inner), _ADAM_RATE)
    adam = torch.optim.Adam([p for p in networks.parameters() if all(p is not k for k in muon.kernels)], fused=True)

    def state(step: int) -> dict[str, Any]:
        memory = {name: torch.from_numpy(array) for name, array in lesson.memory.items()}
        fitted = {"networks": networks.state_dict(), "adam": adam.state_dict(), "momenta": muon.momenta}
        return fitted | {"step": step, "rng": lesson.rng.bit_generator.state, "memory": memory}

    done = 0
    if saved := checkpoints.load(lesson.name):
        networks.load_state_dict(saved["networks"])
        adam.load_state_dict(saved["adam"])
        done, muon.momenta, lesson.rng.bit_generator.state = saved["step"], saved["momenta"], saved["rng"]
        lesson.memory = {name: as_array(tensor) for name, tensor in saved["memory"].items()}
        log.info("%s: resuming after step %d of %d.", lesson.name, done, steps)

    torch.set_flush_denormal(True)
    networks.train()
    losses = []
    for step in range(done + 1, steps + 1):
        pace = min(step / 50, 1, 1.25 * (1 - (step - 1) / steps))
        networks.zero_grad()
        loss = lesson.loss()
        loss.backward()
        adam.param_groups[0]["lr"] = adam_rate * pace
        adam.step()
        muon.step(_MUON_RATE * pace)
        losses.append(loss.item())
        if step % max(1, steps // 20) == 0:
            log.info("%s: step %d of %d, loss %.4f", lesson.name, step, steps, np.mean(losses))
            losses.clear()
        if checkpoints.is_due or step == steps:
            checkpoints.save(lesson.name, state(step))
    torch.set_flush_denormal(False)
    networks.eval()
