"""Foreign kernels from a file, over the API and from the kernel role."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from cotensor.campaigns import Campaigns
from cotensor.client import Client, NewCampaign, NewKernel, NewProposal, NewVerdictRequest, every
from cotensor.designs import function_in
from cotensor.kernel_files import read_kernel_file
from cotensor.service.kernels import EVERY_LANGUAGE, SHARED_LANGUAGES, kernel_of
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.targets import TARGETS, design_space
from support import llm_server
from support.cli import cotensor, cotensor_json
from support.regions import campaign, read
from support.roles import reply
from support.server import serving

EXAMPLES = Path(__file__).parents[2] / "examples" / "foreign"
DOUBLE = """void twice(const float *x, float *y, char *scratch, long long n) {
    for (long long i = 0; i < n; ++i) y[i] = x[i] * FACTOR;
}
"""


def doubling(target="cpu", **settings):
    shapes = {"dims": {"n": {"max": 300}}, "shapes": [{"n": 64}], "policy": {"foreign": True}}
    return campaign({"x": "f32[n]"}, "y = x * 2", target=target, **shapes | settings)


def written(folder, name, text):
    (path := folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def test_the_example_is_admitted_on_tests_alone_and_can_be_called(target):
    kernel = EXAMPLES / f"softmax_{TARGETS[target].language.lower()}.yaml"
    result = cotensor_json("verify", EXAMPLES / "softmax.yaml", kernel, "--target", target, "--dim", "rows=8")
    (design,) = result["designs"]
    assert result["evaluations"] == 4 and {item["evidence"] for item in design["obligations"]} == {"test"}
    assert design["config"]["source"].startswith("softmax-")
    with Campaigns() as campaigns:
        y = function_in(campaigns, result["campaign"])(np.zeros((3, 1000), np.float32))
        kinds = [event.record.kind for event in campaigns.reader.history(result["campaign"]).journal]
    assert np.allclose(y, 1e-3) and kinds[:2] == ["opened", "widening"]
    assert "void softmax(" in cotensor("show", result["campaign"], "--source").stdout
    cotensor("approve", result["campaign"], "--reason", "read it")


def test_a_rejection_gives_the_element_or_the_compilers_words(tmp_path):
    file = written(tmp_path, "c.json", doubling())
    wrong = cotensor_json(
        "verify", file, written(tmp_path, "k.c", DOUBLE.replace("FACTOR", "(n == 7 ? 3 : 2)")), code=1
    )
    assert wrong["status"] == "rejected" and "numerics: at n=7, with normal inputs: y[0] is " in wrong["reason"]
    assert ", and should be " in wrong["reason"]
    broken = cotensor_json("verify", wrong["campaign"], written(tmp_path, "k.c", DOUBLE), code=1)
    assert broken["status"] == "rejected" and "kernel.c:2:" in broken["reason"] and "FACTOR" in broken["reason"]
    short = cotensor("verify", file, written(tmp_path, "k.c", "void k(float *x) {}"), code=1).stderr
    assert "Declare it as void k(const float *x_in, float *y_out, char *scratch, const long long n_dim)" in short


def test_c_is_held_to_a_limit_on_memory(tmp_path):
    greedy = "#include <stdlib.h>\n" + DOUBLE.replace(
        "    for", "    volatile char *all = malloc(3LL << 30); *all = 1; free((void *)all);\n    for"
    ).replace("FACTOR", "2")
    done = cotensor("verify", written(tmp_path, "c.json", doubling()), written(tmp_path, "k.c", greedy), code=1)
    assert "rejected: memory" in done.stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"policy": {"foreign": False}}, "Add policy: {foreign: true}"),
        ({"target": "cuda"}, "this is C, and the campaign's target is cuda"),
        ({"target": "cuda", "objectives": ["energy"]}, "judged on its time alone"),
    ],
)
def test_a_campaign_must_allow_it(tmp_path, settings, words):
    file = written(tmp_path, "c.json", doubling(**settings))
    assert words in cotensor("verify", file, written(tmp_path, "k.c", DOUBLE), code=2).stderr


@pytest.mark.parametrize(
    ("fields", "line", "words"),
    [
        ("grid: n // 8\nblock: 32", 3, "must be from 1 to"),
        ("grid: 1\nblock: n", 4, "depends on a dimension that varies"),
        ("grid: (n + TIEL) // 8\nblock: 32\nparameters: {TILE: 8}", 3, "TILE"),
        ("grid: 1\nblock: [64, 32]", 3, "a block cannot have 64 by 32"),
        ("grid: 1\nblock: 1\nparameters: {n: [1]}", 5, "'n' is taken"),
        ("grid: 1\nblock: 1\nparameters: {A: [fast]}", 5, "a number"),
        ("grid: 1\nblock: 1\ndims: {n: {max: 8}}", 5, "serves none of the tuning shapes"),
        ("grid: __import__('os')\nblock: 1", 3, "in grid"),
        ("grid: 1\nblock: 1\nscratch_bytes: 64 KiB", 5, "no unit, such as 64 * 1024"),
        ("block: 1", 1, "no 'grid'"),
    ],
)
def test_a_bad_description_gets_its_line_and_a_remedy(tmp_path, fields, line, words):
    path = written(tmp_path, "k.yaml", f"source: void k() {{}}\nentry: k\n{fields}\n")
    with pytest.raises(InputError) as error:
        read_kernel_file(path, read(doubling("cuda"), target="cuda"))
    assert (error.value.file, error.value.line) == (str(path), line) and words in str(error.value)


def submitted(**fields):
    request = NewKernel(**{"source": DOUBLE, "entry": "twice", **fields})
    return kernel_of(request, read(doubling(), target="cpu"), EVERY_LANGUAGE)


def test_source_in_a_request_is_cleaned_as_a_file_is():
    pasted = f"\ufeffHere it is:\n```c\n{DOUBLE}```".replace("    ", "\u00a0" * 4).replace("\n", "\r\n")
    assert submitted(source=pasted).source == "\n\n" + DOUBLE


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"source": ""}, "the source is empty"),
        ({"source": "twice.c"}, "'twice.c', which defines no function"),
        ({"entry": "twise"}, "no function 'twise'. Did you mean 'twice'"),
        ({"parameters": {"x": [1]}}, "'x' is an argument of the entry"),
    ],
)
def test_a_kernel_that_could_never_build_is_refused_at_once(fields, words):
    with pytest.raises(InputError, match=words):
        submitted(**fields)


def test_swapped_arguments_are_called_that():
    assert "Give the campaign first" in cotensor("verify", "k.c", "c.yaml", code=2).stderr


def test_a_kernel_as_windows_saves_it_is_the_same_kernel(tmp_path):
    contract = read(doubling(), target="cpu")
    clean = read_kernel_file(written(tmp_path, "k.c", DOUBLE), contract)
    (tmp_path / "K.C").write_bytes(DOUBLE.replace("\n", "\r\n").encode("utf-16"))
    assert read_kernel_file(tmp_path / "K.C", contract) == clean and clean.entry == "twice"
    assert read_kernel_file(written(tmp_path, "k.yaml", "source: .\\K.C\nentry: twice"), contract) == clean


@pytest.mark.parametrize(
    "text",
    [
        DOUBLE.replace("void", "void __attribute__((hot, aligned(64)))"),
        "static inline __attribute__((always_inline))\nvoid unused(float *y) {}\n" + DOUBLE,
        "void part(float *y) {}\n" + DOUBLE.replace("    for", "    part(y);\n    for"),
        f"It's short:\n```c\n{DOUBLE}```\nvoid elsewhere() {{ is not code",
    ],
)
def test_the_entry_of_a_bare_file_is_found_among_attributes_helpers_and_prose(tmp_path, text):
    kernel = read_kernel_file(written(tmp_path, "k.c", text), read(doubling(), target="cpu"))
    assert kernel.entry == "twice" and "It's" not in kernel.source
    assert kernel.source.count("\n") == text.count("\n")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("k.yaml", "source: twice\nentry: twice", r"^[^:]*twice: there is no such kernel file\. Correct the path\.$"),
        ("k.yaml", "\n", "the file is empty. Give a kernel's source"),
        ("k.cpp", "int twice() {}", "its one void function"),
    ],
)
def test_a_file_that_holds_no_kernel_is_called_what_it_is(tmp_path, name, text, words):
    with pytest.raises(InputError, match=words):
        read_kernel_file(written(tmp_path, name, text), read(doubling(), target="cpu"))


def test_settings_that_cannot_be_launched_are_illegal_and_other_shapes_keep_generated_kernels(tmp_path):
    contract = read(doubling("cuda", shapes=[{"n": 64}, {"n": 65}]), target="cuda")
    fields = {"grid": 1, "block": "B", "parameters": {"B": [32, 2048]}, "dims": {"n": {"max": 300, "multiple_of": 8}}}
    kernel = read_kernel_file(written(tmp_path, "k.json", {"source": "void k() {}", "entry": "k", **fields}), contract)
    designs, space = design_space(contract.widened(kernel), TARGETS["cuda"].assumed_device)
    config = space.resolve({"n=64/source": kernel.name})
    assert space.violation(config) is None and "n=64/threads" not in config and "n=65/threads" in config
    assert [variant.foreign for variant in designs.candidate(config).variants] == [kernel, None]
    assert "2048" in space.violation(config | {f"n=64/{kernel.name}.B": 2048})
    assert "domain" in space.violation(space.resolve({"n=65/source": kernel.name}))
    assert contract.widened(kernel).terms == contract.terms


@pytest.mark.parametrize("language", ["cpu", "cuda"])
def test_a_generated_kernel_builds_as_a_foreign_one(language):
    contract, toolchain = read((EXAMPLES / "softmax.yaml").read_text(), target=language), KERNEL_TOOLCHAINS[language]
    source, device = contract.tasks[0].source, TARGETS[language].assumed_device
    designs, space = design_space(contract, device)
    (variant,) = designs.candidate(space.resolve({"split": 1})).variants
    kernel = toolchain.as_foreign(source, variant, device)
    ours, theirs = (
        toolchain.build_variant(source, variant.model_copy(update={"foreign": given}), device).executable.program
        for given in (None, kernel)
    )
    assert "CT_FN" not in kernel.source and theirs.launches[0].blocks == ours.launches[0].blocks


def test_over_the_api_it_widens_the_space_and_a_wrong_one_does_not_displace_a_right_one(home):
    with serving(home) as server, Client(server.url, server.token("ada", "owner")) as client:
        name = client.create(NewCampaign(campaign=doubling(), search="external", evaluations=12)).campaign
        client.wait(name, 60)
        ours = client.propose(name, NewProposal()).id
        kernel = NewKernel(source=DOUBLE, entry="twice", parameters={"FACTOR": [3, 4]}, rationale="mine")
        client.submit_kernel(name, kernel, key="once")
        client.submit_kernel(name, kernel, key="once")
        with pytest.raises(CotensorError, match="has already"):
            client.submit_kernel(name, kernel)
        assert client.wait(name, 120).evaluations == 3
        (group,) = client.space(name).groups
        assert len(next(v for v in group.variables if v.name == "source").domain) == 2
        theirs = [found for found in every(client.candidates, name) if found.id != ours]
        assert not client.check(name, NewProposal(parent=theirs[0].id)).predicted
        client.request_verdict(name, NewVerdictRequest(candidate=theirs[0].id))
        assert client.wait(name, 120).not_admitted[0].status == "rejected"
        client.request_verdict(name, NewVerdictRequest())
        assert [design.candidate for design in client.wait(name, 120).designs] == [ours]
        assert "twice-" in client.report(name)

        wrong, remote = client.campaign(name).not_admitted[0], ("--server", server.url)
        env = os.environ | {"COTENSOR_TOKEN": server.token("ada", "owner")}
        shown = cotensor("show", name, *remote, env=env).stdout
        assert re.search(rf"rejected +{wrong.id} +source=twice-\w+ FACTOR=[34] +numerics: ", shown)
        again = cotensor("recheck", wrong.id, *remote, env=env, code=1)
        assert f"design {wrong.id} of campaign {name}: rejected (numerics" in again.stdout
        assert "admitted" not in again.stdout + again.stderr

        server.service.campaigns.languages = SHARED_LANGUAGES
        with pytest.raises(CotensorError, match="for local use only"):
            client.create(NewCampaign(campaign=doubling()))
        with pytest.raises(CotensorError, match="for local use only"):
            client.submit_kernel(name, kernel)
        server.service.campaigns.languages = frozenset()
        with pytest.raises(CotensorError, match="serve --foreign"):
            client.create(NewCampaign(campaign=doubling("cuda")))


def test_the_kernel_role_rewrites_the_best_design_and_hears_what_became_of_it(tmp_path):
    questions = []

    def respond(request):
        if not request["messages"][0]["content"].startswith("You rewrite"):
            return reply(request, {"vector": 4})
        questions.append([message["content"] for message in request["messages"]])
        factor = [{"name": "FACTOR", "values": [3 if len(questions) == 1 else 2]}]
        launch = {"grid": ["1"], "block": ["1"], "shared_bytes": "0", "scratch_bytes": ""}
        answer = {"reason": "plainer", "source": DOUBLE, "entry": "twice", "parameters": factor, **launch}
        return json.dumps(answer) if len(questions) < 3 else "I cannot."

    with llm_server.serving(respond) as server:
        model = {"COTENSOR_LLM_MODEL": "m", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "k"}
        file = written(tmp_path, "c.json", doubling(budget={"evaluations": 6, "time": "10 min"}))
        result = cotensor_json("run", file, env=os.environ | model)
    first, second, third = questions
    assert "#include <cotensor.h>" in first[1] and "void stage0(" in first[1]
    assert "It was refused: numerics" in second[-1] and "It is right" in third[-1]
    assert (result["status"], result["evaluations"], len(result["not_admitted"])) == ("admitted", 6, 1)
