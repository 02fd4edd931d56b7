"""Takes a campaign from its start, or from wherever it was left, to its end."""

from collections.abc import Callable
from contextlib import suppress

from cotensor.execution.ending import CANCELLED, ending
from cotensor.execution.run import HaltedError, Run, turn
from cotensor.execution.site import Crew
from cotensor.execution.workshop import LedgerWorkshop
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_store.database import Database
from cotensor_store.jobs import Board
from cotensor_store.writer import Writer
from cotensor_verifiers import verifier_versions
from cotensor_world.analysis import structure, warnings_for
from cotensor_world.device import Device
from cotensor_world.errors import CotensorError, OutageError, UnavailableError
from cotensor_world.records import Role, Status, Stopped
from cotensor_world.space import DesignSpace
from cotensor_world.targets import Designs

Spaces = Callable[[Device], tuple[Designs, DesignSpace]]
Outsider = Callable[[LedgerWorkshop, Designs, DesignSpace], None]
"""A proposer in this process. It has the campaign to itself before the loop begins."""


def stop(database: Database, campaign: str, stopped: Stopped) -> None:
    """The caller holds the campaign's lease."""
    Board(database).post(campaign, {})
    Writer(database, Role.OWNER).append(campaign, [stopped])


def drive(run: Run, crew: Crew, spaces: Spaces, endpoint: Endpoint | None, outsider: Outsider | None = None) -> None:
    try:
        _search(run, crew, spaces, endpoint, outsider)
    except (OutageError, HaltedError):
        raise
    except UnavailableError as error:
        stopped = Stopped(status=Status.INCONCLUSIVE, reason=str(error).rstrip("."), unavailable=True)
        stop(run.database, run.campaign, stopped)
    except BaseException as error:
        reason = "by the user" if isinstance(error, KeyboardInterrupt) else f"{type(error).__name__}: {error}"
        run.report(f"interrupted; to carry on: cotensor resume {run.campaign}")
        with suppress(CotensorError):
            stop(run.database, run.campaign, Stopped(status=Status.INTERRUPTED, reason=reason))
        raise


def _search(run: Run, crew: Crew, spaces: Spaces, endpoint: Endpoint | None, outsider: Outsider | None) -> None:
    contract = run.history.contract
    if run.cancelled() or (started := crew.start(run)) is None:
        stop(run.database, run.campaign, CANCELLED)
        return
    structures = tuple(structure(source.region) for source in contract.sources.values())
    Writer(run.database, Role.OWNER).append(run.campaign, [started.model_copy(update={"structures": structures})])
    run.follow()
    run.waiting("")
    run.report(f"campaign {run.campaign}: {contract.name}, {contract.target} on {started.device.name}")
    for warning in warnings_for(contract):
        run.report(f"warning: {warning}")
    crew.prepare(run)
    from cotensor_agents.loop import run_campaign

    designs, space = spaces(started.device)
    workshop = LedgerWorkshop(run, crew, started.versions | verifier_versions(contract.target))
    if outsider:
        outsider(workshop, designs, space)
    while True:
        run_campaign(workshop, designs, space, endpoint)
        with turn(run.database, run.campaign):
            history = run.follow()
            if history.idle or not history.open_to_outsiders:  # else a move came just as it expired
                stop(run.database, run.campaign, ending(history, workshop.versions, space))
                return
