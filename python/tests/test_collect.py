"""A model's layers, collected from one call and run on a kernel."""

import convfuzz
import pytest
import torch
import torch.nn.functional as F
from torch import nn


def network():
    same = [nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1)]
    return nn.Sequential(nn.Conv2d(3, 4, 3, stride=2, padding=1, padding_mode="reflect"), *same, nn.Conv2d(4, 2, 1))


def test_layers_keep_their_sizes_and_names_and_the_model_is_left_as_it_was():
    model = network()
    layers = convfuzz.collect(model, torch.randn(2, 3, 9, 7))
    assert [layer["name"] for layer in layers] == ["0", "1, 3", "4"]
    first, second = layers[0]["case"], layers[1]["case"]
    assert (first["field"], first["pre_ops"], first["pre_pad_lower"]) == ([11, 9], ["pad_reflect"], [1, 1])
    assert (second["batch"], second["field"], second["pad_upper"]) == (2, [5, 4], [1, 1])
    assert model.training and model[2].num_batches_tracked == 0


def test_a_failure_names_the_layers():
    def conv2d(x, w, bias=None, stride=1, padding=0):
        return F.conv2d(x, w.flip(-1), bias, stride, padding)

    layers = convfuzz.collect(network(), torch.randn(1, 3, 9, 7))
    with pytest.raises(convfuzz.KernelFailure, match="Layers: 1, 3"):
        convfuzz.check(conv2d, layers=layers, passes="fwd", dtypes="f32")


def test_layers_get_data_that_shows_narrow_operands():
    def conv2d(x, w, bias=None, stride=1, padding=0):
        return F.conv2d(x.bfloat16().float(), w, bias, stride, padding)

    layers = convfuzz.collect(nn.Conv2d(4, 4, 3), torch.randn(1, 4, 9, 7))
    with pytest.raises(convfuzz.KernelFailure, match="bits of precision"):
        convfuzz.check(conv2d, layers=layers, passes="fwd", dtypes="f32")
