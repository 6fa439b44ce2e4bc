"""Trains small CNNs with torch, and folds them into the integer form that scanning runs."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tilecar.detector.cnn.network import LEVELS_PER_DEVIATION, MAX_WEIGHT, Cnn, Convolution, normalised

log = logging.getLogger(__name__)

_KEPT_BATCHES = 24
_CLIPPED_SHARE = 1e-5


class Layer(NamedTuple):
    """One convolution."""

    channels: int
    stride: int = 1
    kernel: tuple[int, int] = (3, 3)
    padding: int = 1


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """Copy fitted numbers out of torch."""
    return tensor.detach().contiguous().numpy().copy()


def _half_precision() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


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
        self._latest: deque[torch.Tensor] = deque(maxlen=_KEPT_BATCHES)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: np.ndarray) -> torch.Tensor:
        """Run on uint8 images (n, rows, cols, 3)."""
        x = torch.from_numpy(normalised(images) if self.normalise else images).permute(0, 3, 1, 2)
        self._latest.append(x := (x.float() - 128) / LEVELS_PER_DEVIATION)
        with _half_precision():
            features = self.body(x)
        return self.head(features.float())

    @torch.no_grad()
    def cnn(self, *, with_head: bool) -> Cnn:
        """Return the same function in integers. Each layer's range is what the last batches of training reached."""
        convolutions = [nn.utils.fuse_conv_bn_eval(conv, norm) for conv, norm, _ in self.body] + [self.head] * with_head
        x, unit, layers = torch.cat(list(self._latest)), torch.full((3,), 1 / LEVELS_PER_DEVIATION), []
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
    with _half_precision():
        for _ in range(4):
            gram = x @ x.T
            x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


def optimise(network: Network, loss_of_batch: Callable[[], torch.Tensor], steps: int, rate: float = 0.008) -> None:
    """Fit the convolutions by orthogonalised momentum (Muon), and the rest by Adam."""
    kernels = [conv.weight for conv, *_ in network.body[1:]]
    momenta = [torch.zeros_like(weight) for weight in kernels]
    adam = torch.optim.Adam([p for p in network.parameters() if all(p is not f for f in kernels)], fused=True)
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
            for weight, momentum in zip(kernels, momenta, strict=True):
                momentum.lerp_(weight.grad, 0.05)
                update = _orthogonal(weight.grad.lerp(momentum, 0.95).reshape(len(weight), -1))
                weight.mul_(1 - 0.03 * rate * pace).sub_(update.reshape(weight.shape), alpha=rate * pace)
        total += loss.item()
        if step % report_every == 0:
            log.info("step %d of %d: loss %.4f", step, steps, total / report_every)
            total = 0.0
    torch.set_flush_denormal(False)
    network.eval()
