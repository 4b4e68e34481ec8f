"""A small PyTorch model, to show `ONEDNN_VERBOSE=1 python3 model.py | convfuzz import`."""

import torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(3, 16, 7, stride=2, padding=3, bias=False),
    nn.ReLU(),
    nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=16),
    nn.Conv2d(16, 24, (1, 5), stride=(1, 2), padding=(0, 2), groups=4),
    nn.ConvTranspose2d(24, 8, 3, stride=2, padding=1, output_padding=1),
)
for step in range(3):
    print(f"step {step}: {model(torch.randn(2, 3, 64, 48)).mean()}", flush=True)
