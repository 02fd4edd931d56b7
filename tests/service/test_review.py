"""Reviews, on copies of one real campaign's home."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cotensor.campaigns import Campaigns
from cotensor.cli import app
from cotensor.service.access import AccessRole, Principal
from cotensor.service.api import settle
from cotensor.service.messages import NewCampaign, NewProposal, NewReview, NewVerdictRequest
from cotensor.service.service import Service
from cotensor_store.home import Home
from cotensor_store.trust import read_checkpoint
from cotensor_store.writer import Writer
from cotensor_ui.dossier import compile_dossier
from cotensor_verifiers.signing import Signer
from cotensor_world.errors import CotensorError
from cotensor_world.obligations.kernels import DETERMINISM
from cotensor_world.records import Opened, Result, Role, Verdict
from cotensor_world.targets import TARGETS
from support.cli import cotensor
from support.regions import campaign
from support.server import serving

FILE = campaign(
    {"x": {"type": "f32[n]", "min": -4, "max": 4}},
    "y = x * x + 1\nz = x + 2",
    outputs={"y": "f32", "z": "f32"},
    dims={"n": {"max": 512}},
    shapes=[{"n": 256}, {"n": 16}],
    target="cpu",
    search="external",
    space={"threads": 1},
    tolerance={"y": {"rtol": 0.001, "atol": 0.25}},
)


def person(user):
    return Principal(user, frozenset(AccessRole))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """This user's campaign, with one admitted design, which `ann` proposed."""
    folder = tmp_path_factory.mktemp("review")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("COTENSOR_DATABASE_URL", "COTENSOR_BROKER_URL"):
            patch.delenv(name, raising=False)
        with Campaigns(Home(folder / "home")) as campaigns, (service := Service(campaigns)).conducting():
            owner = service.local()
            name = owner.create(NewCampaign(campaign=FILE)).campaign
            settle(owner, name, 120)
            service.session(person("ann")).propose(name, NewProposal())
            settle(owner, name, 120)
            owner.request_verdict(name, NewVerdictRequest())
            assert settle(owner, name, 120).status == "admitted"
    return folder / "home"


class Ledger:
    def __init__(self, campaigns):
        self.campaigns, self.service = campaigns, Service(campaigns)
        (self.campaign,) = (row.id for row in campaigns.reader.campaigns())
        self.history = campaigns.reader.history(self.campaign)
        (self.judgement,) = self.history.judgements
        self.design = self.judgement.design

    def decide(self, decision, user="rita", reason="read it", design=None, key=None, **rest):
        request = NewReview(decision=decision, reason=reason, **rest)
        return self.service.session(person(user)).review(design or self.design, request, key=key)

    def refusal(self, *arguments, **keywords):
        head = self.campaigns.reader.head()
        with pytest.raises(CotensorError) as caught:
            self.decide(*arguments, **keywords)
        assert self.campaigns.reader.head() == head
        return caught.value

    def dossier(self):
        return self.service.local().dossier(self.design)

    def standing(self):
        review = self.dossier().design.review
        assert self.service.local().campaign(self.campaign).reviews == {self.design: review}
        return review.standing, *review.why_lapsed

    def judge_again(self, **changes):
        """As the verifier would, with its key."""
        signed = Signer(self.campaigns.home).sign(self.judgement.model_copy(update=changes))
        Writer(self.campaigns.database, Role.VERIFIER).append(self.campaign, [Verdict(signed=signed)])


@pytest.fixture
def ledger(original, home):
    shutil.copytree(original, home)
    with Campaigns(Home(home)) as campaigns:
        yield Ledger(campaigns)


def test_a_dossier_says_what_the_design_rests_on(ledger):
    found = ledger.service.local().dossier(ledger.campaign[:6])
    assert (found.design.id, found.author, found.design.review.standing) == (ledger.design, "user:ann", "unreviewed")
    assert "0.25 + 0.001 * |exact|" in found.tolerances["y"] and "derived" in found.tolerances["z"]
    assert {"n=256", "n=16", "n=1"} <= set(found.tested_shapes)
    assumed = "\n".join(found.assumptions)
    for words in ("n is 1 to 512", "x is at least -4 and at most 4", ledger.judgement.device.name, "verifier", "tests"):
        assert words in assumed
    assert any("NaN" in line for line in found.not_checked) and not found.obstacles
    assert found.worst_shape.metrics["speedup"].value == min(s.metrics["speedup"].value for s in found.design.shapes)


def test_the_last_decision_stands_and_all_are_kept(ledger):
    assert "no approval" in ledger.refusal("revoke").cause
    steps = [("approve", "approved"), ("revoke", "revoked"), ("reject", "rejected"), ("approve", "approved")]
    for decision, standing in steps:
        assert ledger.decide(decision, reason=f"to {decision}").design.review.standing == standing
        assert ledger.service.local().campaign(ledger.campaign).designs[0].review.standing == standing
        assert decision == "approve" or "no approval" in ledger.refusal("revoke").cause
    made = [(d.decision, d.reviewer, d.reason, d.own) for d in ledger.dossier().decisions]
    assert made == [(decision, "rita", f"to {decision}", False) for decision, _ in steps]


def test_a_blank_reason_an_unknown_id_and_an_old_binding_are_refused(ledger):
    assert ledger.refusal("approve", reason=" \n\u200b").key == ("reason",)
    assert ledger.refusal("approve", design="0" * 16).code == "not_found"
    read = ledger.dossier().binding
    ledger.judge_again(seed=1)
    assert ledger.refusal("approve", binding=read).code == "changed"
    assert ledger.decide("approve", binding=ledger.dossier().binding).design.review.standing == "approved"


def test_a_repeated_request_is_recorded_once(ledger):
    ledger.decide("approve", key="first")
    ledger.decide("revoke", key="second")
    ledger.decide("revoke", key="second")
    again = ledger.decide("approve", key="first")
    assert (again.design.review.standing, len(again.decisions)) == ("revoked", 2)
    assert ledger.refusal("reject", key="first").code == "key_reused"


@pytest.mark.parametrize("result", [Result.FAIL, Result.INCONCLUSIVE])
def test_a_design_that_is_not_admitted_can_only_be_rejected(ledger, result):
    first, *others = ledger.judgement.claims
    ledger.judge_again(claims=(first.model_copy(update={"result": result}), *others))
    assert "cannot be approved" in ledger.refusal("approve").cause
    assert ledger.decide("reject").design.review.standing == "rejected"


def test_an_admitted_design_that_a_faster_one_beats_can_be_approved(ledger):
    proposal = ledger.history.proposals[ledger.judgement.candidate]
    other = type(proposal.candidate)(shared={}, variants=proposal.candidate.variants, fallbacks=())
    agent = Writer(ledger.campaigns.database, Role.AGENT)
    agent.append(ledger.campaign, [proposal.model_copy(update={"candidate": other})])
    faster = ledger.judgement.metrics["latency"].model_copy(update={"value": 1e-12})
    ledger.judge_again(candidate=other.id, metrics=ledger.judgement.metrics | {"latency": faster})
    assert ledger.service.local().dossier(ledger.campaign).design.candidate == other.id
    ledger.decide("approve")
    assert ledger.standing() == ("approved",)


def test_only_a_single_user_approves_their_own(ledger):
    me = ledger.campaigns.user
    ledger.service.tokens.create(me, ["owner"])
    assert ledger.decide("approve", me).decisions[-1].own
    assert ledger.refusal("approve", "ann").code == "forbidden"
    token, _ = ledger.service.tokens.create("vic", ["viewer"])
    assert ledger.refusal("approve", me).code == "forbidden"
    assert ledger.decide("revoke", me).decisions[-1].own and ledger.decide("reject", "ann").decisions[-1].own
    ledger.service.tokens.revoke(token.id)
    assert ledger.decide("approve", me).design.review.standing == "approved"
    theirs = Opened(contract=ledger.history.contract, owner="olga")
    Writer(ledger.campaigns.database, Role.OWNER).append("f" * 12, [theirs])
    assert ledger.refusal("approve", me).code == "forbidden"


def test_an_approval_lapses_with_a_new_verdict_or_binary(ledger):
    ledger.decide("approve")
    ledger.judge_again(seed=1)
    assert ledger.standing() == ("lapsed", "the evidence has changed")
    ledger.decide("approve")
    rebuilt = {name: build.model_copy(update={"binary": "0" * 64}) for name, build in ledger.judgement.builds.items()}
    ledger.judge_again(seed=1, builds=rebuilt)
    assert ledger.standing() == ("lapsed", "the design has changed", "the evidence has changed")
    assert ledger.decide("revoke").design.review.standing == "revoked"


def test_an_approval_lapses_when_the_target_demands_more(ledger, monkeypatch):
    ledger.decide("approve")
    cpu = TARGETS["cpu"]
    monkeypatch.setitem(TARGETS, "cpu", replace(cpu, obligations=lambda *c: (*cpu.obligations(*c), DETERMINISM)))
    assert ledger.standing() == ("lapsed", "the policy has changed")
    assert "not judged on deterministic" in ledger.refusal("approve").cause


def test_the_policy_digest_covers_the_tolerances_the_limits_and_the_policy(ledger):
    contract, bound = ledger.history.contract, ledger.judgement.metrics["latency"]
    changes = [
        {},
        {"tolerance": {}},
        {"limits": {"latency": bound}},
        {"limits": {"latency": bound.times(2)}},
        {"policy": contract.policy.model_copy(update={"foreign": True})},
    ]
    histories = (replace(ledger.history, contract=contract.model_copy(update=change)) for change in changes)
    assert len({compile_dossier(h, ledger.judgement, {}).binding.policy for h in histories}) == len(changes)


def test_a_decision_lapses_when_its_verdict_goes_stale(ledger, tmp_path, monkeypatch):
    ledger.decide("approve")
    (newer := tmp_path / "cc").write_text('#!/bin/sh\n[ "$1" = --version ] && echo "cc 99" || exec cc "$@"\n')
    newer.chmod(0o755)
    monkeypatch.setenv("CC", str(newer))
    done = cotensor("approve", ledger.design, "--reason", "again", code=1)
    assert "Lapsed: the compiler changed" in done.stdout and "cotensor recheck" in done.stderr


def test_a_stale_design_can_be_rejected(ledger, monkeypatch):
    ledger.decide("reject")
    monkeypatch.setattr(ledger.campaigns, "versions", lambda _: ledger.judgement.versions | {"verifier": "newer"})
    assert ledger.standing()[0] == "lapsed"
    ledger.decide("reject")
    assert ledger.standing() == ("rejected",)


def test_an_approval_lapses_when_its_key_is_no_longer_trusted(ledger):
    ledger.decide("approve")
    shutil.rmtree(ledger.campaigns.home.trusted_keys)
    assert ledger.standing() == ("lapsed", "its verdict is not signed by a trusted key")
    assert "trusted key" in ledger.refusal("approve").cause
    assert ledger.decide("revoke").design.review.standing == "revoked"


def test_the_commands_show_the_grounds_first_and_a_reason_steers_no_terminal(ledger, capsys):
    def command(*arguments):
        app(list(arguments), standalone_mode=False)
        return capsys.readouterr()

    reason = "[bold]fine\x1b[2J\x9b1m\u202e\nReview: forged"
    text = command("approve", ledger.campaign, "--reason", reason).out
    order = [text.index(words) for words in ("Tolerance", "Tested shapes", "Assumptions", "Not checked", ": approved")]
    assert order == sorted(order) and "(their own design): [bold]fine\\x1b[2J" in text
    assert read_checkpoint(ledger.campaigns.home) == ledger.campaigns.reader.head()
    shown = command("show", ledger.campaign).out
    assert ": approved" in shown
    revoked = command("revoke", ledger.design[:8], "--reason", "no", "--json")
    assert json.loads(revoked.out)["decisions"][0]["reason"] == reason and "Not checked" in revoked.err
    for output in (text, shown, *revoked):
        assert not {"\x1b", "\x9b", "\u202e"} & set(output) and "\nReview: forged" not in output


def test_a_terminal_is_asked_and_what_it_was_shown_is_what_it_decides_on(ledger, monkeypatch):
    def approve(answer, *flags):
        monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True, readline=answer))
        app(["approve", ledger.design, "--reason", "ok", "--server", served.url, *flags], standalone_mode=False)

    with serving(ledger.campaigns.home) as served:
        monkeypatch.setenv("COTENSOR_TOKEN", served.token("rita", "reviewer"))
        with pytest.raises(CotensorError, match="nothing was recorded"):
            approve(lambda: "\n")
        with pytest.raises(CotensorError, match="has changed since you read it"):
            approve(lambda: ledger.judge_again(seed=1) or "y\n")
        assert not ledger.dossier().decisions
        approve(lambda: "y\n")
        approve(lambda: "n\n", "--yes")
    assert [(d.reviewer, d.own) for d in ledger.dossier().decisions] == [("rita", False)] * 2
