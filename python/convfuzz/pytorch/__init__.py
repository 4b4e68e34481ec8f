"""Lines of source that call PyTorch."""
