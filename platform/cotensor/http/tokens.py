"""What the token commands do."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import closing

from cotensor.service.access import AccessRole
from cotensor_store.database import Database
from cotensor_store.tables import TokenRow
from cotensor_store.tokens import Tokens
from cotensor_world.errors import InputError, excerpt, suggest

SIGN_IN, _NAME_LENGTH = "/sign-in", 64


def sign_in_path(secret: str) -> str:
    return f"{SIGN_IN}?token={secret}"


def _fields(row: TokenRow) -> dict[str, object]:
    return {"id": row.id, "user": row.user, "roles": row.roles.split(), "created": row.created, "revoked": row.revoked}


def create(user: str, roles: Sequence[str], as_json: bool) -> None:
    if not 0 < len(user) <= _NAME_LENGTH or not user.isprintable() or " " in user:
        remedy = f"Use up to {_NAME_LENGTH} printable characters, and no spaces"
        raise InputError(f"{excerpt(user)} cannot be a user's name", remedy)
    known = [role.value for role in AccessRole]
    for role in roles:
        if role not in known:
            raise InputError(f"there is no role {excerpt(role)}", suggest(role, known))
    with closing(Database.default()) as database:
        row, secret = Tokens(database).create(user, roles)
    if as_json:
        print(json.dumps(_fields(row) | {"token": secret, "sign_in": sign_in_path(secret)}, indent=2))
    else:
        print(f"Token {row.id} is for {user}, as {' and '.join(row.roles.split())}. It is not shown again.")
        print(f"Token:   {secret}\nSign in: the server's URL, then {sign_in_path(secret)}")


def show_all(as_json: bool) -> None:
    with closing(Database.default()) as database:
        rows = Tokens(database).all()
    if as_json:
        print(json.dumps({"tokens": [_fields(row) for row in rows]}, indent=2))
        return
    if not rows:
        print("There are no tokens. To make one: cotensor token create USER --role ROLE")
    for row in rows:
        made, user = time.strftime("%Y-%m-%d %H:%M", time.localtime(row.created)), row.user
        width = max(len(other.user) for other in rows)
        print(f"{row.id}  {made}  {user:{width}}  {row.roles.replace(' ', ', ')}{'  (revoked)' * row.revoked}")


def revoke(name: str, as_json: bool) -> None:
    with closing(Database.default()) as database:
        row = Tokens(database).revoke(name) if re.fullmatch("[0-9a-f]+", name) else None
    if row is None:  # the argument is not quoted, as it may well be the secret
        raise InputError("no token has this id", "See cotensor token list", code="not_found")
    print(json.dumps(_fields(row), indent=2) if as_json else f"Token {row.id} of {row.user} is revoked.")
