"""The living slots, and what a campaign lacks among them."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from cotensor.fleet.needs import Need, Offer, Work
from cotensor_store.jobs import Board
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.history import changes

_FRESH_SECONDS = 0.5


class Roster:
    def __init__(self, board: Board) -> None:
        self._board, self._read, self._offers = board, -_FRESH_SECONDS, dict[str, Offer]()

    def offers(self) -> Mapping[str, Offer]:
        """By slot."""
        if time.monotonic() - self._read >= _FRESH_SECONDS:
            found = {}
            for row in self._board.slots():
                with suppress(ValueError):  # from another version, which could take none of our jobs
                    found[row.id] = Offer.model_validate_json(row.body)
            self._offers, self._read = found, time.monotonic()
        return self._offers

    def needs(self, target: str, work: Work) -> list[Need]:
        """Once for each slot that meets it."""
        return [n for offer in self.offers().values() for n in offer.needs if (n.target, n.work) == (target, work)]

    def usable(self, target: str, work: Work) -> list[Need]:
        """Those of slots that run the same code as this process."""
        ours = TOOLCHAINS[target].code_versions()
        return [need for need in self.needs(target, work) if not changes(ours, need.versions)]

    def lack(self, need: Need, keys: Collection[str] = ()) -> str:
        """What to wait for, and why the nearest slot will not do. `need` may leave the device and tools open."""
        kind = "verifier" if need.work is Work.VERIFY else "worker"
        wanted = f"waiting for a {kind} that can {need}{f' on {need.device.name}' if need.device else ''}"
        if untrusted := [o.key for o in self.offers().values() if o.meets(need) and o.key not in keys and o.key]:
            return f"{wanted}: the key {untrusted[0]} is not trusted here; see cotensor key trust"
        others = self.needs(need.target, need.work)
        if alike := [other for other in others if need.device in (None, other.device)]:
            causes = changes(need.versions, alike[0].versions) or ["it lacks a tool"]
            return f"{wanted} with the same tools: on the nearest, {causes[0]}"
        if others and need.device and (device := others[0].device):
            differences = [name for name, value in need.device if getattr(device, name) != value]
            return f"{wanted}: the nearest, on {device.name}, differs in {', '.join(differences[:3])}"
        return f"{wanted}: start one with cotensor {kind}"
