import pytest

from cotensor_world.errors import InputError
from support.networks import PUBLIC, contract_of, extents, macs

BASE = """\
ignored: &base
  instance: {B: 1, I: 1, O: 1, Y: 1, X: 1, V: 1, U: 1, G: 1, H: 1, Ystride: 1}
  shape:
    dimensions: [B, I, O, Y, X, V, U, G]
    coefficients: [{name: Ystride, default: 1}, {name: Udilation, default: 2}]
    data_spaces:
    - {name: Inputs, projection: [[[I]], [[O]], [[V]], [[U]], [[G]]]}
    - {name: Weights, projection: [[[B]], [[I]], [[V], [Y, Ystride]], [[U, Udilation], [X]], [[G]]]}
    - {name: Outputs, projection: [[[B]], [[O]], [[X]], [[Y]], [[G]]], read_write: true}
"""
LAYER = """\
{{include_text('../base.yaml')}}
problem:
  <<<: *base
  instance: {I: 3, O: 4, Y: 5, X: 6, V: 3, U: 2, G: 2, YStride: 4}
"""
PRODUCT = """\
problem:
  instance: {M: 2, N: 3, K: 4, densities: {A: 0.5}}
  shape:
    dimensions: [M, N, K]
    data-spaces:
    - {name: A, projection: [[[M]], [[K]]]}
    - {name: B, projection: [[[N]], [[K]]]}
    - {name: Z, projection: [[[M]], [[N]]], read-write: True}
"""


def test_a_templated_convolution_is_read_from_its_projections(tmp_path):
    (tmp_path / "base.yaml").write_text(BASE)
    contract = contract_of(tmp_path / "net" / "0.yaml", LAYER)
    (layer,) = contract.workload
    assert extents(layer) == {"x": (1, 6, 19, 8), "w": (8, 3, 3, 2), "y": (1, 8, 5, 6)}
    assert "stride=(4, 1), dilation=(1, 2), groups=2" in layer.source.compute
    assert (contract.target, len(contract.notes)) == ("accelerator", 1)


@pytest.mark.parametrize(
    ("old", "new", "written", "y"),
    [
        ("", "", "x @ w.T", (2, 3)),
        ("[[[N]], [[K]]]", "[[[K]], [[N]]]", "x @ w\n", (2, 3)),
        ("[[[M]], [[K]]]", "[[[K]], [[M]]]", "x.T @ w.T", (2, 3)),
        ("[[[M]], [[N]]]", "[[[N]], [[M]]]", "x @ w.T", (3, 2)),
    ],
)
def test_a_product_keeps_its_layout(tmp_path, old, new, written, y):
    contract = contract_of(tmp_path / "gemm.yaml", PRODUCT.replace(old, new))
    assert written in contract.workload[0].source.compute
    assert (extents(contract.workload[0])["y"], macs(contract)) == (y, [24])
    assert "densities are ignored" in contract.notes[-1]


def test_the_built_in_shape_is_known_and_a_misspelt_key_is_noted(tmp_path):
    text = "problem: {shape: cnn-layer, R: 3, S: 3, P: 4, Q: 4, C: 2, K: 5, N: 1, Wstride: 2, Hstrde: 2}"
    contract = contract_of(tmp_path / "old.yaml", text)
    assert extents(contract.workload[0])["x"] == (1, 2, 9, 6)
    assert "'Hstrde' is neither" in contract.notes[-1]


@pytest.mark.parametrize(
    ("old", "new", "place", "message"),
    [
        ("I: 3", "I: 0", ("0.yaml", 4), "whole number"),
        ("I: 3", "I: {{channels}}", ("0.yaml", 4), "template engine"),
        ("../base.yaml", "base.yaml", ("0.yaml", 1), "cannot include.*no such file"),
        ("*base", "*bass", ("0.yaml", 3), "undefined alias"),
        ("[Y, Ystride]", "[Y, Ystrid]", ("base.yaml", 8), "unknown coefficient.*'Ystride'"),
        ("[[X]], [[Y]]", "[[Z]], [[Y]]", ("base.yaml", 9), "unknown dimension 'Z'"),
        (", read_write: true", "", ("base.yaml", 6), "3 data spaces are read and 0 written"),
        ("[[I]], [[O]]", "[[I]]", ("base.yaml", 6), "'O' indexes fewer than two"),
        ("[[X]], [[Y]]", "[[X], [Y]]", ("base.yaml", 6), "neither a product's nor a convolution's"),
    ],
)
def test_a_mistake_gets_the_line_of_the_file_that_holds_it(tmp_path, old, new, place, message):
    (tmp_path / "base.yaml").write_text(BASE.replace(old, new))
    with pytest.raises(InputError, match=message) as raised:
        contract_of(tmp_path / "net" / "0.yaml", LAYER.replace(old, new))
    assert (raised.value.file.rpartition("/")[2], raised.value.line) == place


def test_a_problem_that_merges_itself_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no 'shape'"):
        contract_of(tmp_path / "loop.yaml", "problem: &p {<<<: *p}")


if PUBLIC.is_dir():

    @pytest.mark.parametrize(
        ("file", "x", "work"),
        [
            ("AlexNet_layer1.yaml", (1, 3, 227, 227), 3 * 96 * 55 * 55 * 121),
            ("M512-K128-N1024.yaml", (256, 512), 256 * 512 * 1024),
            ("alexnet/0.yaml", (1, 3, 227, 227), 3 * 64 * 55 * 55 * 121),
            ("alexnet/1.yaml", (1, 64, 31, 31), 64 * 192 * 27 * 27 * 25),
        ],
    )
    def test_a_public_problem_gives_its_work(file, x, work):
        contract = contract_of(PUBLIC / "timeloop" / file)
        assert (extents(contract.workload[0])["x"], macs(contract)) == (x, [work])
