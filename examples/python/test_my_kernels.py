import convfuzz
from my_kernels import conv2d


def test_conv2d() -> None:
    convfuzz.check(conv2d)
