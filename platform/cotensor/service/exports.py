"""Has a verifier pack and sign an approved design, unless the ledger has that bundle already."""

from collections.abc import Iterator
from contextlib import suppress

from cotensor.campaigns import Campaigns
from cotensor.service.histories import Histories
from cotensor.service.messages import Bundle
from cotensor.service.reviews import named_design
from cotensor_store.attestation import ENVELOPE, Predicate, unsealed
from cotensor_store.trust import trusted
from cotensor_tools.packing.shipment import packer_version
from cotensor_world.errors import CotensorError
from cotensor_world.records import Release
from cotensor_world.standing import approval_of


def _signed(campaigns: Campaigns, releases: list[Release], approved: float) -> Iterator[tuple[Bundle, Predicate]]:
    """Those of that approval which a trusted key signed."""
    keys = trusted(campaigns.home)
    for release in releases:
        with suppress(CotensorError):
            statement, key = unsealed(campaigns.reader.blob(release.envelope), keys)
            if (statement.predicate.design, statement.predicate.approved) == (release.design, approved):
                files = {name: subject.digest for name, subject in statement.subjects.items()}
                bundle = Bundle(design=release.design, key=key, files=files | {ENVELOPE: release.envelope})
                yield bundle, statement.predicate


def export(campaigns: Campaigns, histories: Histories, identifier: str) -> Bundle:
    campaign = campaigns.reader.resolve(identifier)
    with campaigns.turn(f"export-{campaign}"):
        for asked in (False, True):
            with histories.read(campaign) as history:
                versions, target = campaigns.versions(history), history.contract.target
                approval = approval_of(history, design := named_design(history, versions, identifier), versions)
                records = [event.record for event in reversed(history.journal)]
            releases = [record for record in records if isinstance(record, Release) and record.design == design]
            # Whoever receives it will be given the key that signs now, and not one that has been rotated away.
            signers = campaigns.site.signers()
            for bundle, about in _signed(campaigns, releases, approval.time):
                if (not signers or bundle.key in signers) and (asked or about.packer == packer_version()):
                    return bundle
            if not asked:
                campaigns.site.release(target, approval.judgement)
    raise CotensorError(f"no trusted key signed a bundle of design {design}", "See cotensor key list, and try again")
