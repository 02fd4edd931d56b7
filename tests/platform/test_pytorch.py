"""`optimize` and `torch.compile` on PyTorch code, from the search to the call."""

import copy
import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

import cotensor
from cotensor.campaigns import Campaigns
from cotensor_store.home import Home
from cotensor_store.reader import decode
from cotensor_world.imports import ImportCheck

torch = pytest.importorskip("torch", reason="PyTorch is optional")
nn, functional, assert_close = torch.nn, torch.nn.functional, torch.testing.assert_close


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear, self.dropout = nn.RMSNorm(32), nn.Linear(32, 16), nn.Dropout(0.5)
        self.register_buffer("shift", torch.randn(16))

    def forward(self, x, scale, negate=False):
        logits = self.linear(self.dropout(self.norm(x))) * scale + self.shift
        return {"logits": -logits if negate else logits, "state": None}


def recorded_checks(home):
    with Campaigns(home) as campaigns:
        records = [decode(row).record for row in campaigns.reader.rows()]
    return [record for record in records if isinstance(record, ImportCheck)]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def head(request, tmp_path_factory):
    """The module, its optimized form, a maker of inputs, and what the ledger holds of the import."""
    device, tokens = request.param, torch.export.Dim("tokens", max=40)
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    module = Head().to(device).eval()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COTENSOR_HOME", str(tmp_path_factory.mktemp("home")))
        examples = (torch.randn(8, 32, device=device), 0.5, False)
        fast = cotensor.optimize(module, examples, dynamic_shapes={"x": {0: tokens}}, evaluations=1)
        yield module, fast, lambda rows: torch.randn(rows, 32, device=device), recorded_checks(Home.default())


def test_a_module_is_called_like_the_original_at_any_size_and_scalar(head):
    module, fast, rows, _ = head
    with torch.no_grad():
        for x, scale in ((rows(8), 0.5), (rows(1), -3.0), (rows(80)[::2], 2)):
            assert_close(fast(x, scale), module(x, scale), rtol=1e-4, atol=1e-4)
        assert_close(fast(scale=2.0, x=x), fast(x, 2.0, False))
    assert len(fast.explain(x, 2.0)) == 2


def test_the_comparison_is_in_the_ledger(head):
    (check,) = head[3]
    assert (check.original, len(check.regions)) == ("Head", 2)
    assert {shape["tokens"] for shape in check.shapes} == {1, 3, 8} and check.error <= check.tolerance


def test_a_call_reads_the_parameters_that_the_module_has_now(head):
    module, fast, rows, _ = head
    with torch.no_grad():
        before = fast(x := rows(4), 1.0)["logits"]
        module.linear.weight.mul_(2)
        module.shift = module.shift + 1
        assert_close(fast(x, 1.0), module(x, 1.0), rtol=1e-4, atol=1e-4)
        assert not torch.allclose(before, fast(x, 1.0)["logits"])


def test_inputs_and_parameters_get_their_gradients(head):
    module, fast, rows, _ = head
    wanted = [x := rows(5).requires_grad_(), *module.parameters()]
    ours, theirs = (torch.autograd.grad(run(x, 0.5)["logits"].square().sum(), wanted) for run in (fast, module))
    assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def test_a_call_that_the_design_was_not_made_for_is_refused(head):
    module, fast, rows, _ = head
    for arguments, message in (
        ((rows(41), 1.0), "tokens is 41"),
        ((rows(4).half(), 1.0), "is f16, not f32"),
        ((rows(4), 1.0, True), "negate is True, and the design was made for False alone"),
        ((rows(4),), "the arguments do not fit"),
    ):
        with torch.no_grad(), pytest.raises(cotensor.GuardError, match=message):
            fast(*arguments)
    module.train()
    with pytest.raises(cotensor.GuardError, match="between training and evaluation"):
        fast(rows(4), 1.0)
    module.eval()


class Rounding(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, gradient: gradient)


class Gain(nn.Module):
    sign = 1.0

    def __init__(self):
        super().__init__()
        self.weight, self.dropout = nn.Parameter(torch.randn(8) * 4), nn.Dropout(0.5)
        self.extras, self.scale, self.steps, self.rounding = {"shift": torch.randn(8)}, 0.5, 0, torch.round
        self.config = SimpleNamespace(gain=1.5)

    def forward(self, x):
        factor = self.scale * self.sign * self.config.gain
        return self.dropout(x) * self.rounding(self.weight) * factor + self.extras["shift"]


@pytest.fixture(scope="module")
def one_ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def gains(one_ledger, monkeypatch):
    """Two layers that share a weight, their optimized form, and an input. Only the first use searches."""
    monkeypatch.setenv("COTENSOR_HOME", str(one_ledger))
    model, x = nn.Sequential(Gain(), Gain()).eval(), torch.randn(4, 8)
    model[1].weight = model[0].weight
    return model, cotensor.optimize(model, (x,), evaluations=1), x


CHANGES = {
    "mode": lambda model: model[1].dropout.train(),
    "submodule": lambda model: model[1].add_module("dropout", nn.ReLU()),
    "layer": lambda model: model.append(nn.ReLU()),
    "hook": lambda model: model[0].register_forward_hook(lambda _, __, y: y * 2),
    "attribute": lambda model: setattr(model[0], "scale", 3.0),
    "class_attribute": lambda model: setattr(model[0], "sign", -1.0),
    "configuration": lambda model: setattr(model[0].config, "gain", 2.0),
    "function": lambda model: setattr(model[0], "rounding", torch.floor),
    "untied": lambda model: setattr(model[1], "weight", nn.Parameter(torch.randn(8))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_module_that_now_computes_something_else_is_refused_in_both_passes(gains, change):
    model, fast, x = gains
    loss = fast(x).sum()
    CHANGES[change](model)
    for late in (lambda: fast(x), loss.backward):
        with pytest.raises(cotensor.GuardError, match="computes something else now"):
            late()


def test_a_change_that_keeps_the_regions_is_followed_and_one_that_is_never_read_costs_nothing(gains, monkeypatch):
    model, fast, x = gains
    model[1] = Gain().eval()
    model[1].weight = model[0].weight
    assert_close(fast(x), model(x))
    model[0].extras["shift"] = torch.randn(8)
    assert_close(fast(x), model(x))
    monkeypatch.delattr("cotensor.importers.pytorch.importing.capture")
    model[0].steps += 1
    assert_close(fast(x), model(x))


def test_a_parameter_is_followed_when_it_becomes_a_buffer_and_refused_when_it_is_gone():
    linear, x = nn.Linear(8, 8), torch.randn(4, 8)
    fast = cotensor.optimize(linear, (x,), evaluations=1)
    del linear.bias
    with pytest.raises(cotensor.GuardError, match="computes something else now"):
        fast(x)
    linear.register_buffer("bias", torch.randn(8))
    assert_close(fast(x), linear(x))


def test_a_module_that_was_given_its_own_optimized_form_does_not_trace_for_ever(gains):
    model, model.forward, x = gains
    model[0].scale = 3.0
    with pytest.raises(cotensor.GuardError, match="optimize that method"):
        model(x)


def test_torch_compile_keeps_an_optimized_call_in_its_graph_and_sees_a_change(gains):
    model, fast, x = gains
    torch.compiler.reset()
    compiled = torch.compile(lambda x: fast(x) + 1, backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        assert_close(compiled(x), model(x) + 1)
        model[0].scale = 3.0
        with pytest.raises(RuntimeError):
            compiled(x)


def test_a_copy_of_a_model_reads_its_own_weights(gains):
    model, fast, x = gains
    other, other_fast = copy.deepcopy((model, fast))
    with torch.no_grad():
        other[0].weight.add_(2)
        assert_close((other_fast(x), fast(x)), (other(x), model(x)))


def test_a_gradient_that_would_be_lost_in_an_autograd_function_is_refused(gains):
    model, _, x = gains
    model[0].rounding = Rounding.apply
    with pytest.raises(cotensor.GuardError, match="gives a parameter straight to"):
        cotensor.optimize(model, (x,), evaluations=1)(x).sum().backward()
    model[0].rounding = lambda weight: Rounding.apply(weight.view_as(weight))
    runs = cotensor.optimize(model, (x,), evaluations=1), model
    assert_close(*(torch.autograd.grad(run(x).sum(), model[0].weight) for run in runs))


def test_autocast_holds_in_the_backward_pass_and_may_not_change():
    linear, x = nn.Linear(8, 8), torch.randn(4, 8).bfloat16()
    with torch.autocast("cpu"):
        fast = cotensor.optimize(linear, (x,), evaluations=1)
        losses = fast(x).sum(), linear(x).sum()
    assert_close(*(torch.autograd.grad(loss, linear.weight) for loss in losses))
    with pytest.raises(cotensor.GuardError, match="autocast"):
        fast(x)


def test_inputs_are_changed_in_place_and_a_loss_and_f8_come_back(target):
    def step(x, residual, labels, eps):
        residual += x
        normed = functional.rms_norm(residual, (16,), eps=eps)
        return normed.to(torch.float8_e4m3fn), functional.cross_entropy(x, labels), residual

    x, residual = torch.randn(2, 4, 16, device=target)
    labels, theirs = torch.tensor([3, -100, 0, 15], device=target), residual.clone()
    fast = cotensor.optimize(step, (x, residual, labels, 1e-6), evaluations=1)
    assert torch.equal(residual, theirs)
    (narrow, loss, same), wanted = fast(x, residual, labels, 4.0), step(x, theirs, labels, 4.0)
    assert same is residual and narrow.dtype is torch.float8_e4m3fn
    assert_close((loss, residual), wanted[1:])
    assert_close(narrow.float(), wanted[0].float(), rtol=0.13, atol=2**-9)
    with pytest.raises(cotensor.GuardError, match="needs a gradient"):
        fast(x.clone().requires_grad_(), residual, labels, 4.0)
    with pytest.raises(cotensor.GuardError, match="out of range"):
        fast(x, residual, labels + 1, 4.0)


def test_the_backend_takes_what_it_can_and_leaves_the_rest(target, caplog):
    def step(x, cache, position):
        cache[position] = x.detach()[:1]
        return (x * x.sigmoid()).sort().values

    torch.compiler.reset()
    compiled = torch.compile(step, backend="cotensor", dynamic=True, options={"evaluations": 1, "max_size": 16})
    caches, position = torch.zeros(2, 6, 8, device=target).unbind(), torch.tensor([2], device=target)
    caches = [cache.clone() for cache in caches]
    with caplog.at_level(logging.INFO, "cotensor.torch"):
        for rows in (4, 7, 17):
            x = torch.randn(rows, 8, device=target, requires_grad=True)
            ours, theirs = compiled(x, caches[0], position), step(x, caches[1], position)
            gradients = [torch.autograd.grad(result.square().sum(), x) for result in (ours, theirs)]
            assert_close((ours, gradients[0], caches[0]), (theirs, gradients[1], caches[1]))
    assert f"{__file__}:" in caplog.text and "aten.sort is not supported" in caplog.text
    assert caplog.text.count("took ") == len(recorded_checks(Home.default())) == 1
    assert caplog.text.count("left a call to PyTorch") == 1 and " is 17" in caplog.text


@pytest.mark.gpu
def test_attention_is_taken_by_the_backend_and_replayed_in_a_graph(caplog):
    def attention(q, k, v):
        heads = (tensor.transpose(1, 2) for tensor in (q, k, v))
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)

    q, k, v = (torch.randn(2, 128, heads, 64, device="cuda", dtype=torch.bfloat16) for heads in (4, 2, 2))
    torch.compiler.reset()
    compiled, graph = torch.compile(attention, backend="cotensor", options={"evaluations": 1}), torch.cuda.CUDAGraph()
    with caplog.at_level(logging.INFO, "cotensor.torch"):
        compiled(q, k, v)
        with torch.cuda.graph(graph):
            result = compiled(q, k, v)
    v.normal_()
    graph.replay()
    assert_close(result.float(), attention(q.float(), k.float(), v.float()), rtol=0.02, atol=0.02)
    assert "took " in caplog.text and "left " not in caplog.text


def test_without_pytorch_the_package_imports_and_says_what_is_missing():
    code = "import cotensor; cotensor.optimize(abs, (1,))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "UnavailableError: only PyTorch code can be optimized, and PyTorch is missing" in done.stderr
