import json
import time
from pathlib import Path

import pytest

from cotensor_world.contract import Contract
from cotensor_world.device import Technology
from cotensor_world.errors import InputError
from cotensor_world.quantities import format_amount
from support.regions import campaign, read

EXAMPLE = (Path(__file__).parents[2] / "examples" / "add_rmsnorm.yaml").read_text()


def line_of(text, fragment):
    return text[: text.index(fragment)].count("\n") + 1


def test_the_example_resolves_to_its_contract():
    contract = read(EXAMPLE)
    assert [task.label for task in contract.tasks] == ["tokens=16384", "tokens=64"]
    assert (contract.limits["scratch"].value, contract.deterministic, contract.budget.seconds) == (64 << 20, True, 120)
    eps = contract.tasks[0].region.signature.inputs[-1]
    assert (eps.shape, eps.min, eps.max) == ((), 1e-6, 1e-3)
    assert Contract.model_validate_json(contract.model_dump_json()).content_hash() == contract.content_hash()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: ("# café\n" + text).encode("cp1252"),
        lambda text: text.replace(": ", ":\u00a0").encode(),
        lambda text: text.replace("name: ", "name:\t").replace("add-rmsnorm", "\u201cadd-rmsnorm\u201d").encode(),
        lambda text: f"```yaml\n{text}```\n".encode(),
        lambda text: ("---\n" + text + "...\n\n").encode(),
        lambda text: text.rstrip().replace("max: 65536", "max: 65_536").replace("2 min", "120s").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved(EXAMPLE)).content_hash() == read(EXAMPLE).content_hash()


def test_a_bare_workload_in_tab_indented_json_is_a_campaign():
    text = json.dumps(
        {"dims": {"n": {"max": 8}}, "inputs": {"x": "f32[n]"}, "compute": "y = x", "outputs": {"y": "f32"}}, indent="\t"
    )
    (task,) = read(text).tasks
    assert task.shape == {"n": 8}


def test_regions_with_one_id_take_their_dimensions_in_one_order():
    sources = [
        read(campaign({"x": "f32[a, b]"}, "y = x", dims={n: {"max": 9} for n in order})).tasks[0].source
        for order in ("ab", "ba")
    ]
    assert len({(source.id, tuple(source.region.signature.dims)) for source in sources}) == 1


def test_dim_overrides_tune_a_range_and_replace_a_fixed_size():
    (task,) = read(EXAMPLE, dims={"tokens": 5, "hidden": 96}).tasks
    assert task.region.signature.inputs[0].extents(task.shape) == (5, 96)


@pytest.mark.parametrize(
    ("old", "new", "cause", "remedy"),
    [
        ("objectives:", "objectivs:", "unknown key 'objectivs'", "'objectives'"),
        ("  shapes:", "  shape:", "unknown key 'shape' in workload", "'shapes'"),
        ("rsqrt(", "rsqr(", "unknown function 'rsqr'", "rsqrt"),
        (") * weight", ") * weight[1:]", "mismatched shapes", "must be equal or 1"),
        ("{min: 1, max: 65536}", "{min: 2}", "'tokens' is unbounded", "max"),
        ("max: 65536", "max: .inf", "'tokens' is unbounded", "max"),
        ("weight: bf16[hidden]", "weight: bf16[width]", "'width' is unbounded", "Declare it"),
        ("weight: bf16[hidden]", "weight: bfloat16[hidden]", "unknown type", "Write bf16"),
        ("weight: bf16[hidden]", "x: bf16[hidden]", "duplicate key 'x'", "Keep one"),
        ("{y: bf16,", "{y: bf16[tokens, hidden],", "bf16.tokens, hidden", "quote it"),
        ("{y: bf16,", "{y: 'bf16[hidden]',", "mismatched shapes", "Declare that shape"),
        ("{tokens: 64}", "{tokens: 70000}", "outside its range", "Widen"),
        ("hidden: 4096", "hidden: 4096, spare: {max: 4}", "no input's shape gives", "remove it"),
        ("hidden: 4096", "hidden: 40.5", "whole number", "Write it as"),
        ("min: 1e-6", "min: 1", "range of 'eps' is empty", "min <= max"),
        ("64 MiB", "64", "not an amount with a known unit", "MiB"),
        ("scratch: 64 MiB", "area: 2 mm2", "no area to constrain", "scratch"),
        ("[latency]", "[energy]", "cpu target cannot measure energy", "latency"),
        ("deterministic: true", "deterministic: yes", "true or false", "true"),
        ("evaluations: 40", "evaluations: 0", "whole number from 1", "Write it as"),
        ("name: add-rmsnorm", "target: gpu", "unknown target 'gpu'", "cuda"),
        ("name: add-rmsnorm", "policy: {mode: certified, foreign: true}", "needs proofs", "adaptive"),
        ("name: add-rmsnorm", "tolerance: {z: {rtol: 1}}", "unknown key 'z'", "y, h"),
        ("name: add-rmsnorm", "technology: {node: 7 nm}", "cpu target takes no technology", "accelerator"),
        ("  inputs:", "\tinputs:", "tab", "spaces"),
    ],
)
def test_a_mistake_gets_its_line_cause_and_remedy(old, new, cause, remedy):
    with pytest.raises(InputError, match=f"{cause}.*{remedy}") as raised:
        read(EXAMPLE.replace(old, new))
    assert (raised.value.file, raised.value.line) == ("test.yaml", line_of(EXAMPLE, old))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"- a\n- list\n",
        b"\x00\x01\x02\xff" * 100,
        b"# padding\n" * 1_000_000,
        b"workload: " + b"[" * 50_000,
        b"a: &a [x, x]\n" + b"".join(b"%c: &%c [*%c, *%c]\n" % (c, c, c - 1, c - 1) for c in range(98, 123)),
        b"workload: &w {inputs: *w, compute: *w, outputs: *w}",
        b"workload: !!python/object/apply:os.system [true]",
    ],
    ids=range(8),
)
def test_what_is_not_a_campaign_is_refused_quickly(content):
    began = time.process_time()
    with pytest.raises(InputError) as raised:
        read(content)
    assert raised.value.line
    assert time.process_time() - began < 1


def accelerator(**keys):
    return campaign({"x": "i8[4, 8]", "w": "i8[8, 4]"}, "y = x @ w", {"y": "i32"}, target="accelerator", **keys)


def test_a_technology_is_filled_in_only_for_a_target_that_takes_one():
    assert read(EXAMPLE).technology is None
    assert read(accelerator()).technology.name == "28 nm at 500 MHz, simulated"
    given = {"node": "0.18 um", "clock": "1.2GHz", "memory_latency": 7, "memory_bandwidth": 4}
    contract = read(accelerator(technology=given))
    assert contract.technology == Technology(
        node_nm=180, clock_hz=1.2e9, pinned=True, memory_latency=7, memory_bandwidth=4
    )
    assert Contract.model_validate_json(contract.model_dump_json()) == contract


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("node", 28, "not an amount with a known unit.*nm"),
        ("node", "0 nm", "the node is 0 nm.*from 1 nm"),
        ("clock", "500 GHz", "the clock is 500 GHz.*100 GHz"),
        ("memory_latency", 0, "from 1 to 1000"),
        ("memory_bandwidth", 2048, "from 1 to 1024"),
        ("corner", "slwo", "unknown corner 'slwo'.*nominal, typical, slow, fast"),
        ("corner", {"derate": 2}, "has no 'name'"),
        ("clok", "1 GHz", "unknown key.*'clock'"),
    ],
)
def test_a_mistaken_technology_gets_its_line(key, value, message):
    text = accelerator(technology={key: value})
    with pytest.raises(InputError, match=message) as raised:
        read(text)
    assert raised.value.line == line_of(text, key)


@pytest.mark.parametrize("area", ["2 mm2", "2mm²", "2 mm^2", "2e6 µm²", "2000000 um2", "2e6 um^2"])
def test_an_area_is_read_in_any_spelling_and_shown_in_one(area):
    assert str(read(accelerator(constraints={"area": area})).limits["area"]) == "2 mm²"


@pytest.mark.parametrize(
    ("metric", "spellings", "shown"),
    [
        ("power", ["0.25 W", "250mW"], "250 mW"),
        ("temperature", ["85 °C", "85C", "85° C", "85 ℃", "358.15 K"], "85 °C"),
        ("temperature", ["-10 C", "263.15K"], "-10 °C"),
        ("cost", ["$1.50", "$ 1.5", "1.5 USD", "1.5$"], "1.5 USD"),
    ],
)
def test_physical_limits_are_read_in_any_spelling(metric, spellings, shown):
    assert {str(read(accelerator(constraints={metric: text})).limits[metric]) for text in spellings} == {shown}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"constraints": {"temperature": 0}}, "known unit.*°C"),
        ({"constraints": {"temperature": "-300 C"}}, "known unit"),
        ({"constraints": {"power": "-1 W"}}, "known unit"),
        ({"constraints": {"cost": "$5 USD"}}, "known unit"),
        ({"technology": {"corner": {"name": "c", "derate": 0}}}, "the derate is 0.*from 0.1 to 10"),
        ({"technology": {"corner": {"name": "c", "ambient": "85 K"}}}, "the ambient is -188.15 °C"),
        ({"space": {"clock_mhz": 100}}, "only with a cell library.*technology.clock"),
    ],
)
def test_a_mistaken_physical_setting_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        read(accelerator(**keys))


def test_a_corner_starts_from_the_known_one_of_its_name():
    given = ("Slow", {"name": "slow", "cooling": "20 C/W"}, {"name": "desert", "ambient": "55 C"})
    assert [str(read(accelerator(technology={"corner": corner})).technology.corner) for corner in given] == [
        "slow (delays ×1.25, ambient 85 °C, cooling 1.04 K/W)",
        "slow (delays ×1.25, ambient 85 °C, cooling 20 K/W)",
        "desert (delays ×1, ambient 55 °C, cooling 1.04 K/W)",
    ]


def test_cycles_are_shown_whole():
    assert format_amount(1234567.4, "cycles") == "1,234,567 cycles"
