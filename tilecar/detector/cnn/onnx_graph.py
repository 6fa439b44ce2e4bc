"""Writes the few parts of an ONNX model that the CNNs need.

The `onnx` package would do it, but importing that takes a third of a small scan's time. The field numbers are those
of `onnx.proto`, and the encoding is that of Protocol Buffers.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6}
_INTS, _IR_VERSION, _OPSET = 7, 8, 17


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, *values: int | str | bytes) -> bytes:
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def node(operator: str, inputs: Sequence[str], output: str, **attributes: Sequence[int]) -> bytes:
    """Return a `NodeProto`."""
    lists = (_field(1, name) + _field(8, *values) + _field(20, _INTS) for name, values in attributes.items())
    return _field(1, *inputs) + _field(2, output) + _field(4, operator) + _field(5, *lists)


def _tensor(name: str, array: np.ndarray) -> bytes:
    return _field(1, *array.shape) + _field(2, _TYPES[array.dtype.name]) + _field(8, name) + _field(9, array.tobytes())


def _images(name: str) -> bytes:
    """Return the `ValueInfoProto` of a uint8 array with four dimensions of any size."""
    return _field(1, name) + _field(2, _field(1, _field(1, _TYPES["uint8"]) + _field(2, _field(1, *[b""] * 4))))


def model(nodes: Iterable[bytes], constants: Mapping[str, np.ndarray], given: str, result: str) -> bytes:
    """Return a `ModelProto` from one uint8 array to another."""
    graph = _field(1, *nodes) + _field(2, "filters") + _field(5, *map(_tensor, constants, constants.values()))
    graph += _field(11, _images(given)) + _field(12, _images(result))
    return _field(1, _IR_VERSION) + _field(7, graph) + _field(8, _field(2, _OPSET))
