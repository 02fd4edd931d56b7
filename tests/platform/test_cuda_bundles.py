"""CUDA bundles. Without a GPU, the header's launches are compared with the runtime's, against a played driver."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cotensor as api
from cotensor_store.home import Home
from cotensor_tools.packing.header import print_header
from cotensor_tools.packing.kernels import pack_cuda
from cotensor_tools.packing.manifest import MANIFEST, read_manifest, write_manifest
from cotensor_tools.packing.shipment import Shipment
from cotensor_tools.runtime import gpu
from cotensor_tools.runtime.arrays import numpy_type
from cotensor_tools.runtime.backend import Planes
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.program import Executable, ranked
from cotensor_world.targets import TARGETS, design_space
from cotensor_world.values import digest
from support.bundles import Caller, approved, contents, wired, wired_call
from support.cli import cotensor, cotensor_json
from support.regions import campaign, draw, judge, read

CUDA, DEVICE = TOOLCHAINS["cuda"], TARGETS["cuda"].assumed_device
REGIONS = {
    "norm": (
        {"x": "bf16[m, 1024]", "w": "bf16[1024]", "eps": {"type": "f32", "min": 1e-6, "max": 1e-3}},
        "y = x * rsqrt(mean(x * x, -1, keepdims=True) + eps) * w",
        {},
    ),
    "gemm": ({"x": "bf16[m, 512]", "w": "bf16[384, 512]"}, "y = x @ w.T", {"family": "hopper"}),
    "attention": (
        dict.fromkeys("qkv", "bf16[2, m, 64]"),
        "y = softmax(where(arange(m)[None, :] <= arange(m)[:, None], q @ k.mT / 8, -inf), -1) @ v",
        {"family": "hopper", "tile_rows": 64, "stages": 2},
    ),
}
SIZES = (256, 200, 3)


def contract_of(name):
    inputs, compute, space = REGIONS[name]
    sizes = {"dims": {"m": {"max": 512}}, "shapes": [{"m": 256}]}
    return read(campaign(inputs, compute, {"y": "bf16"}, **sizes, name=name, space=space), target="cuda", evaluations=2)


def first_candidate(contract):
    designs, space = design_space(contract, DEVICE)
    assert space.violation(space.resolve({})) is None
    return designs.candidate(space.resolve({}))


def blank_outputs(region, shape):
    return [np.zeros(tensor.extents(shape), numpy_type(tensor.dtype)) for tensor in region.signature.outputs]


def expected_log(program, shape):
    for launch in program.launches:
        for mapped in launch.maps:
            at = Planes.of(mapped, shape)
            modes = gpu._MAP_TYPES[at.element_bytes], gpu._SWIZZLES[at.box[0] * at.element_bytes]
            yield ("map", mapped.argument, at.start, *modes, *at.extents, *at.strides, *at.box)
        grid, block = gpu._three(launch.grid(shape)), gpu._three(launch.block or (launch.threads,))
        yield ("launch", launch.entry, *grid, *block, launch.shared_bytes)


@pytest.mark.parametrize("name", REGIONS)
def test_the_header_launches_what_the_runtime_would_and_the_manifest_loses_nothing(name, tmp_path):
    contract = contract_of(name)
    (task,), candidate = contract.tasks, first_candidate(contract)
    programs = [CUDA.plan(task.source, v, DEVICE).program for v in candidate.variants + candidate.fallbacks]
    variants = {f"{n}.cubin": Executable(program, b"cubin %d" % n) for n, program in enumerate(programs)}
    files = {path: made.binary for path, made in variants.items()}
    design = read_manifest(files | {MANIFEST: write_manifest("abc", {name: variants}, DEVICE, True, None)})
    assert (design.layers, design.device, design.frozen) == ({name: list(variants.values())}, DEVICE, True)
    assert name == "norm" or any(launch.maps for launch in programs[0].launches)

    files["design.h"] = print_header("cuda", name, "abc", DEVICE, {name: variants}).encode()
    for path, content in files.items():
        (tmp_path / path).write_bytes(content)
    source, driver = Path(__file__).parents[1] / "support" / "played_driver.c", tmp_path / "driver.o"
    subprocess.run(["cc", "-c", source, "-o", driver], check=True)
    call = Caller(tmp_path, tmp_path, [driver])
    for shape in ({"m": m} for m in SIZES[1:]):
        assert call(draw(task.region, shape), blank_outputs(task.region, shape), shape.values()) == 0
        expected = expected_log(programs[ranked(programs, shape)[0]], shape)
        assert call.log == [" ".join(map(str, line)) for line in expected]


def test_the_ptx_is_that_of_the_admitted_cubin(tmp_path):
    contract = read(campaign({"x": "f32[64]"}, "y = 2 * x"), target="cuda")
    candidate = first_candidate(contract).model_copy(update={"fallbacks": ()})
    build = CUDA.build_variant(contract.tasks[0].source, variant := candidate.variants[0], DEVICE)
    judgement = SimpleNamespace(design="abc", device=DEVICE, builds={variant.id: build.record})
    blobs = {digest(content): content for content in (build.source.encode(), build.binary.content)}
    files = {
        Path(n).suffix: c for n, c in pack_cuda(Shipment(contract, candidate, judgement, blobs.get, tmp_path)).items()
    }
    entry = build.executable.program.launches[0].entry
    assert f".entry {entry}(".encode() in files[".ptx"] and b"\0" not in files[".ptx"]
    assert files[".cu"] == build.source.encode()
    blobs[build.record.binary] += b"other"
    with pytest.raises(api.CotensorError, match="does not give the admitted cubin"):
        pack_cuda(Shipment(contract, candidate, judgement, blobs.get, tmp_path))


def exported(contract, home, tmp_path, monkeypatch):
    """The bundle and its function, on a machine that has only the public key."""
    cotensor("export", approved(home, contract), bundle := tmp_path / "bundle")
    assert {".cu", ".ptx", ".cubin", ".h"} <= {Path(name).suffix for name in contents(bundle)}
    monkeypatch.setenv("COTENSOR_HOME", str(tmp_path / "elsewhere"))
    assert cotensor_json("audit", bundle, "--trust", Home(home).public_key)["ok"]
    return bundle, api.load(bundle, Home(home).public_key)


@pytest.mark.gpu
@pytest.mark.parametrize("name", REGIONS)
def test_a_bundle_is_right_from_python_and_from_c(name, home, tmp_path, monkeypatch):
    contract = contract_of(name)
    (bundle, function), region = exported(contract, home, tmp_path, monkeypatch), contract.tasks[0].region
    assert name == "norm" or "_map(&maps[0]" in (bundle / "design.h").read_text()
    for shape in ({"m": m} for m in SIZES):
        arguments, outputs = draw(region, shape), blank_outputs(region, shape)
        assert judge(region, shape, arguments, [function(*arguments)], random=True).mismatch is None
        assert Caller(bundle, tmp_path)(arguments, outputs, shape.values()) == 0
        assert judge(region, shape, arguments, outputs, random=True).mismatch is None


@pytest.mark.gpu
def test_a_wired_bundle_is_right_from_python_and_from_c(home, tmp_path, monkeypatch):
    bundle, function = exported(wired("cuda"), home, tmp_path, monkeypatch)
    call = Caller(bundle, tmp_path)
    for n in (16, 37):
        arguments, expected = wired_call(n)
        assert np.array_equal(function(*wired_call(n)[0]), expected)
        found = np.zeros((n, 8), np.float32)
        assert call(arguments, [found], [n]) == 0
        assert np.array_equal([found, arguments[-1]], expected)
    assert call([arguments[0], arguments[1] + 9, *arguments[2:]], [found], [37]) == -6
