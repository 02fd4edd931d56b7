"""`python -m cotensor_verifiers.release HOME CAMPAIGN DESIGN`: packs an approved design, and signs its bundle.

It is told only which design. Whether that may ship, and every byte that it signs, it works out from the ledger itself.
If it fails, it prints the cause, the remedy, the code and the class of the error as a JSON list.
"""

import json
import sys
from pathlib import Path

from cotensor_store.attestation import Predicate, Statement, Subject
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_tools.packing.papers import pack_papers
from cotensor_tools.packing.shipment import Shipment, packer_version
from cotensor_tools.targets import TOOLCHAINS
from cotensor_verifiers import verifier_versions
from cotensor_verifiers.signing import Signer
from cotensor_verifiers.targets import PACKERS
from cotensor_world.errors import CotensorError
from cotensor_world.records import Release, Role
from cotensor_world.standing import approval_of
from cotensor_world.values import digest


def release(database: Database, campaign: str, design: str) -> None:
    reader, signer = Reader(database), Signer(database.home)
    contract = (history := reader.history(campaign)).contract
    approval = approval_of(history, design, TOOLCHAINS[contract.target].versions() | verifier_versions(contract.target))
    judgement = approval.judgement
    candidate = history.all_proposals[judgement.candidate].candidate
    shipment = Shipment(contract, candidate, judgement, reader.blob, database.home.verifier_builds)
    files = {**PACKERS[contract.target](shipment), **pack_papers(shipment, history, approval)}
    predicate = Predicate(
        design=design,
        campaign=campaign,
        name=contract.name,
        target=contract.target,
        device=judgement.device.name,
        reviewer=approval.review.reviewer,
        approved=approval.time,
        verdict=approval.review.binding.evidence,
        packer=packer_version(),
    )
    envelope = Statement({path: Subject.of(content) for path, content in files.items()}, predicate).sealed(signer.seal)
    record, blobs = Release(design=design, envelope=digest(envelope)), [envelope, *files.values()]
    Writer(database, Role.VERIFIER).append(campaign, [record], blobs=blobs, key=f"release:{record.envelope}")
    signer.checkpoint(reader)


if __name__ == "__main__":
    try:
        release(Database.default(Home(Path(sys.argv[1]))), *sys.argv[2:])
    except CotensorError as error:
        print(json.dumps([error.cause, error.remedy, error.code, type(error).__name__]))
        sys.exit(1)
