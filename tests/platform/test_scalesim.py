import csv
import re
import time

import pytest

from cotensor_world.errors import InputError
from support.networks import PUBLIC, contract_of, extents, macs

HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,"
TABLE = f"{HEADER}\nConv1,224,224,11,11,3,96,4,\nThin,4,6,3,1,1024,1000,1,\nSkip,1,3,1,1,1,1,2,\n"


def numbers(pattern):
    return lambda text: re.sub(r"(?<=[,;\t])\d+(?=[,;\t\r\n])", lambda found: pattern(int(found[0])), text)


def quoted(text):
    return "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines())


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "semicolons": lambda text: text.replace(",", ";"),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "quotes": quoted,
    "lines in one cell": lambda text: "".join(f'"{line}";;\n' for line in text.splitlines()),
    "decimals": numbers("{}.0".format),
    "decimal commas": lambda text: numbers("{},00".format)(text.replace(",", ";")),
    "thousands": numbers('"{:,}"'.format),
    "thousands by dots": lambda text: numbers(lambda n: f"{n:,}".replace(",", "."))(text.replace(",", ";")),
    "non-breaking spaces": lambda text: text.replace(",", ",\u00a0"),
    "empty columns": lambda text: text.replace("\n", ",,,,\n"),
    "titles": lambda text: "My network,2024,,\n\n" + text.replace("\n", "\n,,,,\nStage,\n# 1,2,3,4\n", 1),
    "no header": lambda text: text.partition("\n")[2],
    "no final commas": lambda text: text.replace(",\n", "\n"),
}


def test_a_table_gives_its_layers_with_sizes_rounded_down(tmp_path):
    contract = contract_of(tmp_path / "net.csv", TABLE)
    assert (contract.name, contract.target) == ("net", "accelerator")
    assert [extents(layer)["y"] for layer in contract.workload] == [(1, 96, 54, 54), (1, 1000, 2, 6), (1, 1, 1, 2)]
    assert re.search("int8 shapes.*SCALE-Sim rounds up.*in 'Conv1'$", " ".join(contract.notes))


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("table", [TABLE, "Layer,M,N,K,\n1,1024,1000,64,\n2,3,4,5,\n"], ids=["conv", "mnk"])
def test_a_table_as_a_spreadsheet_saves_it_reads_like_a_clean_one(tmp_path, table, saved):
    assert contract_of(tmp_path / "net.csv", saved(table)) == contract_of(tmp_path / "net.csv", table)


def test_equal_layers_are_one_task_and_repeated_names_are_numbered(tmp_path):
    contract = contract_of(tmp_path / "net.txt", "Layer,M,N,K\nfc,2,3,4\nfc,5,3,4 # wider\nout,2,3,4,#last\n")
    assert extents(contract.workload[0]) == {"x": (2, 4), "w": (4, 3), "y": (2, 3)}
    assert [(t.label, t.count, t.layers) for t in contract.tasks] == [("fc", 2, ("fc", "out")), ("fc_2", 1, ("fc_2",))]


@pytest.mark.parametrize(
    ("heading", "cell", "work", "noted"),
    [
        ("Batch Size", "4", 32, False),
        ("Sparsity", "2:4", 8, True),
        ("Sparsity", "1:1", 8, False),
        ("Eh", "4", 8, False),
    ],
)
def test_a_ninth_column_means_what_its_header_says(tmp_path, heading, cell, work, noted):
    contract = contract_of(tmp_path / "net.csv", f"{HEADER}{heading}\nc,2,2,1,1,1,2,1,{cell},\n")
    assert (macs(contract), "sparsity is ignored" in contract.notes[-1]) == ([work], noted)


def test_dp_in_a_name_means_depthwise(tmp_path):
    (layer,) = contract_of(tmp_path / "net.csv", f"{HEADER}\nConv_DP,5,5,3,3,8,1,1,\n").workload
    assert extents(layer) == {"x": (1, 8, 5, 5), "w": (8, 1, 3, 3), "y": (1, 8, 3, 3)}


def test_columns_count_by_position_and_a_note_says_so(tmp_path):
    contract = contract_of(tmp_path / "net.csv", "Layer,M,K,N\nfc,2,3,4\n")
    assert extents(contract.workload[0])["y"] == (2, 3)
    assert "by position" in contract.notes[-1]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "no layers"),
        (f"\n{HEADER}\n", 2, "no layers"),
        (f"{HEADER}\nlstm,1,B,1,1,H,H,1,", 2, r"ifmap width \(column 3\) of 'lstm' is 'B'"),
        (TABLE + "fc,1,1,1,,1 2,2,1,", 5, "filter width.*is empty"),
        (TABLE + "fc,1,1,1,1,2", 5, "num filter.*is empty"),
        (TABLE + "fc,1,1,1,1,2,2,0", 5, "strides.*is '0'"),
        (TABLE + "fc,1.5,1,1,1,2,2,1", 5, "whole number"),
        (TABLE + "fc,1,1,1,1,1.02E+03,2,1", 5, "lost digits"),
        (TABLE + "fc,1,1,1,1,4,096,2,1", 5, "no header names.*thousands"),
        (TABLE + "fc,2,2,3,3,1,1,1", 5, "3×3 filter is larger than the 2×2 input"),
        (TABLE + "fc 2 2 1 1 1 1 1", 5, "all in its first cell"),
        (TABLE + "fc," + "4000000000," * 2 + "1," * 5, 5, "could pass the limit"),
        (TABLE.replace("Thin", '"Thin'), 3, "a quote opens here"),
        ("Layer;M;N;K\nfc;1.000;2;3", 2, "could be 1 or 1000"),
        ("M,N,K\n1,2,3", 1, "column of names"),
        (",K,N,M,Layer\n,1,2,3,fc", 1, "column of names"),
        ("Layer,M,N,K\nfc,#REF!,2,3", 2, "is '#REF!'"),
        ("a,1,2,3,4,5", 1, "followed by 5 sizes"),
        ("Layer,M,N,K\n" + "a,1,2,3\n" * 100_000, 2002, "over 2000 layers"),
        ("a" * (2 << 20), 1, "limit of 1 MiB"),
        ("PK\x03\x04", 1, "workbook.*CSV"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_table_is_refused_quickly_at_its_line(tmp_path, text, line, message):
    began = time.process_time()
    with pytest.raises(InputError, match=message) as raised:
        contract_of(tmp_path / "net.csv", text)
    assert (raised.value.file, raised.value.line) == (str(tmp_path / "net.csv"), line)
    assert time.process_time() - began < 1


if PUBLIC.is_dir():

    def listed(path):
        return list(csv.reader((PUBLIC / path).read_text().splitlines()[1:], delimiter="\t"))

    @pytest.mark.parametrize(("file", "layers", "work"), listed("topologies/expected.tsv"))
    def test_a_public_table_gives_its_known_work_however_it_is_saved(tmp_path, file, layers, work):
        path = PUBLIC / "topologies" / file
        if layers == "refused":
            with pytest.raises(InputError) as raised:
                contract_of(path)
            assert f"line {raised.value.line}" == work
            return
        found = macs(contract_of(path))
        assert (len(found), sum(found)) == (int(layers), int(work))
        text = path.read_text("utf-8-sig").replace("\t", "," if "UNet" in file else "")
        for name, saved in SAVED.items():
            if (name, file) != ("no header", "llama_llama3b.csv"):  # only the header explains its ninth column
                assert macs(contract_of(tmp_path / file, saved(text))) == found, name

    def test_the_gemmini_layers_have_their_recorded_work():
        recorded = [int(row[1]) for row in listed("gemmini/cycles.tsv")]
        assert macs(contract_of(PUBLIC / "gemmini" / "layers.csv")) == recorded
