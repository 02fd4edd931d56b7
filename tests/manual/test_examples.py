"""The examples and links of the README and the docs. `support.manual` says how a page marks its blocks."""

import importlib
import json
import os
import re
import shlex
import shutil
import tomllib
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import typer
from ruamel.yaml import YAML

from cotensor_world.targets import TARGETS
from support.builds import share_builds
from support.cli import cotensor_json
from support.libraries import LIBRARY
from support.manual import PAGES, ROOT, Block, Reader, blocks, prose
from support.surface import commands

pytestmark = pytest.mark.xdist_group("manual")
NOT_RUN = {
    "docs/agents.md": "needs a language model",
    "docs/assurance.md": "needs an accelerator with a cell library",
    "docs/benchmarks.md": "needs a GPU, or hours",
    "docs/experiments.md": "takes minutes",
    "docs/formats.md": "needs other projects' data",
    "docs/learning.md": "needs many earlier campaigns",
    "docs/search.md": "needs other projects' data",
}
"""Pages on which every block is as if marked so."""
SMALLER = {"65536}, hidden: 4096": "128}, hidden: 64", "{tokens: 16384}, ": "", "evaluations: 40": "evaluations: 1"}


def runs(page, block):
    return page not in NOT_RUN and not block.mark("not run") and not block.mark("add to")


def pages_with(wanted):
    return [page for page in PAGES if any(wanted(page, block) for block in blocks(page))]


def is_campaign(_, block):
    return block.language == "yaml" and not block.mark("not run") and not block.mark("file")


def copy_examples(folder):
    path = shutil.copytree(ROOT / "examples", folder / "examples") / "add_rmsnorm.yaml"
    text = path.read_text()
    for old, new in SMALLER.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(f"{text}target: cpu\nspace: {{threads: 1}}\n")
    return path


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    """The home of someone who has run the first example, and the id of its design."""
    folder = tmp_path_factory.mktemp("known")
    clean = {name: value for name, value in os.environ.items() if not name.startswith("COTENSOR_")}
    result = cotensor_json("run", copy_examples(folder), env=clean | {"COTENSOR_HOME": str(folder / "home")})
    return folder / "home", result["designs"][0]["id"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    copy_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        yield tmp_path


@pytest.mark.parametrize("page", pages_with(lambda page, b: runs(page, b) and (b.commands() or b.language == "python")))
def test_a_reader_can_follow_the_page(page, folder, home, request):
    """A tutorial starts from nothing. Elsewhere `3f9a` is a design of the first example, with its arguments."""
    names, variables, done = {}, {}, []
    if "tutorials" in page:
        request.getfixturevalue("precompiled_verilator")
        share_builds(home)
    else:
        original, names["3f9a"] = request.getfixturevalue("known")
        shutil.copytree(original, home)
        done = [["cotensor", "run", "examples/add_rmsnorm.yaml"]]
        x, residual = np.ones((2, 5, 64), ml_dtypes.bfloat16)
        variables = {"cotensor": importlib.import_module("cotensor"), "x": x, "residual": residual, "weight": x[0]}
    with Reader(names, variables, done) as reader:
        for block in blocks(page):
            if runs(page, block):
                reader.follow(block)


@pytest.mark.parametrize("page", pages_with(is_campaign))
def test_its_campaigns_resolve(page, folder):
    for block in blocks(page):
        if is_campaign(page, block):
            if "cells.lib" in block.text:
                shutil.copy(LIBRARY if LIBRARY.exists() else pytest.skip("there is no cell library"), "cells.lib")
            Path("campaign.yaml").write_text(block.small)
            assert cotensor_json("inspect", "campaign.yaml")["regions"]


def invocations(block):
    """The words after each `cotensor`, wherever in a pipeline it is."""
    for command, _ in block.commands():
        for part in " ".join(map(shlex.quote, shlex.split(command, comments=True))).split("'|'"):
            if "cotensor" in (words := shlex.split(part.partition("'>'")[0])):
                yield words[words.index("cotensor") + 1 :]


def parse(words):
    """As the command line would, but nothing is run."""
    name = next(name for name in [" ".join(words[:2]), words[0], None] if name in commands() or not name)
    assert name, f"there is no command {words[0]}"
    commands()[name].make_context(name, words[len(name.split()) :])


@pytest.mark.parametrize("page", PAGES)
def test_every_block_and_every_command_in_the_text_is_well_formed(page):
    readers = {
        "json": json.loads,
        "toml": tomllib.loads,
        "yaml": YAML().load,
        "python": lambda t: compile(t, page, "exec"),
    }
    for block in blocks(page):
        assert {name for name, _ in block.marks} <= {"not run", "file", "smaller", "add to"}
        readers.get(block.language, str)(block.text)
        for words in invocations(Block(block.language, block.text, ())):
            parse(words)
    text = PAGES[page].read_text()
    for path in re.findall(r"(?<![\w/])(?:benchmarks|examples|tests)/[\w/]+\.\w+", text):
        assert (ROOT / path).exists()
    for target in re.findall(r"(?m)(?:^|`)make (\w+)(?:`| +#|$)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for span in re.findall(r"`cotensor ([a-z][^`]*)`", prose(page)):
        named = [
            command
            for name, command in commands().items()
            if f"{span} ".startswith(f"{name} ") or name.startswith(f"{span} ")
        ]
        flags = {flag for command in named for option in command.params for flag in option.opts}
        assert named and set(re.findall(r"--[\w-]+", span)) <= flags, span


def test_a_wrong_flag_or_a_wrong_output_would_be_noticed(folder):
    with pytest.raises(typer.TyperException, match="--evalutions"):
        parse(*invocations(Block("sh", "ssh host cotensor run a.yaml --evalutions 3 | cat\n", ())))
    with Reader({}, {}) as reader, pytest.raises(AssertionError, match="3 designs rejected"):
        reader.follow(Block("console", "$ echo 12 designs admitted\n3 designs admitted\n3 designs rejected\n", ()))


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", prose(str(path.relative_to(ROOT))))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", re.sub("`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        yield (PAGES[page].parent / name).resolve() if name else PAGES[page], anchor


@pytest.mark.parametrize("page", PAGES)
def test_its_links_resolve(page):
    broken = [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_is_linked_from_another():
    assert set(PAGES.values()) - {path for page in PAGES for path, _ in links(page) if path != PAGES[page]} <= {
        ROOT / "README.md"
    }


def test_the_rows_of_the_new_target_fit_their_tables():
    """Each is added to a copy of its table, so that no other test sees the target."""

    def module(path):
        return vars(importlib.import_module(".".join(Path(path).with_suffix("").parts[1:])))

    for block in blocks(page := "docs/extending.md"):
        scope, table = dict(module(block.mark("add to"))), re.search(r'(\w+)\["scalar"\]', block.text)[1]
        scope[table] = dict(scope[table])
        exec(block.text, scope)
        assert type(scope[table]["scalar"]) is type(scope[table]["cpu"]) and "scalar" not in TARGETS
    tables = re.findall(r"\| `(\S+\.py)` \| `(\w+)`", prose(page))
    assert tables and all("cpu" in module(path)[table] for path, table in tables)
