"""PyTorch code becomes regions that mean the same, cut where kernels want it. Nothing is searched here."""

import inspect
import math
import sys
from pathlib import Path

import pytest

import cotensor
from cotensor_world.lowering.plan import Planner
from cotensor_world.lowering.schedules import CUDA
from cotensor_world.sizes import Range
from cotensor_world.targets import TARGETS

torch = pytest.importorskip("torch", reason="PyTorch is optional")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from cotensor.importers.pytorch import import_callable  # noqa: E402
from cotensor.importers.pytorch.doubles import InDoubles, evaluate  # noqa: E402
from cotensor.importers.pytorch.importing import importer_of  # noqa: E402
from cotensor.importers.pytorch.rules import RULES  # noqa: E402
from cotensor.importers.pytorch.terms import phrase  # noqa: E402

attend = functional.scaled_dot_product_attention


def real(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def labels(count, *shape):
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(count))


def quantised(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


def rotated_pairs(x, angles):
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], angles.cos(), angles.sin()
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)


def turned(x, turns):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns[2:7, None].conj()).flatten(-2)


def cached(cache, new, positions):
    cache[:, positions] = new
    return cache.sum(1)


def vision():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 4)).eval()


CASES = {
    "encoder": (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, activation="gelu").eval(), real(2, 5, 16)),
    "vision": (vision(), real(2, 3, 6, 6)),
    "volumes": (nn.Conv3d(2, 4, 3, stride=2, padding=1, dilation=(2, 1, 1)), real(2, 2, 7, 5, 5)),
    "grouped_heads": (lambda q, k: attend(q, k, k, is_causal=True, enable_gqa=True), real(4, 6, 8), real(2, 6, 8)),
    "hidden_row": (lambda q, mask: attend(q, q, q, mask), real(1, 2, 4, 8), torch.ones(4, 4).tril(-1).bool()),
    "rope": (rotated_pairs, real(5, 2, 8), real(5, 1, 4)),
    "complex_rope": (turned, real(5, 2, 8), torch.view_as_complex(real(9, 4, 2))),
    "smoothed_loss": (
        nn.CrossEntropyLoss(real(7).abs(), ignore_index=2, label_smoothing=0.1),
        real(9, 7),
        labels(7, 9),
    ),
    "embedding": (nn.Embedding(11, 4), labels(11, 2, 3)),
    "einsum": (lambda a, b: torch.einsum("bhid,bjhd->bij", a, b), real(2, 3, 4, 5), real(2, 6, 3, 5)),
    "pieces": (lambda x: torch.cat([*x.split([1, 3], 1)[::-1], x.chunk(2, 1)[0]], 1), real(3, 4)),
    "quantised": (quantised, real(3, 16)),
    "activations": (lambda x: functional.selu(x) + functional.mish(x) + x.asinh() + x.sigmoid().logit(), real(3, 8)),
    "written_out": (lambda x: x * torch.tensor([1.0, 2, 3])[:, None] + torch.tensor([*range(12)]), real(3, 12)),
    "cache": (cached, real(2, 9, 4), real(2, 3, 4), torch.tensor([4, -1, 0])),
    "scatter": (lambda x, i, v: x.scatter(1, i, v) + x.scatter_add(1, i, v), real(4, 8), labels(8, 4, 3), real(4, 3)),
    "distances": (lambda a, b: torch.cdist(a, b).unfold(1, 2, 1), real(4, 8), real(5, 8)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_regions_give_what_pytorch_does(name):
    function, *examples = CASES[name]
    imported = import_callable(function, examples, name=name)
    assert imported.check.draws >= 3 and imported.check.error <= imported.check.tolerance
    with torch.no_grad():
        found = evaluate(imported.network, [*examples, *imported.constants], {}, torch.device("cpu"))
        wanted = function(*(example.clone() for example in examples))
    for output, value in zip(imported.network.wiring.outputs, torch.utils._pytree.tree_leaves(wanted), strict=False):
        torch.testing.assert_close(found[output].to(value.dtype), value, rtol=1e-4, atol=1e-5)


def test_a_wrong_translation_is_refused(monkeypatch):
    monkeypatch.setitem(RULES, "gelu", lambda site, x, form: phrase("gelu({0}, approximate='tanh')", x))
    with pytest.raises(cotensor.InputError, match="the imported regions differ from gelu"):
        import_callable(functional.gelu, [real(4, 8).bfloat16()], name="gelu")


def test_a_size_that_the_code_took_for_fixed_is_refused():
    with pytest.raises(cotensor.InputError, match="does not treat all the sizes of a dimension alike"):
        import_callable(lambda x: x / len(x), [real(4, 8)], name="f", dims={"n": Range(min=1, max=9)}, axes=[{0: "n"}])


def test_a_branch_on_one_size_being_one_is_refused():
    def decoding(x):
        return x * 3 if x.shape[1] == 1 and x.shape[0] != 1 else x * 2

    dims = dict.fromkeys("bs", Range(min=1, max=9))
    with pytest.raises(cotensor.InputError, match="differ from f at b=3,s=1"):
        import_callable(decoding, [real(4, 8)], name="f", dims=dims, axes=[{0: "b", 1: "s"}])


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.last, self.past = step, None, []

    def forward(self, x):
        return self.step(self, x)


def smoothed(module, x):
    before, module.last = module.last, x * 2
    return x + 1 if before is None else x + before


def summed(module, x):
    module.past.append(x)
    return torch.stack(module.past).sum(0)


def shifted(module, x):
    module.last = torch.arange(8) if module.last is None else module.last
    return x + module.last


@pytest.mark.parametrize("step", [smoothed, summed])
def test_code_that_remembers_its_calls_is_refused_and_left_as_it_was(step):
    with pytest.raises(cotensor.InputError, match="differ from a second call of f"):
        import_callable(module := Remembering(step), [real(8)], name="f")
    assert (module.last, module.past) == (None, [])
    assert import_callable(Remembering(shifted), [real(8)], name="f").check.draws


@pytest.mark.parametrize("change", [lambda x, state: state.update(h=x), lambda x, state: state["past"].append(x)])
def test_a_change_to_a_list_or_dictionary_among_the_arguments_is_refused(change):
    with pytest.raises(cotensor.InputError, match="replaces an item of state"):
        cotensor.optimize(lambda x, state: change(x, state) or x + 1, (real(8), {"h": real(8), "past": []}))


def test_an_unsupported_operator_is_named_with_its_line(capfd):
    def routed(x):
        weights = x.softmax(-1)
        return weights.topk(2).values

    with pytest.raises(cotensor.InputError, match=r"aten\.topk is not supported") as caught:
        cotensor.optimize(routed, (real(4, 8),))
    assert (caught.value.file, caught.value.line) == (__file__, inspect.getsourcelines(routed)[1] + 2)
    with pytest.raises(cotensor.InputError, match="no branch or shape depends on a tensor's values") as caught:
        cotensor.optimize(lambda x: x if x.sum() > 0 else -x, (real(4, 8),))
    assert caught.value.file == __file__ and not capfd.readouterr().err


@pytest.mark.parametrize(
    ("examples", "settings", "message"),
    [
        (None, {}, "Give a tuple of the function's arguments"),
        ((real(2), real(2)), {}, "the example inputs do not fit"),
        ((real(2).numpy(),), {}, "Give PyTorch tensors"),
        ((real(2).double(),), {}, "the input 'x' cannot be taken: torch.float64"),
        ((real(2),), {"dynamic_shapes": ({0: torch.export.Dim("n")},)}, "axis 0 of x has no upper bound"),
        ((real(2),), {"dynamic_shapes": {"y": None}}, "names 'y', which is no argument"),
        ((real(9),), {"dynamic_shapes": ({0: torch.export.Dim("n", max=4)},)}, "n is 9 in the examples, outside"),
        ((real(2),), {"target": "cuda"}, "the target is 'cuda', and the tensors are on cpu"),
        ((real(2),), {"mode": "certify"}, "certified"),
    ],
)
def test_wrong_arguments_get_a_remedy(examples, settings, message):
    with pytest.raises(cotensor.InputError, match=message):
        cotensor.optimize(lambda x: x + 1, examples, **settings)


def test_code_that_is_compiled_is_imported_and_stays_compiled():
    graphs = []
    compiled = torch.compile(lambda x: x.exp(), backend=lambda graph, _: graphs.append(graph) or graph)
    assert "exp(x)" in import_callable(lambda x: compiled(x), [real(4)], name="f").network.layers[0].source.compute
    compiled(real(4))
    assert len(graphs) == 1


def test_a_gpus_fused_attention_can_be_compared_in_float64():
    q, k = real(1, 4, 6, 8), real(1, 2, 6, 8)
    with InDoubles():
        found = torch.ops.aten._scaled_dot_product_cudnn_attention(q, k, k, None, False, 0.0, True, scale=0.5)[0]
    wanted = attend(q.double(), k.double(), k.double(), is_causal=True, scale=0.5, enable_gqa=True)
    torch.testing.assert_close(found, wanted, rtol=1e-12, atol=1e-12)


def test_a_region_of_constants_takes_a_tensor_that_says_where_to_run():
    network = import_callable(lambda x: x @ torch.ones(8, 8).tril().softmax(-1), [real(4, 8)], name="f").network
    assert [step.arguments[0] for step in network.wiring.steps] == ["x", "x"]


def kernels_on_an_h100(module, *shapes):
    """In the order that they run."""
    examples = [torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes]
    network = importer_of(module, examples, name="f").subject(())[0].network
    planners = [Planner(layer.source.region, CUDA, TARGETS["cuda"].assumed_device, {}) for layer in network.layers]
    return [stage for planner in planners for stage in next(iter(planner.fusions.values())).stages]


def test_a_decoder_block_is_cut_into_few_kernels_and_copies_nothing(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path])
    import decoder

    with torch.device("meta"):
        block = decoder.Block(decoder.SIZES["cuda"]).bfloat16()
    cache = (16, 8, 1024, 128)
    prefill = kernels_on_an_h100(block, (1, 2048, 4096), (2048, 128), (2048, 128))
    decode = kernels_on_an_h100(
        lambda x, cos, sin, *past: block(x, cos, sin, past), (16, 1, 4096), (1, 128), (1, 128), cache, cache
    )
    for stages, between in ((prefill, "SS"), (decode, "SSS")):  # rotations of queries and keys; the cache's copy
        assert "".join(type(stage).__name__[0] for stage in stages) == f"SPP{between}APSPP"


def test_a_cache_is_updated_in_place_before_attention_reads_it():
    def step(q, new, keys, values):
        keys[:, :, 99:100], values[:, :, 99:100] = new * 2, new
        return functional.scaled_dot_product_attention(q, keys[:, :, :100], values[:, :, :100])

    update, attention = kernels_on_an_h100(step, *[(2, 8, 1, 64)] * 2, *[(2, 8, 512, 64)] * 2)
    assert update.elements.constant == 2 * 8 * 64 and attention.depth.constant == 100


def test_a_product_of_transposed_batches_has_all_their_rows():
    weight = torch.empty(64, 32, dtype=torch.bfloat16, device="meta")
    (stage,) = kernels_on_an_h100(lambda x: functional.linear(x.transpose(0, 1), weight), shape := (8, 512, 32))
    assert stage.rows.constant == math.prod(shape[:2])
