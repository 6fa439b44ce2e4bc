"""The teacher: a ResNet-18 that was pretrained on photographs, and learns cars far sooner than a new network does.

Only training runs it. The shipped CNNs imitate its answers, and hold none of its weights.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from tilecar.core.errors import ModelError
from tilecar.learning.network import half_precision, network_input

FEATURES = 256


class _Block(nn.Module):
    """A residual block. The names are those in the published weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class Teacher(nn.Module):
    """The first three stages of a ResNet-18, and a linear head on a patch of the given shape."""

    def __init__(self, shape: tuple[int, int], seed: int) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, outputs), _Block(outputs, outputs))
            for inputs, outputs in ((64, 64), (64, 128), (128, FEATURES))
        )
        self.head = nn.Linear(FEATURES * (shape[0] // 16) * (shape[1] // 16), 1)
        self.to(memory_format=torch.channels_last)

    def pretrained(self, weights: Path) -> "Teacher":
        """Take all but the head from a file of published weights."""
        try:
            stored = load_file(weights) | self.head.state_dict(prefix="head.")
            self.load_state_dict({name: stored[name] for name in self.state_dict()})
        except (OSError, KeyError, RuntimeError, SafetensorError) as error:
            raise ModelError(
                f"{weights} could not be read as a ResNet-18 ({' '.join(str(error).split())[:200]}). "
                "Give the model.safetensors of timm/resnet18.a1_in1k."
            ) from None
        return self

    def forward(self, patches: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logit of each uint8 patch, and the features (n, FEATURES, rows, cols) behind it."""
        with half_precision():
            x = functional.max_pool2d(self.bn1(self.conv1(network_input(patches, normalise=True))).relu_(), 3, 2, 1)
            features = self.layer3(self.layer2(self.layer1(x))).float()
        return self.head(features.flatten(1))[:, 0], features
