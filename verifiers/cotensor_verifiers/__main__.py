"""The verifier process: `python -m cotensor_verifiers HOME [CAMPAIGN]`.

Each line on stdin is a JSON list of candidate ids to judge; the verdicts go to the ledger, and a line of JSON on
stdout says that it is done. While it lives, and as it ends, it signs the ledger's head.
"""

import json
import os
import queue
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_verifiers.signing import Signer
from cotensor_verifiers.targets import JUDGES
from cotensor_world.errors import CotensorError
from cotensor_world.records import Role, Verdict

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
    judge = JUDGES[history.contract.target](campaign, history.contract, database.home)
    ending.callback(judge.close)
    judge.prepare()
    while True:
        candidates = requests.get()
        reader.follow(history)
        for judgement, blobs in judge.judge([history.proposals[candidate] for candidate in candidates]):
            writer.append(campaign, [Verdict(signed=signer.sign(judgement))], blobs=blobs)
        print(json.dumps({}), flush=True)


def _report(error: Exception) -> None:
    known = isinstance(error, CotensorError)
    cause = (
        f"{error.place}: {error.cause}".lstrip(": ")
        if isinstance(error, CotensorError)
        else f"{type(error).__name__}: {error}"
    )
    print(
        json.dumps({"cause": cause, "remedy": getattr(error, "remedy", "") if known else "Run cotensor doctor"}),
        flush=True,
    )


def main(home: Home, campaign: str | None) -> None:
    database, signer = Database(home), Signer(home)
    reader, closed = Reader(database), threading.Event()
    requests: queue.Queue[list[str]] = queue.Queue()
    signer.checkpoint(reader)
    if campaign is None:
        return

    ending = ExitStack()

    def serve() -> None:
        try:
            _serve(database, signer, campaign, requests, ending)
        except Exception as error:
            _report(error)

    # Judging runs beside this thread, so that the end of stdin stops it at once.
    threading.Thread(target=_listen, args=(requests, closed), daemon=True).start()
    threading.Thread(target=serve, daemon=True).start()
    while not closed.wait(CHECKPOINT_SECONDS):
        signer.checkpoint(reader)
    signer.checkpoint(reader)
    ending.close()


if __name__ == "__main__":
    try:
        main(Home(Path(sys.argv[1])), sys.argv[2] if len(sys.argv) > 2 else None)
    except CotensorError as failure:
        _report(failure)
    os._exit(0)
