"""Tells a kernel's clear "I do not take that" from its bugs."""

from __future__ import annotations

import ast
import linecache
import re
import traceback

# The words by which a check names what it declines.
TYPE = r"dtype|scalar ?type|\bb?float(16|32|64)?\b|\bhalf\b|\bdouble\b|\b(fp?|bf)(16|32|64)\b|(Half|Float)Tensor"
GRADIENT = r"requires?[_ ]grad|grad_enabled|inference.only|forward.only"
PADDING_MODE = r"pad(ding)?[_ ]mode|reflect|replicate|circular|zeros"
DEVICE = r"\bcpu\b|is_cpu|is_cuda|\bdevices?\b"
# PyTorch's words for code that autograd cannot follow.
NO_AUTOGRAD = (
    r"no autograd formula|derivative for .* is not implemented|on Tensor that requires grad"
    r"|tensors that require gradient|don't support automatic differentiation"
)
# Such a message may quote a call with its types.
DEVICE_FAULT = (
    r"(CUDA|HIP|cuDNN|XPU|Triton)( \w+)? error|(CUBLAS|CUDNN|HIPBLAS)_STATUS|illegal (memory|instruction|address)"
    r"|misaligned address|launch fail|device-side assert|out of (\w+ )?(memory|resource)"
)
# What a check raises, in Python or through TORCH_CHECK.
CHECKS = (AssertionError, TypeError, ValueError, RuntimeError)


def summary(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0] or failed_test(error)
    return f"{type(error).__name__}: {message}"[:200].rstrip(": ")


def is_device_fault(error: BaseException) -> bool:
    return type(error).__name__ == "AcceleratorError" or bool(re.search(DEVICE_FAULT, str(error), re.IGNORECASE))


def failed_test(error: BaseException) -> str:
    """The source of the assertion's test, or of that of the `if` that raised. Empty if there is neither."""
    frame, line = [*traceback.walk_tb(error.__traceback__)][-1]
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:  # The file has changed.
        return ""

    def is_there(statement: ast.stmt) -> bool:
        return statement.lineno <= line <= (statement.end_lineno or statement.lineno)

    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and is_there(node):
            return ast.unparse(node.test)
        if isinstance(node, ast.If) and any(isinstance(s, ast.Raise) and is_there(s) for s in node.body + node.orelse):
            return ast.unparse(node.test)
    return ""


def is_check_on(subject: str, error: BaseException) -> bool:
    if not isinstance(error, CHECKS) or is_device_fault(error):
        return False
    message = str(error)
    # Python's own complaints quote types and names without checking them, as in "'float' object is not callable".
    if isinstance(error, TypeError) and re.search(
        r"'float'|' object |unsupported operand|invalid combination|argument", message
    ):
        message = ""
    return bool(re.search(subject, f"{message} {failed_test(error)}", re.IGNORECASE))
