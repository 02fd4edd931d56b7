import json

import onnx.parser
import pytest

from cotensor.client import NewCampaign, from_file
from cotensor.files import CampaignFile
from cotensor.service import limits
from cotensor.service.submission import Submission
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.errors import InputError
from cotensor_world.network import Network, product_layer
from support import problems

WORKLOAD = """dims: {n: {min: 1, max: 64}}
inputs:
  x: f32[n]  # in µs
compute: |
  y = x * 2
outputs: {y: f32}
"""
INLINE = "name: twice\nworkload:\n" + "".join(f"  {line}\n" for line in WORKLOAD.splitlines())
LIBERTY = '/* © */\nlibrary (tiny) {\n  cell ("INV") {\n    area : 1;\n  }\n}\n'
TABLE = "Layer, M, N, K,\nfc, 8, 16, 32,\nfc, 8, 16, 32,\n" + f"{'long' * 30}, 4, 4, 4,\n"
MODEL = """<ir_version: 8, opset_import: ["": 17]> net (float[batch, 4] x, float[4, 2] w) => (float[] y)
{ z = MatMul(x, w)  y = Softmax(z) }"""
LAYER = {
    "name": "twice",
    "source": {
        "dims": {"n": {"min": 1, "max": 64}},
        "inputs": [{"name": "x", "type": "f32[n]"}],
        "compute": "y = x * 2\n",
        "outputs": [{"name": "y", "type": "f32"}],
    },
    "shapes": [{"n": 64}],
}


def submit(**fields):
    return Submission(NewCampaign(**fields), lambda: "cpu")


def refusal(**fields):
    with pytest.raises(InputError) as raised:
        submit(**fields)
    str(raised.value).encode()
    return raised.value


def place(error):
    return error.file, error.line, ".".join(error.key)


def layer(source=None, **changes):
    return LAYER | changes | {"source": LAYER["source"] | (source or {})}


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"a.yaml": INLINE.encode()}, {"dims": {"n": 8}, "seed": 3, "evaluations": 5, "search": "external"}),
        ({"bare.yaml": WORKLOAD.replace("\n", "\r\n").encode("utf-16")}, {}),
        ({"a.yaml": b"workload: sub\\w.yaml", "sub/w.yaml": WORKLOAD.encode("cp1252")}, {"dims": {"n": 8}}),
        ({"net.csv": TABLE.encode("utf-8-sig")}, {}),
        ({"net.onnx": onnx.parser.parse_model(MODEL).SerializeToString()}, {"dims": {"batch": 4}}),
        (
            {
                "a.yaml": b"workload: net.csv\ntechnology: {liberty: pdk/tiny.lib}",
                "net.csv": TABLE.encode(),
                "pdk/tiny.lib": LIBERTY.encode(),
            },
            {},
        ),
    ],
    ids=["campaign", "utf-16", "named-workload", "table", "onnx", "liberty"],
)
def test_a_file_gives_the_same_contract_through_a_request(tmp_path, files, flags):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    path, flags = tmp_path / next(iter(files)), flags | ({} if "net" in str(list(files)) else {"target": "cpu"})
    local = CampaignFile(path, Overrides(**flags))
    sent = submit(**json.loads(from_file(path, **flags).model_dump_json()))
    assert (sent.contract, sent.attachments) == (local.contract, local.attachments)


def test_a_path_is_refused_and_the_answer_does_not_tell_whether_it_exists(tmp_path):
    (tmp_path / "there").write_text(WORKLOAD)
    for text, key in (
        ("workload: {}", "workload"),
        (INLINE.replace("{", "{{").replace("}", "}}") + "target: accelerator\ntechnology:\n  liberty: {}", "liberty"),
    ):
        present, absent = (refusal(campaign=text.format(tmp_path / name)) for name in ("there", "not-there"))
        assert str(present) == str(absent) and "opens no path" in present.cause and present.key[-1] == key
    assert "mapping" in refusal(campaign="workload: a", workload=f"workload: {tmp_path / 'there'}").cause
    library = LIBERTY + f"include_file ({tmp_path / 'there'});"
    error = refusal(campaign=INLINE + "target: accelerator\ntechnology: {liberty: a}", liberty=library)
    assert "include_file" in error.cause


def test_a_library_may_mention_include_file_in_a_comment():
    library = "/* It has no include_file (more.lib). */\n" + LIBERTY
    sent = submit(campaign=INLINE + "target: accelerator\ntechnology: {liberty: a}", liberty=library)
    assert list(sent.attachments) == [library.encode()]


def test_python_in_a_request_is_not_run(tmp_path):
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    refusal(campaign=INLINE.replace("x * 2", call))
    refusal(campaign=f"workload: !!python/object/apply:open [{tmp_path / 'ran'}, w]")
    refusal(workload={"layers": [layer({"compute": f"y = {call}"})]})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("fields", "where", "words"),
    [
        ({}, (None, None, "campaign"), "no campaign"),
        ({"campaign": INLINE + "budget: {time: soon}"}, ("campaign", 9, "budget.time"), "soon"),
        ({"campaign": INLINE + "bugdet: 1"}, ("campaign", 9, "bugdet"), "Did you mean 'budget'"),
        ({"campaign": INLINE.replace("x * 2", "z")}, ("campaign", 7, "workload.compute"), "'z'"),
        (
            {"campaign": "workload: w", "workload": WORKLOAD.replace("f32[n]", "f31[n]")},
            ("workload", 3, "inputs.x"),
            "f31",
        ),
        ({"campaign": INLINE, "workload": WORKLOAD}, (None, None, "workload"), "does not name"),
        ({"campaign": INLINE, "liberty": LIBERTY}, (None, None, "liberty"), "does not name"),
        ({"campaign": INLINE, "target": "gpu"}, (None, None, "target"), "unknown target"),
        ({"campaign": INLINE, "seed": -1}, (None, None, "seed"), "seed"),
        ({"campaign": INLINE, "dims": {"m": 1}}, ("campaign", None, "dims"), "no dimension"),
        ({"workload": {"layers": [LAYER]}, "dims": {"n": 1}}, (None, None, "dims"), "no dimensions"),
        ({"campaign": WORKLOAD, "name": "\x1b[2J"}, (None, None, "name"), "printable"),
        ({"campaign": INLINE + "# \ud800"}, ("campaign", 9, ""), "U+D800"),
        ({"campaign": "a\0" + INLINE}, ("campaign", 1, ""), "U+0000"),
        ({"campaign": INLINE + 'space: {"a\\0": 1}'}, ("campaign", 9, "space"), "NUL"),
        ({"campaign": "workload: w", "workload": "\n\udfff"}, ("workload", 2, ""), "U+DFFF"),
        ({"campaign": INLINE + "#" * (128 << 10)}, ("campaign", 9, ""), "128 KiB"),
    ],
)
def test_an_error_names_its_text_line_and_key(fields, where, words):
    error = refusal(**fields)
    assert place(error) == where and words in str(error) and error.code == "invalid"


def test_an_error_that_is_found_later_gets_its_line():
    with pytest.raises(InputError) as raised, submit(campaign=INLINE + "space:\n  tile: 3").blamed():
        raise InputError("no such variable", "Remove it", key=("space", "tile"))
    assert place(raised.value) == ("campaign", 10, "space.tile")


@pytest.mark.parametrize(
    ("wrong", "key", "words"),
    [
        (layer({"inputs": [{"name": "x; system()", "type": "f32[n]"}]}), "inputs.x; system()", "cannot be a name"),
        (layer({"inputs": [{"name": "x", "type": "f32[n]"}] * 2}), "inputs.x", "duplicate"),
        (layer({"inputs": [{"name": f"x{n}", "type": "f32[n]"} for n in range(33)]}), "inputs", "over 32"),
        (layer({"inputs": [{"name": "x", "type": "f32[n]", "max": float("nan")}]}), "inputs.x.max", "finite"),
        (layer({"outputs": []}), "outputs", "no outputs"),
        (layer({"dims": {"n": {"min": 1, "max": 1 << 41}}}), "dims.n.max", "whole number"),
        (layer({"dims": {"n": {"min": 1, "max": 10**400}}}), "dims.n.max", "finite"),
        (layer({"dims": {"n": {"min": 1, "max": 64, "multiple_of": 0}}}), "dims.n.multiple_of", "whole number"),
        (layer({"compute": "y = x # \0"}), "compute", "NUL"),
        (layer({"compute": "y = x\ny = \ud800"}), "compute", "syntax"),
        (layer(shapes=[{"n": 65}]), "shapes.n", "outside its range"),
        (layer(shapes=[{"m": 1}]), "shapes.m", "unknown key"),
        (layer(shapes=[{"n": 1}] * 65), "shapes", "over 64"),
    ],
)
def test_a_networks_layer_is_held_to_the_rules_of_a_file(wrong, key, words):
    error = refusal(workload={"layers": [LAYER, wrong]})
    assert place(error) == ("workload", None, f"layers.1.{key}") and words in error.cause


@pytest.mark.parametrize("tf32", [False, True])
def test_a_networks_layer_keeps_its_leave_to_round_to_tf32(tf32):
    (read,) = submit(workload={"layers": [layer({"tf32": tf32})]}, target="cpu").contract.workload
    assert read.source.tf32 is tf32


def test_listed_shapes_are_refused_and_not_dropped():
    with pytest.raises(InputError, match="no listed shapes"):
        submit(workload={"layers": [layer() | {"listed": [{}]}]})


def test_a_networks_names_and_notes_become_distinct_printable_lines():
    odd = "a\x1b[2J\n\0\ud800b"
    network = {
        "layers": [layer(name=odd), layer(name=odd, shapes=[])],
        "unsupported": [{"name": odd, "reason": odd * 1000}],
        "notes": [odd],
    }
    contract = submit(workload=network, target="cpu").contract
    assert [part.name for part in contract.workload + contract.unsupported] == ["a[2J b", "a[2J b_2", "a[2J b_3"]
    assert contract.notes == ("a[2J b",) and len(contract.unsupported[0].reason) <= limits.TEXT
    assert contract.tasks[0].count == 2 and contract.model_dump_json()


@pytest.mark.parametrize(
    ("network", "key"),
    [
        ({"layers": []}, "layers"),
        ({"layers": [LAYER] * 2001}, "layers"),
        ({"layers": [LAYER], "notes": ["a"] * 1001}, "notes"),
        ({"layers": [LAYER], "unsupported": [{"name": "a", "reason": "b", "macs": -1}]}, "unsupported.0.macs"),
        ({"layers": [layer({"compute": f"y = x * {n} #" + "." * 30_000}) for n in range(9)]}, "layers"),
        ({"layers": [layer(shapes=[{}] * 70_000)]}, "layers"),
    ],
)
def test_a_network_is_bounded_as_a_whole(network, key):
    assert place(refusal(workload=network)) == ("workload", None, key)


@pytest.mark.parametrize(
    ("key", "most"),
    [
        ("evaluations", limits.EVALUATIONS),
        ("time", limits.SECONDS),
        ("tokens", limits.TOKENS),
        ("profiles", limits.PROFILES),
        ("idle", limits.IDLE_SECONDS),
    ],
)
def test_a_budget_is_limited(key, most):
    unit = " s" * (key in ("time", "idle"))
    submit(campaign=f"{INLINE}budget:\n  {key}: {most}{unit}")
    error = refusal(campaign=f"{INLINE}budget:\n  {key}: {most + 1}{unit}")
    assert error.code == "limit" and place(error) == ("campaign", 10, f"budget.{key}")


def test_the_requests_own_evaluations_are_limited():
    error = refusal(campaign=INLINE, evaluations=10**9)
    assert error.code == "limit" and place(error) == (None, None, "evaluations")


def test_tasks_are_limited_and_equal_layers_count_once():
    shapes = [[{"n": n} for n in range(1, 65)]] * 4
    full = [layer({"compute": f"y = x + {n}"}, shapes=each) for n, each in enumerate(shapes)]
    assert len(submit(workload={"layers": full * 3}, target="cpu").contract.tasks) == limits.TASKS
    assert refusal(workload={"layers": [*full, LAYER]}, target="cpu").code == "limit"


def test_too_large_a_graph_is_refused_before_the_rest_of_it_is_read(monkeypatch):
    monkeypatch.setattr(limits, "NODES", 40)
    layers = [product_layer(f"fc{n}", (n, 8), (8, 8)) for n in range(1, 9)]
    never_reached = Network.model_validate({"layers": [layer({"compute": "("})]}).layers
    error = refusal(workload=Network(layers=(*layers, *never_reached)))
    assert error.code == "limit" and "operations" in error.cause


@pytest.mark.parametrize("key", ["campaign", "workload"])
def test_a_file_that_holds_python_is_refused_and_not_run(key, tmp_path):
    code = problems.leaving(mark := tmp_path / "ran")
    for text in (code + problems.MODEL, json.dumps(problems.definition(reference=code + problems.REFERENCE))):
        assert "a server never runs" in refusal(**{key: text}).cause
    assert not mark.exists()
