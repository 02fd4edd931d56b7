"""The files that a campaign file names."""

import hashlib

import pytest

from cotensor_world.errors import InputError
from support.networks import contract_of, macs

TABLE = "Layer,M,N,K\nfc,2,3,4\n"
LIBERTY = '/* cells */\nlibrary (tiny) {\n  cell ("INV") {\n    area : 1;\n  }\n}\n'


def test_a_campaign_names_a_network_from_its_own_folder(tmp_path):
    (tmp_path / "net.csv").write_text(TABLE)
    contract = contract_of(tmp_path / "campaigns" / "small.yaml", "workload: ../net.csv")
    assert (contract.name, contract.target, macs(contract)) == ("small", "accelerator", [24])
    assert contract_of(tmp_path / "campaigns" / "small.yaml", target="cpu").technology is None


def test_a_mistake_in_the_named_network_is_that_files(tmp_path):
    (tmp_path / "net.csv").write_text(TABLE + "out,2,x,4")
    with pytest.raises(InputError, match=r"net\.csv:3: N"):
        contract_of(tmp_path / "small.yaml", "workload: net.csv")


def test_a_table_has_no_dimension_to_set(tmp_path):
    with pytest.raises(InputError, match="no dimension 'batch'"):
        contract_of(tmp_path / "net.csv", TABLE, dims={"batch": 2})


@pytest.mark.parametrize(("node", "noted"), [("", True), (", node: 180 nm", False)])
def test_a_liberty_file_is_identified_by_its_bytes(tmp_path, node, noted):
    (tmp_path / "net.csv").write_text(TABLE)
    (tmp_path / "cells.lib").write_text(LIBERTY)
    contract = contract_of(tmp_path / "small.yaml", f"workload: net.csv\ntechnology: {{liberty: cells.lib{node}}}")
    library = contract.technology.liberty
    assert (library.name, library.digest) == ("cells.lib", hashlib.sha256(LIBERTY.encode()).hexdigest())
    assert ("still scaled to 28 nm" in contract.notes[-1]) == noted


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent.lib", "no liberty file"), (".", "is a folder"), ("empty.lib", "with cells"), ("huge.lib", "256 MiB")],
)
def test_a_bad_liberty_file_gets_the_line_that_names_it(tmp_path, path, cause):
    (tmp_path / "net.csv").write_text(TABLE)
    (tmp_path / "empty.lib").write_text("library (empty) {\n}\n")
    with (tmp_path / "huge.lib").open("wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(InputError, match=rf"small\.yaml:3: .*{cause}"):
        contract_of(tmp_path / "small.yaml", f"workload: net.csv\ntechnology:\n  liberty: {path}")
