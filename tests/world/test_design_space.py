from dataclasses import replace
from pathlib import Path

import pytest

from cotensor_world.errors import InputError
from cotensor_world.lowering.fusion import fusions
from cotensor_world.lowering.matrix.rewriting import Units
from cotensor_world.program import ranked
from cotensor_world.quantities import Evidence, Quantity, total
from cotensor_world.space import Coupling, CouplingKind
from cotensor_world.targets import TARGETS
from support.executors import EXECUTORS
from support.regions import campaign, plans, read, region_of

ROOT = Path(__file__).parents[2]
CUDA = TARGETS["cuda"]


def designs(text, **device):
    return CUDA.designs(read(text, target="cuda"), CUDA.assumed_device.model_copy(update=device))


def suite(name):
    return (ROOT / "benchmarks" / "suite" / f"{name}.yaml").read_text()


def test_tuning_shapes_are_independent_until_anything_couples_them():
    space = designs((ROOT / "examples" / "add_rmsnorm.yaml").read_text()).space
    assert [group.tasks for group in space.groups()] == [(0,), (1,)]
    doubt = Coupling(("tokens=64/threads", "tokens=16384/threads"), CouplingKind.UNRESOLVED, "not yet looked at")
    assert [group.tasks for group in replace(space, couplings=(*space.couplings, doubt)).groups()] == [(0, 1)]


def test_a_variable_exists_only_under_its_condition():
    space = designs(suite("rmsnorm")).space
    assert "unroll" in space.resolve({"keep": "shared"})
    assert "unroll" not in space.resolve({"keep": "registers", "unroll": 4})


def test_clusters_are_offered_by_capability():
    offered = [{v.name for v in designs(suite("rmsnorm"), capability=c).space.variables} for c in (89, 90)]
    assert offered[1] - offered[0] == {"cluster", "k2.cluster"}


def test_an_illegal_point_names_its_constraint_and_says_why():
    space = designs(suite("softmax_vocab")).space
    assert space.violation(space.resolve({"keep": "shared", "cluster": 1})).startswith("shared_memory: it takes")
    assert space.violation(space.resolve({"keep": "registers", "cluster": 1})).startswith("registers:")


def test_a_pin_also_pins_what_it_needs_to_exist():
    space = designs(suite("softmax_vocab")).space.narrowed("split", [4])
    assert {"split": 4, "keep": "reread", "cluster": 1}.items() <= space.resolve({}).items()
    with pytest.raises(InputError, match="keep cannot be shared"):
        space.narrowed("keep", ["shared"])


def test_the_cost_model_prefers_one_pass_over_memory():
    space = designs(suite("rmsnorm_backward")).space
    fused, cut = (space.relations[0].predict(space.resolve({"fusion": name})) for name in ("full", "none"))
    assert (fused.limited_by, fused.quantity.evidence) == ("memory", Evidence.PREDICTED)
    assert fused.quantity.value < 0.7 * cut.quantity.value


def test_a_candidates_id_is_its_content():
    first, second = designs(suite("rmsnorm")), designs(suite("rmsnorm"))
    config = first.space.resolve({})
    assert first.candidate(config).id == second.candidate(dict(reversed(config.items()))).id
    assert first.candidate(config).id != first.candidate(config | {"streaming": not config["streaming"]}).id


def test_predictions_and_measurements_do_not_add():
    with pytest.raises(ValueError, match="kind of evidence"):
        total([Quantity(value=1, unit="s", evidence=kind) for kind in (Evidence.PREDICTED, Evidence.MEASURED)])


def test_a_variant_serves_only_shapes_that_its_schedule_fits():
    contract = read(
        campaign({"x": "bf16[n]"}, "y = softmax(x, 0)", dims={"n": {"max": 10**6}}, shapes=[{"n": 4096}]), target="cuda"
    )
    pins = {"keep": "registers", "threads": 256, "vector": 8, "cluster": 1}
    (tuned, tuned_plan), (_, fallback) = plans(contract, EXECUTORS["emulated"], pins=[pins], fallback=True)
    assert str(tuned.envelope["n"]) == "8 to 4096 in multiples of 8"
    chosen = [ranked([tuned_plan.program, fallback.program], {"n": n}) for n in (4096, 64, 4095, 10**6, 10**6 + 1)]
    assert chosen == [[0, 1], [0, 1], [1], [1], []]


@pytest.mark.parametrize(
    ("compute", "outputs", "kernels"),
    [
        ("y = softmax(x, 0)", "y", 1),
        ("g = reshape(x, (64, 4, 32))\ny = reshape(g - mean(g, -1, keepdims=True), (64, 128)) * w", "y", 1),
        ("y = concatenate([softmax(x[:, :64], 1), softmax(x[:, 64:], 1)], axis=1)", "y", 1),
        ("y = x * w\ns = sum(y, 0)", "ys", 1),
        ("y = softmax(x, 1)\ns = sum(y, 0)\nm = max(x, 0)", "ysm", 2),
        ("y = softmax(softmax(x, 0), 1)", "y", 2),
    ],
)
def test_fusion_follows_structure(compute, outputs, kernels):
    region = region_of({"x": "f32[64, 128]", "w": "f32[128]"}, compute, dict.fromkeys(outputs, "f32"))
    assert len(fusions(region, Units.MATRIX)[0].stages) == kernels
