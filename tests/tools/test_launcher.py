"""What the GPU's launcher hands to the driver, with a stand-in for that."""

import ctypes
from types import SimpleNamespace

from cotensor_tools.runtime import gpu
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.targets import TARGETS, generated_space
from support.regions import campaign, read


def test_each_launch_gets_its_own_stream_addresses_and_tensor_maps(monkeypatch):
    inputs = {"x": "bf16[256, 512]", "w": "bf16[256, 512]"}
    contract = read(campaign(inputs, "y = x @ w.T", space={"family": "hopper", "split_k": 2}), target="cuda")
    designs, space = generated_space(contract, device := TARGETS["cuda"].assumed_device)
    (variant,) = designs.candidate(space.resolve({})).variants
    program, seen = TOOLCHAINS["cuda"].executable(contract.tasks[0].source, variant, device, b"").program, []

    def encode(place, kind, rank, address, *rest):
        ctypes.c_int64.from_address(place.value).value = address.value
        return 0

    def start(configuration, function, places, extra):
        seen.append((configuration._obj.stream or 0, [ctypes.c_int64.from_address(place).value for place in places]))
        return 0

    monkeypatch.setattr(gpu, "_driver", lambda: SimpleNamespace(cuLaunchKernelEx=start, cuTensorMapEncodeTiled=encode))
    monkeypatch.setattr(gpu, "_tensor_map", gpu._tensor_map.__wrapped__)  # nothing but the launcher keeps a map alive
    launch = gpu._bound([SimpleNamespace(ptr=1)] * len(program.launches), program, {})
    assert len(program.launches) == 2 and program.launches[0].maps
    for x, stream in ((4096, 0), (4096, 7), (8192, 7), (8192, 0), (4096, 0)):
        seen.clear()
        launch(words := [x, 1 << 20, 1 << 21, 1 << 22], stream)
        assert seen == [(stream, words + [words[map.argument] for map in step.maps]) for step in program.launches]
