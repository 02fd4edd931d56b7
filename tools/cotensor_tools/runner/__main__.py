"""The runner process: pickled requests on stdin, and a line of JSON for each on stdout."""

import json
import os
import pickle
import sys
import threading
import time

from cotensor_tools.runner.service import Service
from cotensor_world.errors import UnavailableError
from cotensor_world.values import Value


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, args=(int(sys.argv[2]),), daemon=True).start()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a kernel prints must not pass for a reply
    service = Service(sys.argv[1])
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        reply: dict[str, object]
        try:
            result = getattr(service, method)(*arguments)
            reply = {"result": result.model_dump(mode="json") if isinstance(result, Value) else result}
        except UnavailableError as error:
            reply = {"unavailable": [error.cause, error.remedy]}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}", "transient": isinstance(error, MemoryError)}
        print(json.dumps(reply), file=replies, flush=True)


main()
os._exit(0)
