import gzip
import shutil
import threading

import pytest

from cotensor_store import archive, copying
from cotensor_store.audit import audit
from cotensor_store.reader import Reader
from cotensor_store.tokens import Tokens
from cotensor_store.trust import own_key
from cotensor_store.writer import Writer
from cotensor_verifiers.signing import Signer
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.records import CancelRequested, Opened, Role
from support.ledgers import CONTRACT, contents, fill


def restore(database, path):
    return copying.restore(database, path, archive.read(path))


def test_a_backup_restores_into_the_other_back_end(database, postgres, connect, tmp_path):
    secret = Tokens(database).create("ada", ["owner"])[1]
    path = tmp_path / "backup"
    assert copying.backup(database, path) == 8
    private = database.home.signing_key.read_bytes().splitlines()[1]
    assert path.stat().st_mode & 0o777 == 0o600 and private not in gzip.decompress(path.read_bytes())
    copy = connect(None if database.url else postgres.database(), tmp_path / "new")
    assert restore(copy, path) == ([own_key(database.home)], [own_key(database.home)], False)
    assert contents(copy) == contents(database) and Tokens(copy).find(secret)
    assert (audit(copy).problems, audit(copy).signed) == ([], 8)
    with pytest.raises(CotensorError, match="not empty"):
        restore(copy, path)
    with pytest.raises(InputError, match="already there"):
        copying.backup(database, path)


def test_a_backup_is_consistent_while_campaigns_run(database, connect, tmp_path):
    stop = threading.Event()

    def write():
        while not stop.is_set():
            name = f"{Reader(database).head().size:x}"
            Writer(database, Role.OWNER).append(name, [Opened(contract=CONTRACT)])

    (writer := threading.Thread(target=write)).start()
    try:
        for number in range(4):
            copying.backup(database, tmp_path / f"{number}")
    finally:
        stop.set()
        writer.join()
    for number in range(4):
        restore(copy := connect(None, tmp_path / f"home{number}"), tmp_path / f"{number}")
        assert audit(copy).problems == []


def test_a_damaged_backup_changes_nothing(empty, connect, tmp_path):
    copying.backup(fill(connect(None, tmp_path / "source")), path := tmp_path / "backup")
    whole = path.read_bytes()
    plain, middle = gzip.decompress(whole), len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    repacked = map(gzip.compress, (plain[:-4], plain[:-30], plain.replace(b'"hash"', b'"hush"'), b"other"))
    for content in (b"", b"text", whole[:middle], whole[:-1], flipped, *repacked):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            restore(empty, path)
    assert not contents(empty) and not empty.home.trusted_keys.exists() and not empty.home.checkpoint.exists()


def test_a_newer_checkpoint_outlives_a_restore_until_the_loss_is_accepted(connect, postgres, tmp_path):
    database = fill(connect())
    copying.backup(database, path := tmp_path / "backup")
    Writer(database, Role.OWNER).append("abc123", [CancelRequested()])
    (signer := Signer(database.home)).checkpoint(Reader(database))
    with pytest.raises(CotensorError, match="nothing to accept"):
        copying.accept_loss(database)
    copy = connect(postgres.database())
    assert restore(copy, path).behind
    signer.checkpoint(Reader(copy))
    assert audit(copy).problems == ["the ledger is cut off: it ends at event 8, and 9 were signed"]
    assert copying.accept_loss(copy).exists()
    signer.checkpoint(Reader(copy))
    assert (audit(copy).problems, audit(copy).signed) == ([], 8)


def test_a_backup_from_a_home_without_a_checkpoint_can_be_carried_on(postgres, connect, tmp_path):
    shared = fill(connect(postgres.database()))
    shutil.copytree(shared.home.trusted_keys, tmp_path / "server" / "trusted")
    copying.backup(connect(shared.url, tmp_path / "server"), path := tmp_path / "backup")
    restore(copy := connect(None, tmp_path / "new"), path)
    assert audit(copy).problems == []
    Signer(copy.home).checkpoint(Reader(copy))
    assert audit(copy).signed == 8


def test_a_move_is_all_or_nothing(connect, postgres):
    source, target = fill(connect()), connect(postgres.database())
    with source.locks.hold("campaign"), pytest.raises(CotensorError, match="in use"):
        copying.move(source, target)
    with source.session(writes=True) as session:
        session.connection().exec_driver_sql("DROP TRIGGER events_no_delete")
        session.connection().exec_driver_sql("DELETE FROM events WHERE sequence = 7")
    with pytest.raises(CotensorError, match="gap"):
        copying.move(source, target)
    assert (audit(target).events, audit(target).blobs) == (0, 0)
