"""A 2-D convolution in Triton, as an implicit matrix product. With no GPU it runs in Triton's interpreter."""

from __future__ import annotations

import os

import torch

# Triton reads this as it loads.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton
import triton.language as tl

BLOCK_POSITIONS, BLOCK_OUT, BLOCK_TERMS = 128, 32, 32


@triton.jit
def conv2d_kernel(  # type: ignore[no-untyped-def]
    x, w, y, x_strides, w_strides, x_shape, w_shape, y_shape, stride, padding, dilation,
    POSITIONS: tl.constexpr, OUT: tl.constexpr, TERMS: tl.constexpr,
):  # fmt: skip
    # Rows are output positions over the whole batch, and columns are output channels.
    row = tl.program_id(0) * POSITIONS + tl.arange(0, POSITIONS)[:, None]
    out = tl.program_id(1) * OUT + tl.arange(0, OUT)[None, :]
    area = y_shape[2] * y_shape[3]
    sample, top, left = row // area, row % area // y_shape[3], row % y_shape[3]
    is_row, is_out = sample < y_shape[0], out < y_shape[1]

    taps = w_shape[2] * w_shape[3]
    terms = w_shape[1] * taps
    total = tl.zeros((POSITIONS, OUT), tl.float32)
    for start in range(0, terms, TERMS):
        term = start + tl.arange(0, TERMS)
        channel, down, across = term // taps, term % taps // w_shape[3], term % w_shape[3]
        at_h = top * stride[0] - padding[0] + down[None, :] * dilation[0]
        at_w = left * stride[1] - padding[1] + across[None, :] * dilation[1]
        is_inside = (at_h >= 0) & (at_h < x_shape[2]) & (at_w >= 0) & (at_w < x_shape[3])
        x_at = sample * x_strides[0] + channel[None, :] * x_strides[1] + at_h * x_strides[2] + at_w * x_strides[3]
        w_at = (channel * w_strides[1] + down * w_strides[2] + across * w_strides[3])[:, None] + out * w_strides[0]
        windows = tl.load(x + x_at, mask=is_row & is_inside & (term < terms)[None, :], other=0.0)
        filters = tl.load(w + w_at, mask=is_out & (term < terms)[:, None], other=0.0)
        total = tl.dot(windows, filters, total, input_precision="ieee")
    tl.store(y + (sample * y_shape[1] + out) * area + row % area, total, mask=is_row & is_out)


def pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def conv2d(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    dilation: int | tuple[int, int] = 1,
) -> torch.Tensor:
    if x.dtype != torch.float32:
        raise NotImplementedError("only float32 is supported")
    stride, padding, dilation = pair(stride), pair(padding), pair(dilation)
    axes = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    height, width = ((size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes)
    y = x.new_empty((x.shape[0], weight.shape[0], height, width))
    grid = (triton.cdiv(x.shape[0] * height * width, BLOCK_POSITIONS), triton.cdiv(weight.shape[0], BLOCK_OUT))
    shapes = (tuple(x.shape), tuple(weight.shape), tuple(y.shape))
    blocks = (BLOCK_POSITIONS, BLOCK_OUT, BLOCK_TERMS)
    conv2d_kernel[grid](x, weight, y, x.stride(), weight.stride(), *shapes, stride, padding, dilation, *blocks)
    return y if bias is None else y + bias[:, None, None]
