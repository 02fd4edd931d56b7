"""The assurance experiment's ledgers. What it measures itself goes into them as a worker's observations."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cotensor.campaigns import Campaigns
from cotensor.files import CampaignFile
from cotensor_store.home import Home
from cotensor_store.writer import Writer
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.records import Measured, Observation, Role, Status, Tool

CHAIN, REUSE, AFRESH, AGAIN, TAKE = "chain", "reuse", "afresh", "again", "take"
"""The ledgers' folders."""
GUARD, SIMULATED, CHANGE, CALLS, REFUSAL = "guard: ", "simulated", "change: ", "calls", "refusal"
"""How the subjects of its observations start. A subject's first 32 characters must tell it from the others."""


@dataclass(frozen=True)
class Ledger:
    root: Path

    @staticmethod
    def made(root, builds, verifier_builds=None):
        """The search is charged to no arm, so its builds are shared. A verifier starts with none."""
        home = Home(root)
        for link, cache in ((home.builds, builds), (home.verifier_builds, verifier_builds)):
            if cache and not link.exists():
                for folder in (cache, link.parent):
                    folder.mkdir(parents=True, exist_ok=True)
                link.symlink_to(cache)
        return Ledger(root)

    def open(self):
        return Campaigns(Home(self.root))

    def histories(self):
        """The oldest first."""
        with self.open() as campaigns:
            return [campaigns.reader.history(row.id) for row in reversed(campaigns.reader.campaigns())]

    def _file(self, settings):
        (path := self.root / "campaign.json").write_text(json.dumps(settings | {"budget": {"evaluations": 1}}))
        return path

    def contract(self, settings):
        return CampaignFile(self._file(settings), Overrides()).contract

    def _command(self, tree, *arguments):
        environment = tree.environment | {"COTENSOR_HOME": str(self.root)}
        done = subprocess.run([sys.executable, "-m", "cotensor", *arguments], env=environment, capture_output=True)
        assert done.returncode < 2, done.stderr.decode()

    def run(self, name, settings, tree=None, admitted=True):
        """One campaign, with the product as it is installed, or as it is in `tree`."""
        print(f"{self.root.name}: {name}", file=sys.stderr)
        path = self._file(settings | {"name": name})
        if tree:
            self._command(tree, "run", path)
        else:
            with self.open() as campaigns:
                campaigns.run(CampaignFile(path, Overrides()))
        history = self.histories()[-1]
        assert history.judgements and (history.stopped.status is Status.ADMITTED or not admitted), history.stopped
        return history

    def recheck(self, history, settings, tree):
        print(f"{self.root.name}: a recheck", file=sys.stderr)
        self._command(tree, "recheck", history.campaign, "--technology", self._file(settings))

    def note(self, history, subject, method, samples=None, **context):
        outcome = Measured(metrics={}, samples=samples or {}, method=method)
        context = history.contexts[0].model_copy(update=context)
        seen = Observation(tool=Tool.MEASURE, subject=subject, context=context, outcome=outcome, seconds=0)
        with self.open() as campaigns:
            Writer(campaigns.database, Role.WORKER).append(history.campaign, [seen])

    def seal(self):
        """For notes that no verifier came after."""
        with self.open() as campaigns:
            campaigns.site.seal()


def notes(history, start):
    """Each with its event, and the rest of its subject."""
    return [
        (sighting.sequence, sighting.subject.removeprefix(start), history.whole(sighting))
        for sighting in history.sightings.values()
        if sighting.subject.startswith(start)
    ]
