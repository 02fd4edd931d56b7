"""Campaigns written straight into a ledger. The records are those of a real search, but no tool ran."""

import math
import secrets
from contextlib import ExitStack
from random import Random
from typing import NamedTuple

from cotensor.execution.driver import stop
from cotensor.execution.embedded import local_versions
from cotensor.execution.ending import ending
from cotensor_agents import moves
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.profiling.roofline import TimedKernel, gpu_roofline
from cotensor_verifiers import claims
from cotensor_verifiers.casebook import Archive, Casebook, Question, artefact
from cotensor_verifiers.checkers import Examination
from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.graph import Graph
from cotensor_verifiers.signing import Signer
from cotensor_world import reasoning, records
from cotensor_world.analysis import compulsory_bytes, structure
from cotensor_world.assurance import BLOCK, tool
from cotensor_world.contract import Contract
from cotensor_world.history import dominates
from cotensor_world.obligations import hardware, kernels
from cotensor_world.obligations.kernels import BUILD, NUMERICS
from cotensor_world.quantities import Evidence, Quantity, format_amount
from cotensor_world.records import AUTHORITY, Built, Failed, Measured, Observation, Proposal, Result, Tool
from cotensor_world.review import Decision, Review
from cotensor_world.standing import binding
from cotensor_world.targets import TARGETS, design_space
from cotensor_world.values import digest
from support.regions import read
from support.simulated import DEVICE, EXAMPLE

TARGET, TOOLCHAIN = TARGETS["cuda"], KERNEL_TOOLCHAINS["cuda"]
PRINTED = 40
"""Later candidates share the first one's source, and their envelope is not worked out."""
ROLES = "compiler", "kernel"
METHOD = "CUDA events around graph replays, L2 flushed before each, 1 sets of inputs"
FAILURES = (
    (Tool.MEASURE, "cudaErrorIllegalAddress: an illegal memory access was encountered", False),
    (Tool.COMPILE, "kernel.cu(41): error: too much shared data\n1 error detected in the compilation", True),
    (Tool.MEASURE, "it did not finish in 20 s", True),
    (Tool.MEASURE, "its process ended: Segmentation fault", False),
)


class Trial(NamedTuple):
    scores: list[float]
    proposal: Proposal
    seen: Observation


def stage(database, name="add-rmsnorm", candidates=24, *, ended=True, **options):
    """The options are `Staged`'s. One that has not ended is running until `end`, or until its `with` block is left."""
    staged = Staged(database, name, candidates, **options)
    if ended:
        staged.end()
    return staged


class Staged:
    """`text` goes into every field of free text. `versions` replace some of this machine's, which makes it stale.

    With `network`, its verdicts have a graph as large as that of a network on the accelerator.
    """

    def __init__(
        self,
        database,
        name,
        count,
        *,
        owner="ada",
        objectives=("latency",),
        failing=False,
        roles=False,
        text=None,
        versions=None,
        network=False,
    ):
        self.campaign, self.candidates, self.design, self.rejected = secrets.token_hex(6), [], None, None
        self._database, self._failing, self._text, self._roles = database, failing, text, roles or text is not None
        self._random, self._trials, self._points, self._blobs = Random(0), [], set(), []
        self._network = network
        self._signer, self._reader, self._lease = Signer(database.home), Reader(database), ExitStack()
        self._signer.checkpoint(self._reader)
        # No server takes up a campaign that is not `served`, and its lease is what shows it as running.
        self._lease.enter_context(database.locks.hold(self.campaign, wait=False))

        self.contract = self._contract(name, count, objectives)
        self._task, self._device = self.contract.tasks[0], DEVICE.model_copy(update={"name": self._say(DEVICE.name)})
        self._designs, self._space = design_space(self.contract, self._device)
        self._floor = compulsory_bytes(self._task.region, self._task.shape) / DEVICE.peak_bandwidth
        self._versions = local_versions("cuda") | (versions or {})
        tools = {name: version for name, version in self._versions.items() if name not in ("verifier", "prover")}
        started = records.Started(device=self._device, versions=tools, structures=(structure(self._task.region),))
        waits = [records.Waiting(reason=self._say("waiting for a worker with a GPU"))] * (text is not None)
        self._write(records.Opened(contract=self.contract, owner=self._say(owner)), *waits, started)
        (self._context,) = self._reader.history(self.campaign).contexts
        if count:
            baseline = self._say("PyTorch 2.13.0 eager")
            self._write(self._observed(Tool.BASELINE, baseline, self._timed(self._floor * 5, 240)))
        while left := count - len(self.candidates):
            self.add(min(left, TARGET.batch if len(self.candidates) < PRINTED else 1000))
        if count:
            self._reflect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lease.close()

    def add(self, count=1):
        """Proposes, compiles and times more candidates. Returns the id of the last."""
        proposals = [self._propose() for _ in range(count)]
        seen = [observation for proposal, outcomes in proposals for observation in outcomes]
        asked = [self._exchange(role) for role in ROLES if self._roles]
        self._write(*asked, *(proposal for proposal, _ in proposals), *sorted(seen, key=lambda item: item.tool))
        return self.candidates[-1]

    def end(self):
        """Of several candidates the fastest is rejected. The best of the others, or their front, is admitted."""
        ranked, front = sorted(self._trials, key=lambda trial: trial.scores), []
        rejected = [self._judge(ranked.pop(0), wrong=True)] if len(ranked) > 1 else []
        for trial in ranked:
            if len(front) < TARGET.front - 1 and not any(dominates(other.scores, trial.scores) for other in front):
                front.append(trial)
        judged = rejected + [self._judge(trial, wrong=False) for trial in front]
        self._write(*(records.Verdict(signed=self._signer.sign(judgement)) for judgement in judged))
        history = self._reader.skim(self._reader.opening(self.campaign))
        stop(self._database, self.campaign, stopped := ending(history, self._versions, self._space))
        self.design, self.rejected = next(iter(stopped.designs), None), rejected[0].design if rejected else None
        if judged and self._text is not None:
            said = {"reviewer": self._say("grace"), "reason": self._say("Its error is too large")}
            about = {"design": judged[0].design, "binding": binding(history, judged[0])}
            self._write(Review(decision=Decision.REJECT, own=False, **about, **said))
        self._signer.checkpoint(self._reader)
        self._lease.close()

    def _say(self, plain):
        return plain if self._text is None else f"{plain} {self._text}"

    def _write(self, *news):
        runs = []
        for record in news:
            if not runs or AUTHORITY[record.kind] is not runs[-1][0]:
                runs.append((AUTHORITY[record.kind], []))
            runs[-1][1].append(record)
        for role, run in runs:
            Writer(self._database, role).append(self.campaign, run, blobs=self._blobs)
            self._blobs = []

    def _contract(self, name, count, objectives):
        text = EXAMPLE.replace(", {tokens: 64}", "").replace("[latency]", f"[{', '.join(objectives)}]")
        fields = read(text, target="cuda").model_dump()
        fields["budget"] |= {"evaluations": count + 100, "seconds": 3600}
        fields["workload"][0]["name"] = name
        if self._text is not None:
            fields["workload"][0]["source"]["compute"] += "".join(f"# {line}\n" for line in self._text.splitlines())
            fields["notes"] = [self._say("eps was assumed to be positive")]
        return Contract(**fields | {"name": self._say(name), "search": "agents" if self._roles else "guided"})

    def _draw(self):
        """A new legal configuration, which is more often near a good one as the search goes on."""
        random, space = self._random, self._space
        while True:
            if len(self._trials) > 3 and random.random() < 0.75:
                parent = min(random.sample(self._trials, 3), key=lambda trial: trial.scores).proposal
                config = moves.leap(space, parent.config, random, ())
            else:
                parent, config = None, moves.anywhere(space, random)
            if (point := tuple(config.items())) not in self._points:
                self._points.add(point)
                if not space.violation(config):
                    return config, parent

    def _propose(self):
        (config, parent), number = self._draw(), len(self.candidates)
        predicted = self._space.relations[0].predict(config)
        if number < PRINTED:
            candidate = self._designs.candidate(config)
            built = self._build(candidate.variants[0])
            self._first = self._first if number else (candidate, built)
        else:
            like, built = self._first
            variant = records.Variant(**{**like.variants[0].model_dump(), "config": config})
            candidate = records.Candidate(shared={}, variants=(variant,), fallbacks=like.fallbacks)
        changes = [item for item in config.items() if parent and item not in parent.config.items()]
        said = {"model": self._say("qwen3-8b"), "tasks": (0,), "reason": self._say("It should move fewer bytes")}
        advised = zip(ROLES, changes if self._roles and number % 2 else (), strict=False)
        advice = [reasoning.Move(author=self._say(role), changes=dict([change]), **said) for role, change in advised]
        foretold = f"the cost model predicts {format_amount(predicted.quantity.value, 's')}"
        proposal = Proposal(
            config=config,
            candidate=candidate,
            author=self._say("agents" if advice else "guided"),
            rationale=self._say(f"{foretold}, limited by {predicted.limited_by}"),
            parent=parent and parent.candidate.id,
            moves=advice,
        )
        self.candidates.append(candidate.id)
        return proposal, self._evaluate(proposal, number, built, predicted.quantity.value)

    def _evaluate(self, proposal, number, built, predicted):
        config, variant = proposal.config, proposal.candidate.variants[0].id
        compiled = self._observed(Tool.COMPILE, variant, built)
        if self._failing or number % 33 == 5:
            tool, reason, transient = FAILURES[(number if self._failing else number // 33) % len(FAILURES)]
            failed = self._observed(tool, variant, Failed(reason=self._say(reason), transient=transient))
            return [failed] if tool is Tool.COMPILE else [compiled, failed]
        distance = abs(math.log2(config["threads"] / 512)) + abs(math.log2(config["vector"] / 8))
        seconds = max(predicted, self._floor) * (1.1 + 0.05 * distance + 0.05 * self._random.random())
        watts = 280 + 330 * (self._floor / seconds) ** 2 + 30 * math.log2(config["threads"] / 32)
        seen = self._observed(Tool.MEASURE, variant, timed := self._timed(seconds, watts))
        self._trials.append(Trial([timed.metrics[name].value for name in self.contract.objectives], proposal, seen))
        return [compiled, seen]

    def _observed(self, tool, subject, outcome):
        seconds = self._random.uniform(0.1, 0.4)
        return Observation(tool=tool, subject=subject, context=self._context, outcome=outcome, seconds=seconds)

    def _timed(self, seconds, watts):
        metrics, samples = {}, {}
        for name in self.contract.measured:
            middle, unit = (seconds, "s") if name == "latency" else (seconds * watts, "J")
            samples[name] = tuple(middle * self._random.triangular(0.99, 1.03, 1) for _ in range(15))
            _, low, *_, high, _ = ordered = sorted(samples[name])
            spread = max(ordered[7] - low, high - ordered[7])
            metrics[name] = Quantity(value=ordered[7], unit=unit, evidence=Evidence.MEASURED, uncertainty=spread)
        return Measured(metrics=metrics, samples=samples, method=self._say(METHOD))

    def _plan(self, variant):
        return TOOLCHAIN.plan(self._task.source, variant, self._device)

    def _build(self, variant):
        source = TOOLCHAIN.print(self._plan(variant)) + ("" if self._text is None else f"// {self._text}\n")
        self._blobs += [source.encode(), binary := b"\x7fELF\xff" + digest(source).encode()]
        resources = records.KernelResources(registers=24 + 4 * variant.config.get("vector", 1), spill_bytes=0)
        return Built(source=digest(source), binary=digest(binary), resources=resources)

    def _exchange(self, role):
        said = {"system": f"You are the {role} agent.", "user": f"{len(self._trials)} candidates are measured."}
        return reasoning.Exchange(
            author=self._say(role),
            model=self._say("qwen3-8b"),
            messages=[reasoning.Message(role=who, content=self._say(content)) for who, content in said.items()],
            reply=self._say('{"moves": [{"changes": {"threads": 512}, "reason": "It should move fewer bytes"}]}'),
            ending=reasoning.Ending.COMPLETE,
            tokens=reasoning.Tokens(prompt=900, reply=60),
            seconds=1.5,
        )

    def _reflect(self):
        """What the agents write besides proposals, and a profile of the best."""
        author, illegal = self._say(ROLES[1] if self._roles else "guided"), {"threads": 32, "rows": 64}
        config = self._space.resolve(illegal | {"fusion": "full"})
        refused = {"fault": reasoning.Fault.ILLEGAL, "reason": self._say(self._space.violation(config))}
        self._write(reasoning.Refusal(author=author, tasks=(0,), config=config, **refused))
        if self._roles:
            source = self._say(f"campaign 0123456789ab (tokens=4096) on {DEVICE.name}")
            self._write(
                reasoning.Remark(author=author, text=self._say("the space lacks a variable: the order of the loads")),
                reasoning.Retrieval(tasks=(0,), source=source, observations=40, closeness=0.8, weight=0.6),
            )
        if not self._trials:
            return
        _, best, seen = min(self._trials, key=lambda trial: trial.scores)
        (variant,), latency = best.candidate.variants, seen.outcome.metrics["latency"]
        timed = TimedKernel(self._plan(variant), self._task.shape, latency, self._build(variant).resources)
        profiled = gpu_roofline(timed, self._device, self._say("ncu is not installed"))
        profiled = profiled.model_copy(update={"limited_by": self._say(profiled.limited_by)})
        profile, cited = self._observed(Tool.PROFILE, variant.id, profiled), [t.seen.key for t in self._trials[:64]]
        strength = Quantity(value=0.12, unit="", evidence=Evidence.PREDICTED, uncertainty=0.03)
        found = [(reasoning.Bottleneck(resource=profiled.limited_by), 0.67, [profile.key])]
        found += [(reasoning.Interaction(variables=("threads", "vector"), strength=strength), 0.9, cited)]
        hypotheses = [
            reasoning.Hypothesis(author="analysis", conjecture=claim, tasks=(0,), confidence=belief, evidence=keys)
            for claim, belief, keys in found[: 1 + (len(cited) >= 12)]
        ]
        request = reasoning.ProfileRequest(author=author, tasks=(0,), candidate=best.candidate.id)
        self._write(request, profile, *hypotheses)

    def _judge(self, trial, *, wrong):
        contract, candidate = self.contract, trial.proposal.candidate
        builds = {variant.id: self._build(variant) for variant in candidate.variants + candidate.fallbacks}
        seconds, energy = (trial.seen.outcome.metrics.get(name) for name in ("latency", "energy"))
        measured = self._timed(seconds.value, energy and energy.value / seconds.value)
        metrics = measured.metrics | {"scratch": Quantity(value=0, unit="B", evidence=Evidence.DECLARED)}
        graph = self._network_graph() if self._network else self._graph(candidate, builds, metrics, wrong)
        floor = Quantity(value=self._floor, unit="s", evidence=Evidence.PREDICTED)
        bandwidth = Quantity(value=DEVICE.peak_bandwidth, unit="B/s", evidence=Evidence.DECLARED)
        return records.Judgement(
            campaign=self.campaign,
            contract=contract.terms,
            candidate=candidate.id,
            device=self._device,
            versions=self._versions,
            claims=graph.claims("an earlier check did not pass"),
            builds=builds,
            metrics=metrics,
            tasks=(records.TaskResult(measured=measured, floor=floor, bandwidth=bandwidth),),
            seed=self._random.getrandbits(63),
            tested_shapes=graph.tested_shapes(),
            not_checked=() if wrong else tuple(map(self._say, claims.not_checked(contract, graph.tested_shapes(), ()))),
            artefacts=graph.artefacts(),
        )

    def _graph(self, candidate, builds, metrics, wrong):
        required, variant = TARGET.obligations(self.contract), candidate.variants[0]
        graph, wording = Graph(Casebook(Archive()), self.contract, required), claims.wording(self.contract)
        tools = [tool(*item) for item in self._versions.items()]
        binary = records.Artefact(kind="binary", name=self._say("binary"), digest=builds[variant.id].binary)
        shapes = [{"tokens": tokens} for tokens in (1, 33, 16384)]
        tests = Examination({}, True, shapes, set(DISTRIBUTIONS), draws=18, elements=270_000_000, refusals=7)
        fault = Finding(Result.FAIL, self._say("at tokens=33: y[32, 4095] is 0, and should be 0.731 ± 0.004"))
        found = claims.test_findings(tests) | ({NUMERICS.name: fault} if wrong else {})
        found[BUILD.name] = Finding(Result.PASS, self._say("2 variants rebuilt"), makes=(binary,))
        graph.ask([Question((BUILD,), self._say("tokens=16384"), tuple(tools), lambda: found)])
        graph.hold_to_limits(metrics, lambda _: ())
        for obligation in required[1:]:
            answer = found.get(obligation.name, Finding(Result.PASS, "it holds"))
            words = wording if obligation.name in found else {}
            if not obligation.name.endswith("_limit"):
                question = Question((obligation,), "tokens=16384", (binary,), lambda a=answer: a, variant.id, words)
                graph.ask_while_sound([question])
        return graph

    def _network_graph(self):
        """22 blocks and 21 layers. One proof is bounded, and one obligation moves to a check at runtime."""
        physical = hardware.EQUIVALENCE, hardware.CLOCK, hardware.POWER, hardware.TEMPERATURE, hardware.COST
        whole = hardware.STRUCTURE, hardware.SELF_TEST, hardware.GUARD, kernels.INDEX_CHECK
        runs = hardware.NUMERICS, hardware.MEMORY, hardware.TIMING, hardware.DETERMINISM
        required = BUILD, hardware.SYNTHESIS, *hardware.BLOCKS, *hardware.PROGRAMS, *physical, *whole, *runs
        graph = Graph(Casebook(Archive()), self.contract, (*required, kernels.INDEX_BOUNDS))
        tools = {name: tool(name, version) for name, version in self._versions.items()}

        def node(kind, name):
            return artefact(kind, name, name)

        def ask(obligations, scope, *inputs, result=Result.PASS, **found):
            finding = Finding(result, "it holds" if result is Result.PASS else "its index is data", **found)
            graph.ask(Question((one,), scope, inputs, lambda: finding) for one in obligations)

        blocks, design = [tool(f"{BLOCK}unit_{number}", "1") for number in range(22)], node("design", "16×16 array")
        source, gates, library = node("source", "Verilog"), node("netlist", "gates"), node("library", "cells.lib")
        ask([BUILD], "the Verilog", design, *blocks, makes=(source,))
        ask([hardware.SYNTHESIS], "the gates", source, library, tools["compiler"], makes=(gates,))
        ask(physical, "the gates", gates, library, node("corner", "typical, 0.9 V, 25 °C"))
        ask(whole, "the hardware", source, tools["verifier"], shapes=({"tokens": 1},))
        ask([kernels.INDEX_BOUNDS], "the take", design, tools["prover"], result=Result.INCONCLUSIVE)
        for proof, block in zip(hardware.BLOCKS, blocks, strict=False):
            bound = {"cycles": 20, "trusted": ("a wide multiplier",)} if proof is hardware.BLOCKS[-1] else {}
            ask([proof], block.name, design, block, **bound)
        for layer in (f"layer{number}" for number in range(21)):
            mapped = node("design", f"mapping of {layer}"), node("region", layer), tools["generator"]
            ask([BUILD], layer, *mapped, source, makes=(package := node("binary", f"package of {layer}"),))
            ask(hardware.PROGRAMS, layer, *mapped, tools["layout"], tools["verifier"])
            ask(runs, layer, package, source, tools["harness"], tools["verifier"])
        return graph
