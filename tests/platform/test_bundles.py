"""Export, audit and load, on one real design of three wired layers."""

import base64
import json
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx2
import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

import cotensor as api
from cotensor.bundles import commands, writing
from cotensor.campaigns import Campaigns
from cotensor.client import Client, NewDeployment, NewReview
from cotensor.designs import function_for
from cotensor.execution import embedded
from cotensor.execution.verifier_process import release
from cotensor.service.service import Service
from cotensor_store import attestation
from cotensor_store.home import Home
from cotensor_store.trust import trusted
from cotensor_store.writer import Writer
from cotensor_tools.runtime import host
from cotensor_verifiers.signing import Signer
from cotensor_world.records import Opened, Release, Role, Verdict
from cotensor_world.values import digest
from support.bundles import CHECK, Caller, approved, contents, draft, wired, wired_call
from support.cli import cotensor, cotensor_json
from support.server import serving

pytestmark = pytest.mark.xdist_group("bundles")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """`before` is the home as it was before the export."""
    folder = tmp_path_factory.mktemp("shipped")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("COTENSOR_DATABASE_URL", "COTENSOR_BROKER_URL", "COTENSOR_SERVER"):
            patch.delenv(name, raising=False)
        patch.setenv("COTENSOR_HOME", str(home := folder / "home"))
        design = approved(home, wired("cpu"), CHECK)
        shutil.copytree(home, folder / "before")
        assert f"Wrote design {design}" in cotensor("export", design[:6], folder / "a bundle").stdout
    key = Home(home).public_key
    return SimpleNamespace(design=design, home=home, before=folder / "before", bundle=folder / "a bundle", key=key)


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original.bundle, tmp_path / "bundle")


@pytest.fixture
def campaigns(original, home):
    with Campaigns(Home(shutil.copytree(original.home, home))) as opened:
        yield opened


def test_a_bundle_runs_with_no_ledger_and_no_compiler(original, bundle, home):
    function = api.load(bundle, trust=original.key)
    shutil.rmtree(bundle)  # what runs is what was checked, whatever becomes of the folder
    for n in (16, 1, 37):
        arguments, expected = wired_call(n)
        found, twice = function(*arguments)
        assert np.array_equal([found, twice], expected) and twice is arguments[-1]
    assert function.design == original.design and not Home(home).ledger.exists()
    with pytest.raises(api.GuardError, match="41"):
        function(*wired_call(41)[0])
    with pytest.raises(api.GuardError, match="from -9 to 8"):
        function(arguments[0], arguments[1] + 9, *arguments[2:])

    script = "import cotensor, sys; cotensor.load(*sys.argv[1:]); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, original.bundle, original.key], text=True)
    heavy = ("sqlalchemy", "islpy", "langgraph", "scipy", "cotensor_tools.compilers", "cotensor_world.lowering")
    assert "cotensor_tools.runtime.kernel" in printed.split() and not set(heavy) & set(printed.split())


def test_one_layer_can_be_loaded(original):
    ones = np.ones((3, 8), np.float32)
    assert (api.load(original.bundle, original.key, "again")(ones.copy(), ones) == 2).all()
    with pytest.raises(api.InputError, match="Did you mean 'again'"):
        api.load(original.bundle, original.key, "agian")


def test_a_c_program_links_the_bundle_and_its_guard_refuses_before_any_write(bundle, tmp_path):
    call = Caller(bundle, tmp_path)
    for n in (16, 37):
        arguments, expected = wired_call(n)
        found = np.zeros((n, 8), np.float32)
        assert call(arguments, [found], [n]) == 0
        assert np.array_equal([found, arguments[-1]], expected)
    assert call([found, arguments[-1]], [], [37], layer="_again") == 0 and np.array_equal(found, sum(expected))

    (table, rows, gain, total), _ = wired_call(37)
    found[...] = 0
    assert call([table, rows, gain, total], [found], [41]) == -1
    assert call([table, rows, 4.5, total], [found], [37]) == -2
    assert call([table, rows, gain, total], [found], [37], scratch="needed - 1") == -5
    assert (total == 1).all() and not found.any()
    assert call([table, rows + 9, gain, total], [found], [37]) == -6

    header = (bundle / "design.h").read_text()
    subprocess.run(["c++", "-std=c++11", "-Wall", "-Werror", "-fsyntax-only", "-xc++", bundle / "design.h"], check=True)
    (bundle / "design.h").write_text(header.replace("NULL\n};", '"unheard_of", NULL\n};'))
    assert call([table, rows, gain, total], [found], [37]) == -8
    (bundle / "design.h").write_text(header)
    with next(bundle.glob("kernels/*.so")).open("ab") as library:
        library.write(b"\0")
    assert call([table, rows, gain, total], [found], [37]) == -7


def test_the_statement_verifies_by_the_dsse_and_in_toto_specifications(original):
    files = contents(original.bundle)
    envelope = json.loads(files.pop("statement.dsse.json"))
    kind, payload = envelope["payloadType"], base64.b64decode(envelope["payload"])
    message = f"DSSEv1 {len(kind)} {kind} {len(payload)} ".encode() + payload
    load_pem_public_key(original.key.read_bytes()).verify(base64.b64decode(envelope["signatures"][0]["sig"]), message)
    statement = json.loads(payload)
    assert (kind, statement["_type"]) == ("application/vnd.in-toto+json", "https://in-toto.io/Statement/v1")
    assert {s["name"]: s["digest"]["sha256"] for s in statement["subject"]} == {n: digest(c) for n, c in files.items()}
    assert (statement["predicate"]["format"], statement["predicate"]["design"]) == (1, original.design)

    evidence = {name[9:-5]: json.loads(text) for name, text in files.items() if name.startswith("evidence/")}
    builds = json.loads(evidence["verdict"]["payload"])["builds"].values()
    shipped = {digest(content) for name, content in files.items() if name.startswith("kernels/")}
    assert {built[part] for built in builds for part in ("source", "binary")} == shipped
    claims = {claim["name"]: claim for claim in evidence["claims"]["claims"]}
    assert {claims[claim["moved_to"] or name]["result"] for name, claim in claims.items()} == {"pass"}
    assert (evidence["review"][0]["reason"], evidence["imports"][0]["finding"]) == ("fine", CHECK.description)
    assert evidence["contract"]["name"] == "2 steps */"
    assert b"order:\n  table: f32[9, 8]\n  rows: i32[n]\n  gain: f32, at least 0, at most 4\n" in files["README.txt"]


def test_packing_again_gives_the_same_bytes_and_a_server_hands_them_out(original, home, tmp_path, monkeypatch):
    shutil.copytree(original.before, home)
    with serving(home) as served, Client(served.url, token := served.token("vi", "viewer")) as client:
        monkeypatch.setenv("COTENSOR_TOKEN", token)
        cotensor("export", original.design, tmp_path / "fetched", "--server", served.url)
        assert contents(tmp_path / "fetched") == contents(original.bundle)
        monkeypatch.setattr(embedded, "release", None)  # the ledger has it now
        assert client.export(original.design).files == {n: digest(c) for n, c in contents(original.bundle).items()}
        assert sum(isinstance(event.record, Release) for event in client.events(limit=500).items) == 1
        assert client.campaign(original.design).imports == (CHECK.description,)
        session = httpx2.get(f"{served.url}/sign-in?token={token}", trust_env=False).cookies
        for path in (f"campaigns/{client.campaign(original.design).campaign}", f"designs/{original.design}"):
            assert (
                "agrees with Block&lt;b&gt; (PyTorch)"
                in httpx2.get(f"{served.url}/{path}", cookies=session, trust_env=False).text
            )
    assert cotensor_json("audit")["ok"] and CHECK.description in cotensor("show", original.design).stdout


def test_every_changed_missing_or_added_file_is_refused(original, bundle):
    def refused(words):
        with pytest.raises(api.CotensorError, match=words) as refusal:
            api.load(bundle, original.key)
        assert refusal.value.exit_code == 1

    for name, content in contents(bundle).items():
        middle = len(content) // 2
        for changed in (content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :], content + b"\n"):
            (bundle / name).write_bytes(changed)
            refused(f"{name} was changed")
        (bundle / name).unlink()
        refused(f"{name} is missing")
        (bundle / name).write_bytes(content)
    envelope = (bundle / attestation.ENVELOPE).read_bytes()
    for at in (*range(80), *range(len(envelope) - 190, len(envelope))):  # all that the signature does not cover
        (bundle / attestation.ENVELOPE).write_bytes(envelope[:at] + bytes([envelope[at] ^ 1]) + envelope[at + 1 :])
        refused("was changed|not trusted")
    (bundle / attestation.ENVELOPE).write_bytes(envelope)
    (bundle / "kernels" / "extra.so").touch()
    refused("'kernels/extra.so' was added")
    found = cotensor_json("audit", bundle, "--trust", original.key, code=1)
    assert found == {"ok": False, "intact": False, "problems": ["'kernels/extra.so' was added"]}


def test_only_a_key_that_the_user_trusts_counts(original, bundle, home, tmp_path):
    Signer(Home(home))
    assert "is not trusted" in cotensor("audit", bundle, code=1).stdout
    with pytest.raises(api.CotensorError, match="not trusted"):
        api.load(bundle, Home(home).public_key)
    pem = original.key.read_text()
    (saved := tmp_path / "key.txt").write_bytes(f"Our key:\n  {pem}".replace("\n", "\r\n  ").encode("utf-16"))
    assert api.load(bundle, saved).design == api.load(bundle, pem).design == original.design
    cotensor("key", "trust", saved)
    report = cotensor_json("audit", bundle)
    assert report["ok"] and api.load(bundle).design == api.load(bundle, report["key"]).design == report["design"]

    with pytest.raises(api.InputError, match="inside the bundle"):
        api.load(bundle, shutil.copy(original.key, bundle))
    with pytest.raises(api.InputError, match="private key"):
        api.load(original.bundle, Home(home).signing_key)
    assert "no such folder" in cotensor("audit", tmp_path / "nowhere", code=2).stderr


def test_a_later_format_a_missing_library_and_a_lesser_processor_are_refused(original, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(api.UnavailableError, match="cannot be loaded: libabsent"):
        patch.setattr(host.ctypes, "CDLL", lambda _, load=host.ctypes.CDLL: load("libabsent.so.1"))
        api.load(original.bundle, original.key)
    with monkeypatch.context() as patch, pytest.raises(api.UnavailableError, match="its format is 1, and"):
        patch.setattr(attestation, "FORMAT", 0)
        api.load(original.bundle, original.key)
    monkeypatch.setattr(host, "processor", lambda: ("an old one", frozenset(["i386"])))
    with pytest.raises(api.UnavailableError, match="which this device does not run"):
        api.load(original.bundle, original.key)
    assert [commands.audit(original.bundle, str(original.key), anywhere, False) for anywhere in (False, True)] == [3, 0]


def test_export_changes_nothing_that_a_folder_holds(original, bundle, tmp_path):
    files = contents(bundle)
    (bundle / "design.h").unlink()
    writing.write(bundle, files)
    assert contents(bundle) == files
    for name in ("design.h", "notes.txt"):
        (folder := tmp_path / name[:5]).mkdir()
        (folder / name).write_text("mine")
        with pytest.raises(api.InputError, match=f"already holds '{name}'"):
            writing.write(folder, files)
        with pytest.raises(api.InputError, match="cannot be written"):
            writing.write(folder / name, files)
        assert contents(folder) == {name: b"mine"}
    with pytest.raises(api.InputError, match="too long"):
        writing.write(tmp_path / "new" / "deep", files | {"z" * 300: b""})
    with pytest.raises(api.CotensorError, match="cannot have a file named"):
        writing.write(tmp_path / "new", {"../outside": b""})
    assert not (tmp_path / "new").exists()


def test_only_a_current_approval_lets_a_design_out(original, campaigns, monkeypatch, tmp_path):
    session, design = Service(campaigns).local(), original.design
    history = campaigns.reader.history(name := campaigns.reader.resolve(design))

    def refusal(named=design):
        with pytest.raises(api.CotensorError) as refused:
            session.export(named)
        return refused.value.code

    def judge(campaign, **changes):
        judgement = history.judgements[0].model_copy(update={"campaign": campaign, **changes})
        Writer(campaigns.database, Role.VERIFIER).append(
            campaign, [Verdict(signed=Signer(campaigns.home).sign(judgement))]
        )

    Writer(campaigns.database, Role.OWNER).append("abc123", [Opened(contract=history.contract), history.started])
    Writer(campaigns.database, Role.AGENT).append("abc123", list(history.proposals.values()))
    judge("abc123")
    assert refusal("abc123") == "unreviewed"
    with monkeypatch.context() as patch:
        patch.setattr(campaigns, "versions", lambda _: {"compiler": "a newer one"})
        assert refusal() == "stale"
    session.review(design, NewReview(decision="revoke", reason="NaNs"))
    assert "was revoked by" in cotensor("export", design, tmp_path / "out", code=1).stderr
    assert not (tmp_path / "out").exists()
    with pytest.raises(api.CotensorError, match="revoked"):  # a verifier takes nobody's word for it
        release(campaigns.database, name, design, bool)
    session.review(design, NewReview(decision="approve", reason="mended"))
    judge(name, seed=1)
    assert refusal() == "lapsed"


def test_a_bundle_is_signed_by_the_key_that_signs_now(original, campaigns):
    Signer(campaigns.home).rotate()
    found = Service(campaigns).local().export(original.design)
    old = attestation.unsealed((original.bundle / attestation.ENVELOPE).read_bytes(), trusted(campaigns.home))[1]
    assert {old, found.key} == trusted(campaigns.home).keys() and old != found.key


def test_optimize_prefers_the_deployed_design_while_it_is_approved(original, campaigns, monkeypatch):
    session, asked = Service(campaigns).local(), draft(wired("cpu").model_copy(update={"seed": 7}))
    stricter = draft(asked.contract.model_copy(update={"deterministic": True}))

    def searches(draft):
        with pytest.raises(SystemExit):
            function_for(draft)

    monkeypatch.setattr(Campaigns, "run", lambda *_: sys.exit())
    session.deploy(original.design, NewDeployment(device="another host"))
    searches(asked)
    for device in (socket.gethostname(), None):
        session.rollback(original.design, NewDeployment())
        session.deploy(original.design, NewDeployment(device=device))
        arguments, expected = wired_call(5)
        assert np.array_equal((function := function_for(asked))(*arguments), expected)
        assert function.design == original.design
    searches(stricter)
    session.review(original.design, NewReview(decision="revoke", reason="NaNs"))
    with pytest.warns(RuntimeWarning, match="is passed over, as design .* was revoked"):
        searches(asked)
