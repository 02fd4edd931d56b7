import gc
import gzip
import json
import math
import time
from types import FunctionType, ModuleType

import pytest

from cotensor.importers import tuning
from cotensor.importers.tuning import read_recorded
from cotensor_world.errors import InputError
from support.networks import PUBLIC

ROWS = [((64, 1), 2.5), ((32, 1), "RuntimeFailedConfig"), ((32, 2), 1.25)]
TIMES = {"64,1": 2.5e-3, "32,1": None, "32,2": 1.25e-3}


def cache(rows=ROWS, names=("block", "tile"), **header):
    """Laid out as Kernel Tuner does it: an entry a line, from line 2."""
    head = {"device_name": "GPU", "kernel_name": "add", "tune_params_keys": names, "objective": "time"} | header
    entries = [
        f"{json.dumps(','.join(map(str, values)))}: "
        + json.dumps(dict(zip(names, values, strict=False)) | (rest if isinstance(rest, dict) else {"time": rest}))
        for values, rest in rows
    ]
    return json.dumps(head)[:-1] + ', "cache": {\n' + ",\n".join(entries) + "}\n}"


def result(block, time=2.0, unit="", **rest):
    return {
        "configuration": {"block": block, "tile": 1},
        "times": {"compilation": 900.0},
        "invalidity": "correct",
        "correctness": 1,
        "measurements": [{"name": "GFLOP/s", "value": 7, "unit": ""}, {"name": "time", "value": time, "unit": unit}],
    } | rest


def t4(*results, **metadata):
    """A result a line, from line 2."""
    return f'{{"metadata": {json.dumps(metadata)}, "results": [\n' + ",\n".join(map(json.dumps, results)) + "]}"


@pytest.fixture
def read(tmp_path):
    def written(content):
        (path := tmp_path / "space.json").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recorded(path)

    return written


def times(recorded):
    return {recording.key: recording.seconds for recording in recorded.recordings.values()}


def test_a_cache_becomes_one_listed_group_that_refuses_what_was_not_recorded(read):
    recorded = read(cache([((*values, 7), time) for values, time in ROWS], names=("block", "tile", "fixed")))
    space = recorded.space
    assert (recorded.name, recorded.kernel, recorded.device) == ("space.json", "add", "GPU")
    assert [variable.domain for variable in space.variables] == [(32, 64), (1, 2), (7,)]
    assert [tuple(config.items()) for config in space.listing] == list(recorded.recordings)
    assert space.start == {"block": 64, "tile": 1, "fixed": 7} and space.tasks == (0,) and len(space.groups()) == 1
    assert not any(map(space.violation, space.listing)) and space.violation(space.resolve({"tile": 2}))


def test_no_time_can_be_reached_from_the_space(read):
    waiting, seen = [read(cache()).space], set()
    while waiting:
        item = waiting.pop()
        assert not isinstance(item, float)
        if id(item) not in seen and not isinstance(item, type | ModuleType):
            seen.add(id(item))
            waiting += (item.__closure__ or ()) if isinstance(item, FunctionType) else gc.get_referents(item)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent=2),
        lambda text: text.replace("2.5", '"2.5"'),
        lambda text: text[:-3] + ",\n",
        lambda text: text[:-3] + ",\n}\n}",
    ],
)
def test_a_cache_reads_the_same_however_it_was_saved(read, saved):
    assert times(read(saved(cache()))) == TIMES


def test_an_interrupted_cache_keeps_its_whole_entries_wherever_it_was_cut(read):
    last = {"time": 1.5e-7, "note": 'é "}', "times": [1, -math.inf], "more": {"checked": True}}
    text = cache([*ROWS, ((16, 1), last)])
    for cut in range(text.index('"16,1"') - 2, len(text)):
        assert list(times(read(text[:cut]))) == [*TIMES, "16,1"][: 3 + (cut >= len(text) - 3)]


@pytest.mark.parametrize(
    "failure",
    [
        *("CompilationFailedConfig", math.nan, math.inf, "Infinity", 0, -1.0, None, True, 10**400, [], {}),
        {"time": 1.0, "__error__": "RuntimeFailedConfig"},
        {"time": 1.0, "GFLOP/s": "RuntimeFailedConfig"},
    ],
    ids=lambda failure: str(failure)[:30],
)
def test_a_failure_stays_legal_and_has_no_time_whatever_the_objective(read, failure):
    rows = [((1, 1), failure), ((2, 1), {"time": 2, "GFLOP/s": 50.0})]
    assert times(read(cache(rows, objective="GFLOP/s"))) == {"1,1": None, "2,1": 2e-3}


@pytest.mark.parametrize(
    ("values", "domain"),
    [
        ([16, -1, 4], (-1, 4, 16)),
        ([True, False], (False, True)),
        ([10.0, 0.5, 2], ("0.5", "2", "10.0")),
        ([1, True, 1.0], ("1", "True", "1.0")),
        (["half", "float"], ("half", "float")),
        ([[1, 2], None], ("[1, 2]", "None")),
        ([1 << 64, 3], ("3", str(1 << 64))),
    ],
)
def test_values_of_any_type_stay_apart_and_numbers_ascend(read, values, domain):
    for text in (cache([((value, 1), 1.0) for value in values]), t4(*map(result, values))):
        recorded = read(text)
        assert repr(recorded.space.variables[0].domain) == repr(domain)
        assert list(times(recorded)) == [f"{value},1" for value in values]


def test_t4_tells_illegal_points_from_failures(read):
    kinds = ("correct", "constraints", "compile", "runtime", "timeout", "correctness")
    recorded = read(t4(*(result(n, invalidity=kind) for n, kind in enumerate(kinds)), result(6, correctness=0)))
    assert times(recorded) == {"0,1": 2e-3} | {f"{n},1": None for n in range(2, 7)}
    assert recorded.space.violation({"block": 1, "tile": 1}) and recorded.kernel == recorded.device == ""


@pytest.mark.parametrize(
    ("entry", "metadata", "seconds"),
    [
        (result(1), {"timeunit": "miliseconds"}, 2e-3),
        (result(1), {"timeunit": "Microseconds"}, 2e-6),
        (result(1, unit="ns"), {"timeunit": "seconds"}, 2e-9),
        (result(1, [1, 5], "s"), {}, 3),
        (result(1, measurements=[], times={"compilation_time": 900, "runtimes": [1, 3]}), {"timeunit": "s"}, 2),
    ],
)
def test_t4_times_are_brought_to_seconds(read, entry, metadata, seconds):
    assert times(read(t4(entry, **metadata))) == {"1,1": pytest.approx(seconds)}


def test_the_last_of_a_repeated_configuration_counts(read):
    again = result(1, 4.0, configuration={"tile": 1, "block": 1})
    for text in (t4(result(1), result(2), again), cache([((1, 1), 2.0), ((2, 1), 2.0), ((1, 1), 4.0)])):
        assert list(times(read(text)).items()) == [("1,1", 4e-3), ("2,1", 2e-3)]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "empty"),
        ("block,time\n1,2", 1, "not JSON"),
        ("[1]", 1, "neither a 'cache'"),
        (b"{\n\xff\xfe\xfd", 2, "not Unicode"),
        ("version https://git-lfs", 1, "LFS pointer"),
        (gzip.compress(cache().encode())[:-20], None, "gzip data is damaged"),
        ("[" * 100_000, None, "nested too deeply"),
        (cache().replace("2.5", "9" * 5000), None, "thousands of digits"),
        (cache().replace('"RuntimeFailedConfig"', "oops"), 3, "not JSON: expecting value"),
        (cache([])[:-3], None, "no legal configuration"),
        (cache([*ROWS, ((8,), 1.0)]), 5, "the entry '8' lacks the parameter 'tile'"),
        (cache(tune_params_keys=3), 1, "does not name its parameters"),
        (cache(names=()), None, "0 parameters"),
        (cache([((1, 1), {"energy": 3.0})], objective="energy"), None, "no configuration has a time"),
        (t4(result(1), result(2))[:-9], 3, "cut short"),
        (t4(result(1), 3), None, "result 2 has no configuration"),
        (t4(result(1), result(2, invalidity="fine")), 3, "result 2 has the invalidity 'fine'"),
        (t4(result(1), result(2, configuration={"block": 2, "tile": 1, "x": 0})), 3, "adds the parameter 'x'"),
        (t4(result(1), timeunit="cycles"), 2, "unknown unit 'cycles'"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_place_and_cause(read, content, line, cause):
    with pytest.raises(InputError, match=cause) as raised:
        read(content)
    assert raised.value.file.endswith("space.json") and raised.value.line == line and raised.value.remedy


def test_a_missing_file_or_a_folder_is_bad_input(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read_recorded(path)


def test_a_file_over_the_limit_is_refused_before_it_is_all_unpacked(read, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_RECORDED_BYTES", 4 << 20)
    began = time.process_time()
    for content in (b" " * (5 << 20), gzip.compress(b" " * (1 << 20)) * 3000):
        with pytest.raises(InputError, match="limit of 4 MiB"):
            read(content)
    assert time.process_time() - began < 1


if PUBLIC.is_dir():

    def test_a_public_cache_its_t4_twin_and_its_extract_agree():
        paths = [*sorted((PUBLIC / "kernel_tuner").glob("*.gz")), PUBLIC / "spaces" / "convolution_A100.json.gz"]
        twin, whole, extract = map(read_recorded, paths)
        found = {tuple((point, r.key, r.seconds) for point, r in s.recordings.items()) for s in (twin, whole, extract)}
        assert len(found) == 1
        spent = [sum(recording.tool_seconds for recording in some.recordings.values()) for some in (twin, whole)]
        assert spent[0] == pytest.approx(spent[1], rel=0.05) and spent[0] > 4362
        assert twin.space.variables == whole.space.variables and len(whole.recordings) == 4362

    def test_a_public_space_has_every_key_of_its_file():
        path = PUBLIC / "spaces" / "dedispersion_A100.json.gz"
        entries = json.loads(gzip.decompress(path.read_bytes()))["cache"]
        assert times(read_recorded(path)) == {key: entry["time"] * 1e-3 for key, entry in entries.items()}
