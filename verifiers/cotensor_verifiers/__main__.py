"""The verifier process: `python -m cotensor_verifiers HOME [CAMPAIGN]`.

Each line on stdin is a JSON list of candidate ids to judge; the verdicts go to the ledger, and a line of JSON on
stdout says that it is done. It lives until stdin ends, and signs the ledger's head meanwhile.
"""

import json
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_tools.targets import turn_on
from cotensor_verifiers.casebook import Archive
from cotensor_verifiers.signing import Signer
from cotensor_verifiers.targets import JUDGES
from cotensor_world.errors import CotensorError, OutageError
from cotensor_world.obligations.kernels import BUILD
from cotensor_world.records import Judgement, Origin, Role, Verdict

CHECKPOINT_SECONDS = 1.0


def _listen(requests: "queue.Queue[list[str]]", closed: threading.Event) -> None:
    for line in sys.stdin:
        requests.put(json.loads(line))
    closed.set()


def _serve(
    database: Database, signer: Signer, campaign: str, requests: "queue.Queue[list[str]]", ending: ExitStack
) -> None:
    reader, writer = Reader(database), Writer(database, Role.VERIFIER)
    history = reader.history(campaign)
    contract, cache = history.contract, database.home.verifier_builds

    def verdicts() -> Iterator[tuple[Judgement, Origin]]:
        for judgement, event, key in zip(history.judgements, history.judged_at, history.signers, strict=True):
            kept = tuple(c for c in judgement.claims if event > history.rebuilt_at or c.obligation != BUILD)
            yield judgement.model_copy(update={"claims": kept}), Origin(event=event, key=key)

    reader.stage(contract, cache)
    turn, archive = turn_on(contract.target, database.locks.hold), Archive(verdicts, reader.verdict_with, reader.blob)
    judge = JUDGES[contract.target](campaign, contract, turn, cache, archive)
    ending.callback(judge.close)
    judge.prepare()
    while True:
        candidates = requests.get()
        earlier, judge.contract = reader.follow(history).verdicts, history.contract
        for judgement, blobs in judge.judge([history.all_proposals[candidate] for candidate in candidates]):
            key = f"verdict:{judgement.candidate}:{earlier}"  # of two verifiers on one job, the first counts
            writer.append(campaign, [Verdict(signed=signer.sign(judgement))], blobs=blobs, key=key)
        print(json.dumps({}), flush=True)


def _report(error: Exception) -> None:
    if isinstance(error, CotensorError):
        cause, remedy = f"{error.place}: {error.cause}".lstrip(": "), error.remedy
    else:
        cause, remedy = f"{type(error).__name__}: {error}", "Run cotensor doctor"
    print(json.dumps({"cause": cause, "remedy": remedy, "outage": isinstance(error, OutageError)}), flush=True)


def main(home: Home, campaign: str | None) -> None:
    database, signer = Database.default(home), Signer(home)
    reader, closed = Reader(database), threading.Event()
    requests: queue.Queue[list[str]] = queue.Queue()
    signer.checkpoint(reader)
    ending = ExitStack()

    def serve(campaign: str) -> None:
        try:
            _serve(database, signer, campaign, requests, ending)
        except Exception as error:
            _report(error)

    # Judging runs beside this thread, so that the end of stdin stops it at once.
    threading.Thread(target=_listen, args=(requests, closed), daemon=True).start()
    if campaign:
        threading.Thread(target=serve, args=(campaign,), daemon=True).start()
    last = False
    while not last:
        last = closed.wait(CHECKPOINT_SECONDS)
        with suppress(OutageError):
            signer.checkpoint(reader)
    ending.close()


if __name__ == "__main__":
    try:
        main(Home(Path(sys.argv[1])), sys.argv[2] if len(sys.argv) > 2 else None)
    except CotensorError as failure:
        _report(failure)
    os._exit(0)
