"""What the commands on verifiers' keys do. The private key never enters this process."""

import json
import subprocess
import sys

from cotensor_store import trust as store
from cotensor_store.home import Home
from cotensor_world.errors import CotensorError, UnavailableError


def _as_verifier(home: Home, action: str) -> None:
    command = [sys.executable, "-P", "-m", "cotensor_verifiers.keys", str(home.root), action]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode and done.stdout:
        cause, remedy, file = json.loads(done.stdout)
        raise UnavailableError(cause, remedy, file=file)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise UnavailableError(f"the verifier process ended: {last}", "Try again")


def _print_own(home: Home, as_json: bool) -> None:
    pem = home.public_key.read_text()
    print(json.dumps({"key": store.own_key(home), "pem": pem}, indent=2) if as_json else pem.strip())


def show(as_json: bool) -> None:
    _as_verifier(home := Home.default(), "make")
    _print_own(home, as_json)


def rotate(as_json: bool) -> None:
    if (old := store.own_key(home := Home.default())) is None:
        remedy = "Run this on a verifier's machine, or make a key with cotensor key show"
        raise CotensorError("this home has no signing key", remedy, file=str(home.root))
    _as_verifier(home, "rotate")
    print(
        f"Key {store.own_key(home)} now signs here, and {old} is still trusted. "
        "A server with another home counts new verdicts once it has been given this one with cotensor key trust.",
        file=sys.stderr,
    )
    _print_own(home, as_json)


def trust(file: str, as_json: bool) -> None:
    home, keys = Home.default(), store.read_keys(file)
    with home.locked("key"):
        added = [(name, store.trust(home, key)) for name, key in keys.items()]
    if as_json:
        print(json.dumps({"keys": [{"key": name, "new": new} for name, new in added]}, indent=2))
    else:
        print(*(f"Key {name} {'is now' if new else 'was already'} trusted." for name, new in added), sep="\n")


def list_trusted(as_json: bool) -> None:
    home = Home.default()
    names, own = sorted(store.trusted(home)), store.own_key(home)
    if as_json:
        print(json.dumps({"keys": [{"key": name, "signs_here": name == own} for name in names]}, indent=2))
    elif names:
        print(*(f"{name}  signs here" if name == own else name for name in names), sep="\n")
    else:
        print("No key is trusted yet.")
