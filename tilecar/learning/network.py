"""Trains banks of filters with torch, and folds them into the plain form that scanning runs."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tilecar.detector.filters import CONTRAST_FLOOR, Filters

log = logging.getLogger(__name__)

_INPUT_SCALE = 1 / 64


class Layer(NamedTuple):
    """One convolution."""

    channels: int
    stride: int = 1
    kernel: tuple[int, int] = (3, 3)


class _Convolution(nn.Module):
    """A convolution with batch normalisation and, where the shape allows, a shortcut. Both fold away."""

    def __init__(self, inputs: int, layer: Layer) -> None:
        super().__init__()
        is_padded = layer.kernel == (3, 3)
        self.conv = nn.Conv2d(inputs, layer.channels, layer.kernel, layer.stride, int(is_padded), bias=False)
        self.norm = nn.BatchNorm2d(layer.channels, momentum=0.03)
        self.has_shortcut = is_padded and layer.stride == 1 and inputs == layer.channels

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.norm(self.conv(x))
        return functional.relu(y + x if self.has_shortcut else y, inplace=True)

    def folded(self) -> tuple[np.ndarray, np.ndarray]:
        gain = self.norm.weight / torch.sqrt(self.norm.running_var + self.norm.eps)
        weight = self.conv.weight * gain[:, None, None, None]
        if self.has_shortcut:
            weight[:, :, 1, 1] += torch.eye(len(weight))
        return as_array(weight), as_array(self.norm.bias - gain * self.norm.running_mean)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """Copy fitted numbers out of torch."""
    return tensor.detach().contiguous().numpy().copy()


class Network(nn.Module):
    """Layers of filters, then a linear head at every position."""

    def __init__(self, layers: Sequence[Layer], outputs: int, *, normalise: bool, seed: int) -> None:
        super().__init__()
        torch.manual_seed(seed)
        inputs = [3] + [layer.channels for layer in layers]
        self.body = nn.Sequential(*map(_Convolution, inputs, layers))
        self.head = nn.Conv2d(inputs[-1], outputs, 1)
        self.normalise = normalise
        self.to(memory_format=torch.channels_last)

    def forward(self, images: np.ndarray) -> torch.Tensor:
        """Run on uint8 images (n, rows, cols, 3)."""
        x = torch.from_numpy(images).float()
        x = functional.layer_norm(x, x.shape[1:], eps=CONTRAST_FLOOR**2) if self.normalise else x * _INPUT_SCALE
        return self.head(self.body(x.permute(0, 3, 1, 2)))

    def filters(self, *, with_head: bool) -> Filters:
        """Return the same function as plain convolutions."""
        weights, biases = map(list, zip(*(layer.folded() for layer in self.body), strict=True))
        strides = [layer.conv.stride[0] for layer in self.body]
        if not self.normalise:
            weights[0] *= _INPUT_SCALE
        if with_head:
            weights.append(as_array(self.head.weight))
            biases.append(as_array(self.head.bias))
            strides.append(1)
        return Filters(tuple(weights), tuple(biases), tuple(strides), self.normalise)


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Push a matrix's singular values towards 1, by Newton–Schulz iteration."""
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


def optimise(network: Network, loss_of_batch: Callable[[], torch.Tensor], steps: int, rate: float = 0.008) -> None:
    """Fit the filters by orthogonalised momentum (Muon), and the rest by Adam."""
    filters = [layer.conv.weight for layer in network.body[1:]]
    momenta = [torch.zeros_like(weight) for weight in filters]
    adam = torch.optim.Adam([p for p in network.parameters() if all(p is not f for f in filters)], fused=True)
    torch.set_flush_denormal(True)
    network.train()
    total, report_every = 0.0, max(1, steps // 20)
    for step in range(1, steps + 1):
        pace = min(step / 50, 1, 1.25 * (1 - (step - 1) / steps))
        network.zero_grad()
        loss = loss_of_batch()
        loss.backward()
        adam.param_groups[0]["lr"] = 0.004 * pace
        adam.step()
        with torch.no_grad():
            for weight, momentum in zip(filters, momenta, strict=True):
                momentum.lerp_(weight.grad, 0.05)
                update = _orthogonal(weight.grad.lerp(momentum, 0.95).reshape(len(weight), -1))
                weight.mul_(1 - 0.03 * rate * pace).sub_(update.reshape(weight.shape), alpha=rate * pace)
        total += loss.item()
        if step % report_every == 0:
            log.info("step %d of %d: loss %.4f", step, steps, total / report_every)
            total = 0.0
    torch.set_flush_denormal(False)
    network.eval()
