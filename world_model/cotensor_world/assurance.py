"""Reads a verdict as a graph: which of its checks a change of tools, library, corner or device reaches."""

from collections.abc import Collection, Mapping

from cotensor_world.device import Device, Technology
from cotensor_world.records import Artefact, Judgement, Kind
from cotensor_world.values import digest

LIBRARY, CORNER, DEVICE = "library", "corner", "device"
BLOCK = "RTL block "
"""Starts the name under which a module of the RTL has a version."""


def surroundings(device: Device) -> dict[str, Artefact]:
    """A technology's library and corner are nodes of their own, as most claims depend on neither."""
    if not isinstance(device, Technology):
        return {DEVICE: Artefact(kind=Kind.DEVICE, name=device.name, digest=device.content_hash())}
    bare, cells = device.bare, device.liberty
    name, content = (cells.name, cells.digest) if cells else ("generic gates", digest(""))
    return {
        DEVICE: Artefact(kind=Kind.DEVICE, name=bare.name, digest=bare.content_hash()),
        LIBRARY: Artefact(kind=Kind.LIBRARY, name=name, digest=content),
        CORNER: Artefact(kind=Kind.CORNER, name=str(device.corner), digest=device.corner.content_hash()),
    }


def tool(name: str, version: str) -> Artefact:
    return Artefact(kind=Kind.TOOL, name=name, digest=digest(f"{name} {version}"))


def changed_artefacts(judgement: Judgement, versions: Mapping[str, str], device: Device | None) -> dict[str, str]:
    """By id, those that it began from and that are now otherwise, each with how."""
    found = {
        tool(name, old).id: f"the {name} changed from {old} to {versions[name]}"
        for name, old in judgement.versions.items()
        if versions.get(name, old) != old
    }
    if judgement.device != device:
        now = surroundings(device) if device else {}
        for role, then in surroundings(judgement.device).items():
            if role not in now or (role == DEVICE and now[role].id != then.id):
                found[then.id] = f"it was judged on {judgement.device.name}"
            elif now[role].id != then.id:
                old, new = (f"{part.name} ({part.digest[:8]})" for part in (then, now[role]))
                found[then.id] = f"the {role} changed from {old} to {new}"
    return found


def dependants(judgement: Judgement, changed: Collection[str]) -> tuple[set[str], set[str]]:
    """The keys of the checks that rest on any of these artefacts, however indirectly, and the artefacts reached."""
    checks, reached, stale = list(judgement.checks), set(changed), set[str]()
    while more := [check for check in checks if check.key not in stale and not reached.isdisjoint(check.inputs)]:
        stale.update(check.key for check in more)
        reached.update(made.id for check in more for made in check.makes)
    return stale, reached
