"""Forms of some operations that compile to faster code for the CPU, and give the same within rounding."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from lit_rl.backend.torch_internals import onednn_linear, stored_by_rows

aten = torch.ops.aten

MAX_UNROLLED_TERMS = 12
MIN_VECTOR_WIDTH = 16
# A smaller product does not repay oneDNN's setting up.
MIN_ONEDNN_SIDE = 64
MIN_ONEDNN_PRODUCTS = 2**22
# tanh(x) = x·P(x²) / Q(x²) up to |x| = 8, fitted for the least relative error, which is below float32's rounding.
TANH_LIMIT = 8.0
TANH_P = (1.5292391e-08, 2.1939079e-05, 0.0035743108, 0.13446793, 1.0)
TANH_Q = (8.5476677e-07, 0.00034157143, 0.026174793, 0.4678012, 1.0)

# As an operator of ours, since the compiler takes torch's own only for constant weights.
torch.library.define("lit_rl::linear", "(Tensor inputs, Tensor weight) -> Tensor")
torch.library.impl("lit_rl::linear", "CPU", onednn_linear)
torch.library.register_fake("lit_rl::linear", lambda inputs, weight: inputs.new_empty(len(inputs), len(weight)))


def rewritten(graph: torch.fx.GraphModule, examples: list[Tensor]) -> torch.fx.GraphModule:
    forms: dict[object, Callable[..., Tensor]] = {
        aten.mm.default: _product,
        aten.bmm.default: _product,
        aten.addmm.default: _product_with_bias,
        aten.baddbmm.default: _product_with_bias,
        aten.tanh.default: _tanh,
        aten.silu.default: lambda x: x * _sigmoid(x),
        aten.silu_backward.default: _silu_backward,
    }
    table = {operation: functools.partial(_in_float32, form) for operation, form in forms.items()}
    return make_fx(graph, table, "fake", _allow_non_fake_inputs=True)(*examples)  # type: ignore[arg-type]


def _in_float32(form: Callable[..., Tensor], *tensors: Tensor, **options: object) -> object:
    """The form for a plain call in float32. Any other call stays as it is."""
    return NotImplemented if options or tensors[0].dtype is not torch.float32 else form(*tensors)


def _product_with_bias(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Adds the bias apart, in the activation's loop. The library would first copy it into each row."""
    return _plain_product(left, right) + bias


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    """On AMD's processors MKL leaves AVX-512 unused, and oneDNN is twice as fast."""
    capabilities = torch.cpu.get_capabilities()
    if not (torch.backends.mkldnn.is_available() and capabilities.get("sse4a") and capabilities.get("avx512_f")):
        return False
    sides = (*left.shape[-2:], right.shape[-1])
    return min(sides) >= MIN_ONEDNN_SIDE and math.prod(sides) >= MIN_ONEDNN_PRODUCTS


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    if left.ndim == 3:
        return torch.stack(list(map(_onednn_product, left.unbind(), right.unbind())))
    product: Tensor = torch.ops.lit_rl.linear(stored_by_rows(left), stored_by_rows(right.T))
    return product


def _plain_product(left: Tensor, right: Tensor) -> Tensor:
    return torch.mm(left, right) if left.ndim == 2 else torch.bmm(left, right)


def _product(left: Tensor, right: Tensor) -> Tensor:
    rows, terms = left.shape[-2:]
    width = right.shape[-1]
    if _suits_onednn(left, right):
        return _onednn_product(left, right)
    if width >= MIN_VECTOR_WIDTH and 0 < terms <= MAX_UNROLLED_TERMS:  # as for a first layer, and a last one's gradient
        right = stored_by_rows(right)
        return functools.reduce(torch.add, (left[..., k, None] * right[..., k, None, :] for k in range(terms)))
    if width >= MIN_VECTOR_WIDTH and rows >= 4 * width and not right.is_contiguous():
        return _plain_product(left, stored_by_rows(right))
    return NotImplemented  # type: ignore[no-any-return]


def _tanh(x: Tensor) -> Tensor:
    x = x.clamp(-TANH_LIMIT, TANH_LIMIT)
    square = x * x
    return x * _polynomial(TANH_P, square) / _polynomial(TANH_Q, square)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    first, second, *others = coefficients
    return functools.reduce(lambda total, coefficient: total * x + coefficient, others, x * first + second)


def _sigmoid(x: Tensor) -> Tensor:
    """A sigmoid that is 0 far to the left, where SiLU would multiply its error."""
    return torch.where(x < -2 * TANH_LIMIT, 0.0, 0.5 + 0.5 * _tanh(0.5 * x))


def _silu_backward(gradient: Tensor, x: Tensor) -> Tensor:
    sigmoid = _sigmoid(x)
    return gradient * sigmoid * (1 + x.clamp(max=2 * TANH_LIMIT) * (1 - sigmoid))
