import numpy as np
import pytest

from cotensor_verifiers.boxes import as_slices, whole
from cotensor_verifiers.reference import Reference
from cotensor_world.contract import Unsupported
from cotensor_world.network import assemble, convolution_layer, product_layer
from cotensor_world.region import Convolution


@pytest.mark.parametrize(
    "layer",
    [
        product_layer("a", (200, 1), (1, 200)),
        product_layer("a", (64, 4096), (200, 4096), (False, True), bias=True),
        convolution_layer("a", (1, 16, 20, 20), (200, 8, 3, 3), Convolution(groups=2), bias=True),
    ],
)
def test_random_inputs_spread_over_a_layers_output_and_few_saturate(layer):
    region, generator = layer.source.region, np.random.default_rng(0)
    readers = {}
    for tensor in region.signature.inputs:
        array = generator.integers(tensor.min or -128, tensor.max or 127, tensor.extents({}), endpoint=True)
        readers[tensor.name] = lambda box, array=array: array[as_slices(box)]
    (result,) = region.results
    y = Reference(np, {}, readers, 1 << 20).filled(result, whole(result.extents({})), {}).low
    assert 35 < y.std() < 45
    assert np.mean(abs(y) >= 127) < 0.01


def test_names_become_one_line_each_and_unique():
    layers = [product_layer(name, (2, 2), (2, 2)) for name in ("fc", "fc", "fc_2", "two\n\x1blines", "")]
    network = assemble([*layers, Unsupported(name="fc", reason="none")], [])
    assert [layer.name for layer in network.layers] == ["fc", "fc_3", "fc_2", "two lines", "layer"]
    assert network.unsupported[0].name == "fc_4"
    assert len({layer.source.id for layer in network.layers}) == 1
