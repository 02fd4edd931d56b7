"""The graph behind a verdict: what is reused, what a change reaches, and what a recheck redoes."""

import pytest

from cotensor.campaigns import Campaigns
from cotensor.service.service import Service
from cotensor_ui.assurance import assurance_graph
from cotensor_ui.summary import CampaignSummary
from cotensor_ui.tables import console
from cotensor_ui.terminal import show_campaign
from cotensor_world.records import Result, Status
from cotensor_world.standing import Standing, criterion
from support.cli import cotensor, cotensor_json
from support.regions import campaign

PINS = {"fusion": "full", "threads": 1, "vector": 8, "streaming": False}


@pytest.fixture
def run(tmp_path):
    def ran(inputs=None, compute="y = x * x + 1", size=64, space=PINS, **settings):
        shapes = {"dims": {"n": {"max": 500}}, "shapes": [{"n": size}], "budget": {"evaluations": 1}}
        text = campaign(inputs or {"x": "f32[n]"}, compute, target="cpu", space=space, **shapes, **settings)
        (path := tmp_path / "campaign.json").write_text(text)
        return cotensor_json("run", path)

    return ran


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    def install(version, flags=""):
        script = f'#!/bin/sh\n[ "$1" = --version ] && echo "cc {version}" || exec cc "$@" {flags}\n'
        (path := tmp_path / f"cc{version}").write_text(script)
        path.chmod(0o755)
        monkeypatch.setenv("CC", str(path))

    return install


def latest(name):
    with Campaigns() as campaigns:
        return campaigns.reader.history(name).judgements[-1]


def having(design, count):
    """The obligations of which some checks are stale, or reused."""
    return {item["name"] for item in design["obligations"] if item[count]}


def redone(design):
    return {item["name"] for item in design["obligations"] if item["reused"] < item["checks"]}


RUNS = {"numerics", "memory", "repeat_launches", "guard", "timing"}


def test_a_new_compiler_makes_its_dependants_stale_and_a_recheck_redoes_only_what_it_changed(run, compiler):
    first = run()
    name, (design,) = first["campaign"], first["designs"]
    cotensor("approve", name, "--reason", "fine")
    assert "nothing is stale" in cotensor("recheck", name).stderr
    assert cotensor_json("show", name)["designs"][0]["review"]["standing"] == "approved"

    compiler(98)
    (stale,) = (shown := cotensor_json("show", name))["not_admitted"]
    assert shown["awaiting_recheck"] == [design["id"]]
    with (screen := console()).capture() as printed:
        show_campaign(screen, CampaignSummary.model_validate(shown | {"awaiting_recheck": [design["id"], "another"]}))
    assert f"1 other design is only stale. To redo the stale checks: cotensor recheck {name}" in printed.get()
    assert having(stale, "stale") == {"build", *RUNS} and stale["review"]["standing"] == "lapsed"
    (same,) = cotensor_json("recheck", design["id"])["designs"]
    assert (same["id"], redone(same), same["review"]["standing"]) == (design["id"], {"build"}, "lapsed")
    assert same["metrics"]["latency"] == design["metrics"]["latency"] and "speedup" in same["metrics"]

    compiler(99, "-O1")
    (other,) = cotensor_json("recheck", name)["designs"]
    assert "rechecked, with no new search" in cotensor("show", name).stdout
    assert redone(other) == {"build", *RUNS} and not having(other, "stale")
    cotensor("approve", name, "--reason", "fine again")
    cotensor("audit")


def test_a_proof_serves_other_shapes_while_its_key_is_trusted_and_no_test_does(run, home):
    run()
    cotensor("key", "rotate")
    (design,) = (second := run(size=128))["designs"]
    assert having(design, "reused") == {item["name"] for item in design["obligations"] if item["evidence"] == "proof"}
    assert redone(design) == {"build", *RUNS}
    (origin,) = {check.origin.key for check in latest(second["campaign"]).checks if check.origin}
    next(path for path in (home / "trusted").iterdir() if origin in path.name).unlink()
    assert cotensor_json("show", second["campaign"])["designs"] == []


def test_a_recheck_finds_a_compiler_that_breaks_the_kernel(run, compiler):
    name = run()["campaign"]
    compiler(97, "-Dct_sum_f32=x '-Dfloat=int'")
    result = cotensor_json("recheck", name, code=1)
    assert (result["status"], result["designs"]) == ("rejected", [])


def test_every_edge_joins_artefacts_and_every_assumption_is_met(run):
    name = run(constraints={"latency": "1 s"})["campaign"]
    with Campaigns() as campaigns:
        graph = Service(campaigns).local().dossier(name).graph
    nodes = {node.id: node for node in graph.nodes}
    assert {name for edge in graph.edges for name in edge.inputs + edge.makes} == nodes.keys()
    assert all(edge.checker and edge.guarantee and all(edge.assumptions.values()) for edge in graph.edges)
    (numerics, _) = (edge for edge in graph.edges if edge.obligation == "numerics")
    assert {by for met in numerics.assumptions.values() for by in met} == {"build", "guard"}
    assert latest(name).builds.popitem()[1].binary in {node.digest for node in graph.nodes}

    judgement = latest(name)
    unguarded = judgement.model_copy(update={"claims": [c for c in judgement.claims if c.obligation.name != "guard"]})
    assert unguarded.status is Status.INCONCLUSIVE and "no claim shows that each call" in unguarded.shortfall
    harness = next(node.id for node in graph.nodes if node.name == "harness")
    reached = assurance_graph(judgement, {harness: "it changed"})
    assert {edge.obligation for edge in reached.edges if edge.stale} == {*RUNS, "latency_limit"}


def test_the_bounds_of_a_take_move_to_a_check_at_runtime(run):
    result = run({"table": "f32[50, 8]", "ids": "i32[n]"}, "y = take(table, ids, 0)")
    found = {item["name"]: item for item in result["designs"][0]["obligations"]}
    assert (found["index_bounds"]["result"], found["index_bounds"]["moved_to"]) == ("inconclusive", "index_check")
    assert (found["index_check"]["result"], found["index_check"]["horizon"]) == ("pass", "runtime")
    judgement = latest(result["campaign"])
    unchecked = [
        claim.model_copy(update={"result": Result.INCONCLUSIVE}) if claim.obligation.name == "index_check" else claim
        for claim in judgement.claims
    ]
    assert judgement.model_copy(update={"claims": unchecked}).shortfall.startswith("index_check")


def test_certified_mode_names_its_criterion_and_holds_only_while_all_of_it_does(run, compiler):
    def lacking():
        shown = cotensor_json("show", name)
        found = (shown["designs"] or shown["not_admitted"])[0]["certification"]
        assert found["certified"] == all(found["criterion"].values())
        return [part for part, met in found["criterion"].items() if not met]

    name = run(policy={"mode": "certified"})["campaign"]
    assert lacking() == ["an approval"] and "Not certified" in cotensor("show", name).stdout
    cotensor("approve", name, "--reason", "fine")
    assert lacking() == []
    compiler(98)
    assert lacking() == ["every test and limit", "bitwise repeatability", "pinned tools", "an approval"]
    for stale, part in (("numerics", "every test and limit"), ("bounds", "the proofs, none of them bounded")):
        assert [k for k, met in criterion(latest(name), {stale}, Standing.APPROVED).items() if not met] == [part]


def test_a_compiler_whose_output_varies_cannot_be_pinned(tmp_path, compiler):
    compiler(96, "-Wl,--build-id=uuid")
    text = campaign({"x": "f32[64]"}, "y = x + 1", target="cpu", space=PINS, policy={"mode": "certified"})
    (path := tmp_path / "campaign.json").write_text(text)
    assert "pinned_tools: a second build gave other bytes" in cotensor("run", path, code=1).stderr
