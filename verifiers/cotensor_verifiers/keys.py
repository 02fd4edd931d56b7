"""`python -m cotensor_verifiers.keys HOME make|rotate`, so that the command line never loads the private key.

If it fails, it prints the cause, the remedy and the file as a JSON list.
"""

import json
import sys
from pathlib import Path

from cotensor_store.home import Home
from cotensor_verifiers.signing import Signer
from cotensor_world.errors import CotensorError

if __name__ == "__main__":
    try:
        signer = Signer(Home(Path(sys.argv[1])))
        if sys.argv[2] == "rotate":
            signer.rotate()
    except CotensorError as error:
        print(json.dumps([error.cause, error.remedy, error.file]))
        sys.exit(1)
