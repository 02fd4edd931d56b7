import os
import shutil

import pytest

from cotensor_store.audit import audit
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_store.trust import Checkpoint, own_key, read_checkpoint, trusted, verified
from cotensor_store.writer import Writer
from cotensor_verifiers.signing import Signer
from cotensor_world.records import CancelRequested, Role
from support.ledgers import fill, verdict

STATEMENT = Checkpoint(size=1, head="h")
MISSING = ["the checkpoint is missing, so a cut-off tail could not be seen"]


def test_rotation_keeps_old_verdicts_and_reaches_a_running_signer(connect):
    database = fill(connect())
    home, running = database.home, Signer(database.home)
    old = own_key(home)
    Signer(home).rotate()
    Writer(database, Role.VERIFIER).append("abc123", [new := verdict(running, "other")])
    assert old != new.signed.key == own_key(home) and trusted(home).keys() == {old, new.signed.key}
    assert (audit(database).problems, audit(database).signed) == ([], 8)
    (home.trusted_keys / f"{old}.pub").unlink()
    assert audit(database).problems == ["the verdict in event 8 is not signed by a trusted key"]


@pytest.mark.parametrize("steps", range(4))
def test_a_crash_during_rotation_leaves_the_named_key_signing(home, monkeypatch, steps):
    signer, left, replace = Signer(home := Home(home)), iter(range(steps)), os.replace

    def crash(*paths):
        if next(left, None) is None:
            raise KeyboardInterrupt
        replace(*paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", crash)
        signer.rotate()
    named = own_key(home)
    for signed in (signer.sign(STATEMENT), Signer(home).sign(STATEMENT)):
        assert signed.key == named == own_key(home) and verified(home, signed, Checkpoint)


def test_a_key_counts_for_what_its_file_holds_now(home, tmp_path):
    signed = Signer(home := Home(home)).sign(STATEMENT)
    Signer(other := Home(tmp_path / "other"))
    shutil.copy(usual := home.trusted_keys / f"{signed.key}.pub", renamed := home.trusted_keys / "renamed.pub")
    shutil.copy(other.public_key, usual)
    assert verified(home, signed, Checkpoint) == STATEMENT
    renamed.unlink()
    assert verified(home, signed, Checkpoint) is None


def test_a_deleted_checkpoint_is_found_and_never_signed_over(database):
    home = database.home
    home.checkpoint.unlink()
    for change in (lambda: None, lambda: Signer(home).rotate(), home.signing_key.unlink):
        change()
        Signer(home).checkpoint(Reader(database))
        assert audit(database).problems == MISSING


def test_on_sqlite_deleting_the_key_as_well_does_not_hide_it(connect):
    database = fill(connect())
    database.home.checkpoint.unlink()
    shutil.rmtree(database.home.signing_key.parent)
    assert audit(database).problems == MISSING
    Signer(database.home).checkpoint(Reader(database))
    assert audit(database).problems == MISSING


def test_a_new_verifier_begins_on_a_ledger_with_the_verdicts_of_others(postgres, connect, tmp_path):
    first = fill(connect(postgres.database()))
    shutil.copytree(first.home.trusted_keys, tmp_path / "second" / "trusted")
    second = connect(first.url, tmp_path / "second")
    assert audit(second).problems == []
    signer = Signer(second.home)
    assert audit(second).problems == []
    signer.checkpoint(Reader(second))
    Writer(first, Role.OWNER).append("abc123", [CancelRequested()])
    signer.checkpoint(Reader(second))
    assert read_checkpoint(second.home).size == 9
