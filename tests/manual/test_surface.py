"""What docs/interface.md promises for ever, held to the code and to a snapshot."""

import re

import pytest

from support import surface


@pytest.fixture(scope="module")
def items():
    return surface.surface()


def test_nothing_that_was_promised_is_removed_or_changed(items):
    assert sorted(surface.promised() - surface.lines(items)) == []


def test_all_that_is_public_is_in_the_snapshot(items):
    new = sorted(surface.lines(items) - surface.promised())
    assert new == [], "to promise these for ever, run python tests/support/surface.py"


def test_all_that_is_public_is_on_the_page(items):
    rows = [first + rest for first, rest in surface.rows()]

    def listed(item):
        own = [row for row in rows if any(re.match(rf"{re.escape(item.owner)}($|[ (])", span) for span in row)]
        return any(set(item.names) <= set(re.findall(r"[\w-]+", " ".join(row))) for row in own)

    assert [item for _, item in items if not listed(item)] == []


def test_the_page_lists_nothing_that_does_not_exist(items):
    found = {(kind, item.owner): item for kind, item in items}
    for section, kind in (("Attributes", "object"), ("Answers", "answer")):
        for (owner, *_), names in surface.rows(section):
            assert len((found.get(("words", owner)) or found[kind, owner]).facts) == len(names), owner
    for usages, rest in surface.rows("Commands"):
        names = [re.sub(r" \[?[A-Z].*", "", usage) for usage in usages]
        flags = {flag for name in names for flag in found["command", name].names}
        assert {span.split()[0] for span in rest if span.startswith("-")} - {"--json"} <= flags
    for names, _ in surface.rows("Environment"):
        assert all(("variable", name) in found for name in names), names
