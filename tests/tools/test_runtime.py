"""The guard and the launcher, as a caller meets them."""

import ml_dtypes
import numpy as np
import pytest

from cotensor_tools.runtime.kernel import Kernel
from cotensor_world.errors import GuardError
from support.executors import Compiled, executables
from support.regions import campaign, judge, read

TEXT = campaign(
    {"x": "bf16[n, 64]", "w": "f32[64]", "eps": {"type": "f32", "min": 1e-6, "max": 1e-3}},
    "s = sum(x * w, axis=-1)\ny = x * rsqrt(mean(x * x, axis=-1, keepdims=True) + eps)",
    {"y": "bf16", "s": "f32"},
    {"n": {"min": 2, "max": 100}},
)
REGION = read(TEXT).tasks[0].region


def kernel_for(target):
    return Kernel(Compiled(target).toolchain.backend, executables(TEXT, target))


def normal(*shape, dtype=ml_dtypes.bfloat16):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


X, W = normal(10, 64), normal(64, dtype=np.float32)
LAYOUTS = {
    "dense": lambda x: x[:10, :64] + 0,
    "every other row": lambda x: x[::2, :64],
    "every other column": lambda x: x[:10, ::2],
    "transposed": lambda x: x[:64, :10].T,
    "unaligned": lambda x: x.reshape(-1)[1:641].reshape(10, 64),
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "reversed", "broadcast"])
def test_numpy_inputs_are_read_rightly_whatever_their_strides(target, layout):
    more = {"reversed": lambda x: x[9::-1, 63::-1], "broadcast": lambda x: np.broadcast_to(x[0, :64], (10, 64))}
    x = (LAYOUTS | more)[layout](normal(128, 128)).astype(ml_dtypes.bfloat16, copy=False)
    y, s = kernel_for(target)(x, W, 1e-5)
    assert isinstance(y, np.ndarray) and y.dtype == ml_dtypes.bfloat16
    assert judge(REGION, {"n": len(x)}, [x, W, float(np.float32(1e-5))], [y, s]).mismatch is None


@pytest.mark.parametrize("layout", LAYOUTS)
def test_torch_tensors_come_back_as_torch_tensors(target, layout):
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    x = LAYOUTS[layout](torch.randn(128, 128, dtype=torch.bfloat16, device=target))
    y, s = kernel_for(target)(x, torch.tensor(W, device=target), 2**-12)
    assert (y.dtype, y.device) == (torch.bfloat16, x.device)
    x, y, s = (tensor.double().cpu().numpy() for tensor in (x, y, s))
    assert judge(REGION, {"n": len(x)}, [x, W, 2**-12], [y, s]).mismatch is None


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "dense"])
def test_cupy_arrays_come_back_as_cupy_arrays(layout):
    import cupy

    host = normal(128, 128)
    with cupy.cuda.Stream(non_blocking=True):
        y, s = kernel_for("cuda")(LAYOUTS[layout](cupy.asarray(host)), cupy.asarray(W), 2**-12)
        assert isinstance(y, cupy.ndarray)
        x = LAYOUTS[layout](host)
        assert judge(REGION, {"n": len(x)}, [x, W, 2**-12], [y.get(), s.get()]).mismatch is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X, W), "takes 3 arguments, not 2"),
        ((X.astype(np.float16), W, 1e-5), "x is f16, not bf16"),
        ((X, W.astype(np.float64), 1e-5), "w is float64, not f32"),
        ((X, W.astype(">f4"), 1e-5), "w is >f4, not f32"),
        ((X[:, :63], W, 1e-5), r"x has shape \[10, 63\]"),
        ((X[0], W, 1e-5), r"x has shape \[64\]"),
        ((X[:1], W, 1e-5), "n is 1, and the kernel was admitted for 2 to 100"),
        ((normal(101, 64), W, 1e-5), "n is 101"),
        ((X, list(W), 1e-5), "w is a list"),
        ((X, np.ma.masked_less(W, 0), 1e-5), "w has a mask"),
        ((X, W, 0.1), "eps is 0.1, outside its declared range"),
        ((X, W, float("nan")), "outside its declared range"),
        ((X, W, "1e-5"), "eps is a str"),
        ((X, W, W), "should be a scalar"),
    ],
)
def test_a_wrong_call_is_refused_with_its_reason_even_after_a_right_one(arguments, words):
    (kernel := kernel_for("cpu"))(X, W, 1e-5)
    for _ in range(2):
        with pytest.raises(GuardError, match=words):
            kernel(*arguments)


def test_an_unaligned_array_is_noticed_after_an_aligned_one_like_it(target):
    (kernel := kernel_for(target))(X, W, 1e-5)
    x = LAYOUTS["unaligned"](normal(128, 128))
    assert judge(REGION, {"n": 10}, [x, W, 2**-12], kernel(x, W, 2**-12)).mismatch is None
    with pytest.raises(GuardError, match="unaligned"):
        kernel.bind([x, W, 1e-5], kernel(X, W, 1e-5), np.zeros(1 << 16, np.int8))


def test_the_ends_of_a_scalars_range_are_accepted():
    low, high = (kernel_for("cpu")(X * ml_dtypes.bfloat16(0.01), W, eps)[0] for eps in (1e-6, np.float32(1e-3)))
    assert np.abs(low).max() > 2 * np.abs(high).max()


def test_a_tensor_that_needs_a_gradient_is_refused_not_detached():
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    x, w = torch.ones(4, 64, dtype=torch.bfloat16), torch.ones(64, requires_grad=True)
    kernel, plain = kernel_for("cpu"), w.detach()
    with torch.no_grad():
        assert kernel(x, w, 1e-5)[1].tolist() == kernel(x, plain, 1e-5)[1].tolist() == [64.0] * 4
    with pytest.raises(GuardError, match="w needs a gradient"):
        kernel(x, w, 1e-5)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(GuardError, match="w needs a gradient"):
        kernel(x, torch.autograd.forward_ad.make_dual(plain, plain), 1e-5)
    with pytest.raises(GuardError, match="transform"):
        torch.vmap(lambda one: kernel(x, one, 1e-5))(torch.ones(2, 64))
    with pytest.raises(GuardError, match=r"torch\.jit"), pytest.warns():
        torch.jit.trace(lambda one: kernel(x, one, 1e-5), plain)
    for odd, words in ((plain.to_sparse(), "densely"), (plain.to("meta"), "one library"), (W, "one library")):
        with pytest.raises(GuardError, match=words):
            kernel(x, odd, 1e-5)


def test_outputs_that_are_too_small_or_overlap_are_refused_before_any_write():
    x, scratch, sums = X.copy(), np.zeros(1 << 16, np.int8), np.full(10, 7, np.float32)
    for outputs, words in (([np.zeros_like(x[:9]), sums], "y has shape"), ([x, sums], "overlaps")):
        with pytest.raises(GuardError, match=words):
            kernel_for("cpu").bind([x, W, 1e-5], outputs, scratch)
    assert (x == X).all() and (sums == 7).all()
