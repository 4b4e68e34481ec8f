import convfuzz
from triton_conv import conv2d


def test_conv2d() -> None:
    # The interpreter is slow, so small cases test more in the time.
    convfuzz.check(conv2d, max_macs=20_000)
