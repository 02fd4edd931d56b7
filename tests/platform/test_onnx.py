import random

import numpy as np
import onnx
import onnx.parser
import onnx.reference
import pytest

from cotensor_verifiers.boxes import as_slices, whole
from cotensor_verifiers.reference import Reference
from cotensor_world.errors import InputError
from support.networks import PUBLIC, contract_of, extents, macs


def model(inputs, body, constants="", opset=17):
    """From ONNX's own text syntax. The graph's output is `y`, of no declared shape."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "acme" : 1]>'
    return onnx.parser.parse_model(f"{header} net ({inputs}) => (float[] y) <{constants}> {{ {body} }}")


@pytest.fixture
def read(tmp_path):
    def reader(*arguments, dims=None, **keywords):
        content = model(*arguments, **keywords).SerializeToString()
        return contract_of(tmp_path / "net.onnx", content, dims=dims or {})

    return reader


@pytest.mark.parametrize(
    ("x", "w", "node"),
    [
        ([3, 2], [3, 4], "Gemm <transA = 1>"),
        ([2, 3], [4, 3], "Gemm <transB = 1>"),
        ([2, 3, 4], [2, 4, 5], "MatMul"),
        ([2, 1, 3, 4], [5, 4, 2], "MatMul"),
        ([2, 3, 4], [4], "MatMul"),
        ([2, 4, 9, 8], [6, 2, 3, 2], "Conv <group = 2, pads = [0, 1, 2, 3], strides = [2, 1], dilations = [1, 2]>"),
        ([1, 2, 8, 7], [3, 2, 3, 4], 'Conv <auto_pad = "SAME_UPPER", strides = [2, 3]>'),
        ([1, 2, 8, 7], [3, 2, 2, 4], 'Conv <auto_pad = "SAME_LOWER">'),
        ([1, 2, 11], [3, 2, 3], "Conv <pads = [2, 1], strides = [2], dilations = [2]>"),
    ],
)
def test_a_layer_sums_what_onnx_sums(read, x, w, node):
    graph = (f"float{x} x, float{w} w", f"y = {node} (x, w)")
    generator = np.random.default_rng(0)
    values = {"x": generator.integers(-9, 9, x), "w": generator.integers(-9, 9, w)}
    floats = {name: array.astype(np.float32) for name, array in values.items()}
    (expected,) = onnx.reference.ReferenceEvaluator(model(*graph)).run(None, floats)
    (layer,) = read(*graph).workload
    sizes = extents(layer)
    readers = {name: lambda box, name=name: values[name].reshape(sizes[name])[as_slices(box)] for name in values}
    (acc,) = (node for node, label in layer.source.region.labels.items() if label == "acc")
    found = Reference(np, {}, readers, 1 << 15).filled(acc, whole(sizes["y"]), {}).low
    np.testing.assert_array_equal(found[:, :, 0] if found.ndim > expected.ndim else found, expected)


def test_products_count_their_work(read):
    assert macs(read("float[3, 2] a, float[3, 4] b", "y = Gemm <transA = 1> (a, b)")) == [24]
    assert macs(read("float[2, 3, 4] a, float[2, 4, 5] b", "y = MatMul (a, b)")) == [120]


@pytest.mark.parametrize(
    ("rest", "bias", "relu", "left"),
    [
        ("y = Relu (c)", False, True, []),
        ("n = BatchNormalization (c, v, v, v, v) y = Clip (n, zero, six)", True, True, []),
        ("a = Add (b, c) q = QuantizeLinear (a, six) d = DequantizeLinear (q, six) y = Relu (d)", True, True, []),
        ("y = Clip (c, six)", False, False, ["Clip"]),
        ("r = Relu (c) y = BatchNormalization (r, v, v, v, v)", False, True, ["BatchNormalization"]),
        ("a = Add (c, x) y = Relu (a)", False, False, ["Add", "Relu"]),
        ("r = Relu (c) y = Mul (r, c)", False, False, ["Relu", "Mul"]),
        ("f = Flatten (c) t = Transpose (f) y = Softmax (t)", False, False, ["Transpose", "Softmax"]),
    ],
)
def test_a_layer_absorbs_its_lone_readers_and_the_rest_is_listed(read, rest, bias, relu, left):
    inputs = "float[1, 2, 4, 4] x, float[2, 2, 1, 1] w, float[2] v, float[2, 1, 1] b"
    contract = read(inputs, f"c = Conv (x, w) {rest}", "float zero = {0}, float six = {6}")
    (layer,) = contract.workload
    assert ("bias" in extents(layer), "relu" in layer.source.compute) == (bias, relu)
    assert [item.reason for item in contract.unsupported] == [f"the operator {kind} is not supported" for kind in left]
    assert "is taken as int8 shapes" in contract.notes[0]


def test_a_gemm_keeps_its_product_when_its_c_is_not_a_bias(read):
    contract = read("float[2, 3] a, float[3, 4] b, float[2, 4] c", "y = Gemm (a, b, c)")
    assert (len(contract.tasks), [item.name for item in contract.unsupported]) == (1, ["y/C"])


@pytest.mark.parametrize(
    ("body", "work", "bias"),
    [
        ("y = ConvInteger (x, w)", 27 * 18, False),
        ("y = QLinearConv (x, s, z, w, s, z, s, z, b)", 27 * 18, True),
        ("y = MatMulInteger (x, m)", 200, False),
        ("y = QLinearMatMul (x, s, z, m, s, z, s, z)", 200, False),
    ],
)
def test_quantised_operators_are_layers(read, body, work, bias):
    contract = read("int8[1, 2, 5, 5] x, int8[3, 2, 3, 3] w, int8[5, 4] m, float s, int8 z, int32[3] b", body)
    assert (macs(contract), "bias" in extents(contract.workload[0])) == ([work], bias)
    assert "zero points are not read" in contract.notes[0]


@pytest.mark.parametrize(
    ("inputs", "node", "work"),
    [
        ("float[1, 2, 4, 4] x, float[2, 3, 2, 2] w", "ConvTranspose (x, w)", 32 * 12),
        ("float[1, 2, 4, 4, 4] x, float[3, 2, 2, 2, 2] w", "Conv (x, w)", 81 * 16),
        ("float[5, 2, 3] x, float[1, 16, 3] w, float[1, 16, 4] r", "LSTM <hidden_size = 4> (x, w, r)", 10 * 112),
        ("float[2, 3, 4] x, float[2, 4, 5] w", 'Einsum <equation = "...ij,...jk->...ik"> (x, w)', 120),
    ],
)
def test_an_unsupported_operator_has_its_work_counted(read, inputs, node, work):
    contract = read(inputs, f"y = {node}")
    (item,) = contract.unsupported
    assert (contract.tasks, item.macs) == ((), work)
    assert node.split()[0] in item.reason


def test_a_layer_after_an_unknown_operator_needs_a_declared_shape(read):
    graph = ("float[2, 3] x, float[3, 4] w", "h = acme.Mix (x) y = MatMul (h, w)")
    assert "no known shape" in read(*graph).unsupported[1].reason
    assert macs(read(*graph, "float[2, 3] h")) == [24]


def test_symbolic_sizes_reach_through_shape_arithmetic(read):
    body = """s = Shape (x) first = Constant <value = int64[1] {0}> () n = Gather (s, first)
        to = Concat <axis = 0> (n, rest) f = Reshape (x, to) t = Transpose (w) y = MatMul (f, t)"""
    graph = ("float[N, 2, 3] x", body, "int64[1] rest = {-1}, float[1, 6] w = {1, 2, 3, 4, 5, 6}, float[1, 6] f")
    default, given = read(*graph, opset=11), read(*graph, opset=11, dims={"N": 8})
    assert (macs(default), macs(given), given.unsupported) == ([6], [48], ())
    assert "'N' is taken as 1" in default.notes[1] and len(given.notes) == 1


@pytest.mark.parametrize("external", [False, True])
def test_weights_may_be_absent(tmp_path, external):
    graph = model("float[2, 3] x", "y = MatMul (x, w)")
    weights = graph.graph.initializer.add(name="w", dims=[3, 4], data_type=onnx.TensorProto.FLOAT)
    if external:
        weights.data_location = onnx.TensorProto.EXTERNAL
        weights.external_data.add(key="location", value="absent.bin")
    assert macs(contract_of(tmp_path / "net.bin", graph.SerializeToString())) == [24]


@pytest.mark.parametrize(
    ("inputs", "body", "dims", "message"),
    [
        ("float[N, seq, 3] x, float[3, 4] w", "y = MatMul (x, w)", {}, "leaves 'seq' open.*--dim seq=N"),
        ("float[batch, 3] x, float[3, 4] w", "y = MatMul (x, w)", {"bach": 2}, "no symbolic dimension.*'batch'"),
        ("float[2, 3] x, float[4, 4] w", "y = MatMul (x, w)", {}, "MatMul 'y': mismatched shapes"),
        ("float[1, 2, 2, 2] x, float[1, 2, 3, 3] w", "y = Conv (x, w)", {}, "larger than the input"),
        ("float[1, 1, 2, 2] x, float[1, 1, 1, 1] w", "y = Conv <strides = [0, 1]> (x, w)", {}, "strides are"),
        ("float[N, 6] x", "s = Constant <value_ints = [1, 6]> () y = Reshape (x, s)", {"N": 2}, "cannot be reshaped"),
        ("float[2] x", "a = Relu (y) y = Relu (a)", {}, "its own output"),
        ("float[2] x", "y = Identity (x)", {}, "computes nothing"),
    ],
)
def test_a_bad_model_gets_a_cause_and_a_remedy(read, inputs, body, dims, message):
    with pytest.raises(InputError, match=rf"net\.onnx: .*{message}"):
        read(inputs, body, dims=dims)


def test_a_damaged_model_is_read_or_refused(tmp_path, seed):
    body = "c = Conv <pads = [1, 1, 1, 1]> (x, w) r = Relu (c) f = Reshape (r, to) y = Gemm <transB = 1> (f, m)"
    graph = model("float[N, 2, 4, 4] x, float[3, 2, 3, 3] w, float[5, 48] m", body, "int64[2] to = {-1, 48}")
    generator = random.Random(seed)
    for _ in range(10):
        content = bytearray(graph.SerializeToString())
        content[generator.randrange(len(content))] = generator.randrange(256)
        try:
            contract = contract_of(tmp_path / "net.onnx", bytes(content))
        except InputError as error:
            assert error.file == str(tmp_path / "net.onnx")
        else:
            assert contract.model_validate_json(contract.model_dump_json()) == contract


if PUBLIC.is_dir():

    @pytest.mark.parametrize(("name", "layers", "work"), [("resnet18", 21, 1_814_073_344), ("alexnet", 8, 654_560_384)])
    @pytest.mark.parametrize("declared", [True, False])
    def test_a_public_network_gives_its_known_work(tmp_path, name, layers, work, declared):
        graph = onnx.load(PUBLIC / "onnx" / f"{name}.onnx", load_external_data=False)
        if not declared:
            graph.graph.ClearField("value_info")
        found = macs(contract_of(tmp_path / "net.onnx", graph.SerializeToString()))
        assert (len(found), sum(found)) == (layers, work)
