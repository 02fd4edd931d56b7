"""KernelBench problems, and FlashInfer-Bench and SOL-ExecBench definitions."""

import json

import numpy as np
import pytest

import cotensor
from cotensor.client import from_file
from cotensor.files import CampaignFile
from cotensor.importers.formats import read_upload
from cotensor.importers.problems.recognition import Permit
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.errors import InputError, UnavailableError
from cotensor_world.sizes import Range
from support import cli
from support.problems import MODEL, REFERENCE, ROWS, dataset, definition, leaving, tensor, workload


def read(path, workloads=None, **dims):
    return CampaignFile(path, Overrides(target="cpu", dims=dims), permit=Permit(True, workloads))


def refusal(path, **options):
    with pytest.raises(InputError) as raised:
        read(path, **options)
    return raised.value


def model(folder, text=MODEL):
    (path := folder / "7_Gated.py").write_text(text)
    return path


def inputs_of(file):
    (task,) = file.contract.tasks
    return {given.name: given.extents(task.shape) for given in task.region.signature.inputs}


@pytest.mark.parametrize("kind", ["problem", "definition", "campaign"])
def test_nothing_runs_without_trust_or_on_the_way_to_a_server(tmp_path, kind):
    code = leaving(mark := tmp_path / "ran")
    path = (
        dataset(tmp_path, definition(reference=code + REFERENCE))
        if kind == "definition"
        else model(tmp_path, code + MODEL)
    )
    if kind == "campaign":
        (path := tmp_path / "campaign.yaml").write_text("workload: 7_Gated.py\n")
    else:
        with pytest.raises(InputError, match="a server never runs"):
            read_upload("renamed.yaml", {"renamed.yaml": path.read_bytes()}, {}, print)
    for command in ("run", "inspect"):
        assert "add --trust-code" in cli.cotensor(command, path, code=2).stderr
    with pytest.raises(InputError, match="trust_code=True"):
        cotensor.optimize(path)
    with pytest.raises(InputError, match="Give True or False"):
        cotensor.optimize(path, trust_code="no")
    with pytest.raises(InputError, match="a server never runs"):
        from_file(path)
    assert not mark.exists()
    read(path)
    assert mark.exists()


def test_a_campaign_that_only_looks_like_a_definition_needs_no_trust(tmp_path):
    written = {
        "inputs": {"reference": "f32[4]", "axes": "f32[4]"},
        "compute": "y = reference + axes",
        "outputs": {"y": "f32"},
    }
    (path := tmp_path / "definition.json").write_text(json.dumps(written))
    assert inputs_of(CampaignFile(path, Overrides())) == {"reference": (4,), "axes": (4,)}
    assert "--workloads is for" in refusal(path, workloads=path).cause


def test_without_pytorch_a_trusted_problem_is_unavailable(tmp_path):
    assert "needs PyTorch" in cli.cotensor("inspect", model(tmp_path), "--trust-code", code=3).stderr


def test_a_kernelbench_problem_becomes_a_kernel_that_takes_its_parameters_last(tmp_path):
    kernel = cotensor.optimize(model(tmp_path), target="cpu", evaluations=1, dims={"features": 5}, trust_code=True)
    x, weight = np.linspace(-1, 1, 20, dtype="f").reshape(4, 5), np.linspace(-2, 3, 5, dtype="f")
    np.testing.assert_allclose(kernel(x, 2.0, weight), np.maximum(x * weight, 0) * 2, rtol=1e-6)


def test_a_huge_problem_is_compared_at_a_small_batch_or_said_not_to_be_compared(tmp_path):
    file = read(model(tmp_path), batch_size=1 << 30, features=256)
    (check,), (layer,) = file.checks, file.contract.workload
    assert inputs_of(file)["x"] == (1 << 30, 256) and not layer.source.region.signature.dims
    assert {"batch": 1} in check.shapes and check.regions == (layer.source.id,)
    assert "not compared" in read(model(tmp_path), batch_size=1, features=1 << 36).checks[0].description


def test_batch_norm_uses_the_batch_as_kernelbench_does_and_dropout_is_left_out(tmp_path):
    layers = "self.weight = nn.Sequential(nn.BatchNorm1d(features), nn.Dropout(0.5))"
    text = MODEL.replace("self.weight = nn.Parameter(torch.randn(features))", layers)
    file = read(model(tmp_path, text.replace("x * self.weight", "self.weight(x)")))
    assert len(inputs_of(file)) == 4 and "mean(" in file.contract.workload[0].source.compute
    assert file.checks[0].draws and any("dropout is left out" in note for note in file.contract.notes)


def test_attention_loses_its_dropout_too_and_forward_may_name_a_gpu(tmp_path):
    text = MODEL.replace("nn.Parameter(torch.randn(features))", "nn.MultiheadAttention(features, 2, dropout=0.5)")
    file = read(model(tmp_path, text.replace("x * self.weight", "self.weight(x.cuda(), x, x.to('cuda'))[0]")))
    assert file.checks[0].draws and any("dropout is left out" in note for note in file.contract.notes)


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("torch.relu(x * self.weight)", "torch.sort(x * self.weight).values", 11, "sort is not supported"),
        ("torch.relu(x * self.weight)", "x.reshape(5, 5)", 11, "shape"),
        ("torch.relu(x * self.weight)", "(x if x.sum() > 0 else -x)", 11, "values decide"),
        ("return [features]", "return [featurs]", 23, "NameError"),
        ("return [features]", "raise SystemExit(0)", 23, "SystemExit"),
        ("class Model(nn.Module):", "class Model(nn.Module)", 5, "SyntaxError"),
        ("class Model", "class ModelNew", None, "defines no 'Model'"),
    ],
)
def test_a_wrong_problem_is_refused_at_its_line(tmp_path, old, new, line, said):
    error = refusal(path := model(tmp_path, MODEL.replace(old, new)))
    assert (error.file, error.line) == (str(path), line) and said in error.cause


def test_a_size_that_a_problem_lacks_and_a_package_that_it_needs_are_named(tmp_path):
    assert "batch_size" in refusal(model(tmp_path), batchsize=2).remedy
    with pytest.raises(UnavailableError, match="no_such_package"):
        read(model(tmp_path, "import no_such_package\n" + MODEL))


def test_a_definition_covers_all_its_workloads_and_is_tuned_for_four(tmp_path):
    file = read(dataset(tmp_path, workloads=[*map(workload, ROWS), workload(0, remark=float("nan"))]))
    (layer,) = file.contract.workload
    x, weight, eps = layer.source.inputs
    assert file.contract.name == "norm_h16" and layer.source.dims == {"rows": Range(min=1, max=40)}
    assert [shape["rows"] for shape in layer.listed] == sorted(ROWS)
    assert sorted(shape["rows"] for shape in layer.shapes) == [1, 3, 19, 40]
    assert (x.name, weight.name, eps.min, eps.max) == ("x", "weight", 1e-5, 40 * 1e-5)
    assert [output.name for output in layer.source.outputs] == ["y", "scale"]
    assert file.checks[0].draws and file.checks[0].regions == (layer.source.id,)
    assert any("empty tensor" in note for note in file.contract.notes)


def test_a_dim_chooses_what_to_tune_for_and_every_workload_is_still_listed(tmp_path):
    (layer,) = read(dataset(tmp_path), rows=64).contract.workload
    assert layer.shapes == ({"rows": 64},) and len(layer.listed) == len(ROWS)


def test_the_sol_dialect_has_a_folder_bare_workloads_expression_axes_and_custom_inputs(tmp_path):
    reference = """import torch
def make(sizes, device):
    return {"index": torch.arange(sizes["n"], device=device)}
def run(x, index):
    return {"y": (x[:, 0] + x[:, 1])[index] + torch.arange(index.shape[0], device="cuda")}
"""
    written = {
        "name": "pairs",
        "axes": {"twice": {"type": "expr", "expression": "2 * n"}, "n": {"type": "var"}},
        "inputs": {"x": tensor("twice", "2"), "index": tensor("n", dtype="int64")},
        "outputs": {"y": tensor("n")},
        "custom_inputs_entrypoint": "make",
        "reference": reference,
    }
    (tmp_path / "definition.json").write_text(json.dumps(written))
    assert "--dim n=N" in refusal(tmp_path).remedy
    inputs = {"x": {"type": "random"}, "index": {"type": "custom"}}
    (tmp_path / "workload.jsonl").write_text(
        "\n".join(json.dumps({"axes": {"n": n}, "inputs": inputs}) for n in (3, 5, 8))
    )
    (layer,) = read(tmp_path).contract.workload
    assert [given.extents({"n": 5}) for given in layer.source.region.signature.inputs] == [(10, 2), (5,)]


def test_files_as_windows_saves_them_read_like_clean_ones(tmp_path):
    paths = [dataset(tmp_path), model(tmp_path)]
    clean = [read(path).contract.workload for path in paths]
    for path, encoding in zip([*paths, *tmp_path.glob("*/*/*.jsonl")], ("utf-16", "utf-8-sig", "utf-16"), strict=True):
        path.write_text(path.read_text() + "\n\n", encoding=encoding, newline="\r\n")
    assert [read(path).contract.workload for path in paths] == clean


RAGGED = "def run(x, weight, eps):\n    rows = int(x[0, 0].item())\n    return [x[row] for row in range(rows)]\n"
AXES = definition()["axes"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"reference": RAGGED}, "no ragged or paged sequences"),
        ({"reference": REFERENCE.replace("== 16", "== 17")}, "line 5 of the reference, 'assert x.shape[1] == 17'"),
        ({"reference": REFERENCE.replace(", scale[:, 0]", "")}, "returns 1 of the 2 outputs"),
        ({"reference": REFERENCE.replace("scale[:, 0]", "scale")}, "'scale' is declared as float32[7], and"),
        ({"reference": REFERENCE.replace("x, weight, eps", "weight, x, eps")}, "in another order"),
        ({"reference": None}, "'reference' should be a valid string"),
        ({"outputs": {"y": tensor("rows", "hiden")}}, "the axis 'hiden', which is not declared"),
        ({"outputs": {"y": tensor("rows", dtype="float4_e2m1")}}, "a type that the region language lacks"),
        (
            {"axes": AXES | {"n m": {"type": "expr", "expression": "rows"}}, "outputs": {"y": tensor("n m")}},
            "cannot name",
        ),
        ({"axes": AXES | {"a": {"type": "expr", "expression": "a + 1"}}}, "depends on itself"),
        ({"axes": AXES | {"a": {"type": "expr", "expression": "9 ** 9 ** 9"}}}, "is no size"),
        ({"axes": AXES | {"a": {"type": "expr", "expression": "len('a')"}}}, "has no expression"),
    ],
)
def test_a_wrong_definition_is_refused_with_its_place(tmp_path, changes, said):
    error = refusal(path := dataset(tmp_path, definition(**changes)))
    assert error.file == str(path) and error.line > 1 and said in error.cause


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"axes": {"rows": 3}', "not JSON"),
        ('{"axes": {}}', "no size for the axis 'rows'"),
        ('{"axes": {"rows": -1}}', "greater than or equal to 0"),
        ('{"axes": {"rows": 3, "hidden": 32}}', "the definition makes it 16"),
        ('{"axes": {"rows": 3}, "inputs": {"epsilon": {"type": "random"}}}', "no input 'epsilon'"),
        ('{"axes": {"rows": 3}, "inputs": {"eps": {"type": "scalar"}}}', "has no 'value'"),
    ],
)
def test_a_wrong_workload_is_refused_at_its_line(tmp_path, line, said):
    (named := tmp_path / "mine.jsonl").write_text(f"{json.dumps(workload(2))}\n\n{line}")
    error = refusal(dataset(tmp_path), workloads=named)
    assert (error.file, error.line) == (str(named), 3) and said in error.cause
