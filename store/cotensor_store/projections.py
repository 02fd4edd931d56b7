"""Projections are indexes over the events. They hold nothing that the events do not."""

from collections.abc import Callable

from cotensor_store.tables import CampaignRow, LookupRow
from cotensor_world.records import Event, Failed, Judgement, Observation, Opened, Started, Status, Stopped, Verdict


def project(event: Event, campaign: Callable[[str], CampaignRow | None]) -> CampaignRow | LookupRow | None:
    """The row that `event` adds or changes, given a way to find a campaign's present row."""
    match event.record:
        case Opened(contract=contract):
            name, target = contract.name, contract.target
            return CampaignRow(
                id=event.campaign,
                sequence=event.sequence,
                name=name,
                target=target,
                opened=event.time,
                status=Status.RUNNING.value,
            )
        case Started() | Stopped() as record if row := campaign(event.campaign):
            row.status = (record.status if isinstance(record, Stopped) else Status.RUNNING).value
            return row
        case Observation(outcome=outcome) as record if not (isinstance(outcome, Failed) and outcome.transient):
            return LookupRow(subject=f"observation:{record.key}", sequence=event.sequence)
        case Verdict(signed=signed):
            # An index only: whoever follows it checks the signature.
            return LookupRow(
                subject=f"design:{Judgement.model_validate_json(signed.payload).design}", sequence=event.sequence
            )
    return None
