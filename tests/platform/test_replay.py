"""`cotensor replay`, and searchers from other packages."""

import json
import statistics
from itertools import product
from pathlib import Path

import pytest

from cotensor import CotensorError, InputError
from cotensor.replays import replayed
from cotensor_agents.methods import methods, proposers
from support.cli import cotensor, cotensor_json
from support.llm_server import serving
from support.roles import reply

PUBLIC = Path(__file__).parents[3] / "shared" / "data" / "spaces"
DOMAINS = {"block": [16, 32, 48, 64, 96, 128], "tile": [1, 2, 3, 4], "layout": ["rows", "columns"], "pad": [0, 1, 2]}


def milliseconds(block, tile, layout, pad):
    return (
        "CompilationFailedConfig"
        if (tile, pad) == (4, 2)
        else 1 + abs(block - 64) / 32 + abs(tile - 3) + pad / 4 + (layout == "rows")
    )


@pytest.fixture
def write(tmp_path):
    def written(name="space", time=milliseconds, domains=DOMAINS):
        legal = (values for values in product(*domains.values()) if values[0] * values[1] <= 384)
        cache = {",".join(map(str, v)): dict(zip(domains, v, strict=True), time=time(*v)) for v in legal}
        document = {"kernel_name": "k", "tune_params_keys": list(domains), "tune_params": domains, "cache": cache}
        (path := tmp_path / f"{name}.json").write_text(json.dumps(document))
        return path

    return written


def test_the_command_lists_distinct_keys_for_each_seed_and_leaves_no_ledger(write, home):
    space = write()
    result = cotensor_json("replay", space, "--evaluations", 30, "--seeds", 2)
    keys = json.loads(space.read_text())["cache"].keys()
    first, second = (run["evaluated"] for run in result["runs"])
    assert [run["seed"] for run in result["runs"]] == [0, 1] and first != second
    assert len(set(first)) == 30 and set(first) <= keys and result["runs"][0]["best"] == "64,3,columns,0"
    assert list(replayed(space, None, 30, 1, []).runs[0].evaluated) == first
    assert "after 10" in cotensor("replay", space, "--search", "random").stdout and not home.exists()


@pytest.mark.parametrize("search", proposers())
def test_every_searcher_sees_only_the_times_that_it_paid_for(write, search):
    (run,) = replayed(write(), search, 14, 1, []).runs
    hidden = write("other", lambda *v: milliseconds(*v) if ",".join(map(str, v)) in run.evaluated else 0.001)
    assert replayed(hidden, search, 14, 1, []).runs[0].evaluated == run.evaluated and len(set(run.evaluated)) == 14


def test_fractions_are_ordered_like_whole_numbers(write):
    steps = [step / 4 for step in range(1, 41)]
    bowl = write("bowl", lambda a, b: 1 + (a - 7) ** 2 + (b - 2.5) ** 2, {"a": steps, "b": steps})
    assert statistics.mean(run.score(40) for run in replayed(bowl, "guided", 40, 3, []).runs) > 0.9


def test_a_budget_beyond_the_space_evaluates_each_point_once(write):
    summary = replayed(write(), "guided", 500, 1, [])
    assert len(set(summary.runs[0].evaluated)) == len(summary.runs[0].evaluated) == summary.points > 128


def test_priors_lead_and_are_left_out_where_they_do_not_apply(write, capsys):
    def slower(*values):
        return 3 * time + values[1] / 100 if not isinstance(time := milliseconds(*values), str) else time

    unrelated = write("unrelated", lambda a, b: a + b, {"x": [1, 2], "y": [1, 2]})
    (run,) = replayed(write(), "guided", 8, 1, [write("slower", slower), write("copy"), unrelated]).runs
    assert run.evaluated[0] == "64,3,columns,0" and [Path(name).stem for name in run.prior_weights] == ["slower"]
    warnings = capsys.readouterr().err
    assert (
        "copy.json is left out, since it holds the very times" in warnings and "unrelated.json is left out" in warnings
    )


def test_roles_can_search_a_recorded_space(write, monkeypatch):
    with serving(lambda request: reply(request, {"block": 64, "tile": 3, "layout": "columns", "pad": 0})) as server:
        monkeypatch.setenv("COTENSOR_LLM_MODEL", "m")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        summary = replayed(write(), None, 4, 1, [])
    assert (summary.search, summary.runs[0].scores[0], summary.runs[0].model.proposals) == ("agents", 1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("gided", 1, 1), "Did you mean 'guided'"), ((None, 0, 1), "evaluations is 0"), ((None, 1, -1), "seeds is -1")],
)
def test_wrong_flags_are_refused(write, arguments, message):
    with pytest.raises(InputError, match=message):
        replayed(write(), *arguments, [])


PLUG_INS = """
from itertools import product
from cotensor.search import Suggestion

class InOrder:
    def __init__(self, problem):
        self.space = problem.space

    def suggest(self, progress, count):
        names = [variable.name for variable in self.space.variables]
        every = (dict(zip(names, values)) for values in product(*(v.domain for v in self.space.variables)))
        tried = [trial.config for trial in progress.tried]
        return [Suggestion(c, "next") for c in every if c not in tried and not self.space.violation(c)][:count]

class Unruly(InOrder):
    wrong = [{"block": 17}, {"blocks": 16}, {"pad": True}, {"block": 128, "tile": 4}, {}]
    asked = 0

    def suggest(self, progress, count):
        self.asked += 1
        return [Suggestion(self.wrong[min(self.asked - 1, 4)])]

class Broken(InOrder):
    def suggest(self, progress, count):
        return 1 / 0
"""


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    (tmp_path / "our_searchers.py").write_text(PLUG_INS)
    (info := tmp_path / "ours-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ours\nVersion: 1\n")
    names = {"in-order": "InOrder", "unruly": "Unruly", "broken": "Broken", "absent": "Absent", "random": "Broken"}
    lines = (f"{name} = our_searchers:{attribute}\n" for name, attribute in names.items())
    (info / "entry_points.txt").write_text("[cotensor.searchers]\n" + "".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    methods.cache_clear()
    yield
    methods.cache_clear()


@pytest.mark.usefixtures("plug_ins")
def test_plug_ins_register_by_entry_point_and_are_held_to_the_rules(write):
    assert replayed(write(), "in-order", 2, 1, []).runs[0].evaluated == ("16,1,rows,0", "16,1,rows,1")
    assert replayed(write(), "unruly", 9, 1, []).runs[0].evaluated == ("16,1,rows,0",)
    assert len(replayed(write(), "random", 2, 1, []).runs[0].evaluated) == 2
    for name, cause in (("broken", "ZeroDivisionError"), ("absent", "AttributeError")):
        with pytest.raises(CotensorError, match=f"the searcher '{name}' failed with {cause}"):
            replayed(write(), name, 2, 1, [])


if PUBLIC.is_dir():

    def test_false_transfer_between_real_gpus_is_detected_and_survived():
        others = [PUBLIC / f"convolution_{name}.json.gz" for name in ("A4000", "MI250X")]
        runs = replayed(PUBLIC / "convolution_A100.json.gz", "guided", 50, 3, others).runs
        alike, unlike = (runs[0].prior_weights[str(path)] for path in others)
        assert unlike < alike / 2 and statistics.mean(run.score(50) for run in runs) > 0.85
