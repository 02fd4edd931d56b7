"""The assurance experiment's tables. Every figure is read from the ledgers, and nothing is run."""

from itertools import accumulate, pairwise

import numpy as np

from assurance_ledgers import AFRESH, AGAIN, CALLS, CHAIN, CHANGE, GUARD, REFUSAL, REUSE, SIMULATED, TAKE, Ledger, notes
from cotensor_world.assurance import changed_artefacts, dependants
from cotensor_world.obligations.hardware import BLOCKS, PROGRAMS

CLASSES = {
    "builds": ["build", "structure"],
    "RTL proofs": [obligation.name for obligation in BLOCKS],
    "gates": ["synthesis", "equivalence", "clock", "power", "temperature", "cost"],
    "self-test": ["self_test"],
    "program checks": [obligation.name for obligation in PROGRAMS],
    "layer runs": ["numerics", "memory", "timing", "guard"],
}


def table(heading, rows, words=1):
    """The first `words` columns are text."""
    rule = "|" + "---|" * words + "--:|" * (len(heading) - words)
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (heading, *rows)]
    return "\n".join([lines[0], rule, *lines[1:]])


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:.2g}"


def made(judgement, names=None):
    """The checks that it did not reuse."""
    claims = (claim for claim in judgement.claims if names is None or claim.obligation.name in names)
    return [check for claim in claims for check in claim.checks if not check.origin]


def afresh(history):
    judgement = history.judgements[0]
    assert not any(check.origin for check in judgement.checks), f"{history.contract.name} reused a check"
    return judgement


def simulator_build(judgement):
    (seconds,) = (check.cpu_seconds for check in made(judgement, ["build"]) if check.scope == "the Verilog")
    return seconds


def guard_samples(chain):
    return {name: seen.outcome.samples for _, name, seen in notes(chain, GUARD)}


def simulations(chain):
    """The seconds of each instance, and its tokens."""
    ((*_, seen),) = notes(chain, SIMULATED)
    return np.array(seen.outcome.samples["cpu"]), np.array(seen.outcome.samples["tokens"], int)


def costs(chain, fresh, reusing):
    first, (seconds, tokens) = afresh(chain), simulations(chain)
    guarded, simulator = guard_samples(chain)["a new shape"]["cpu"][: len(seconds)], simulator_build(first)
    totals = {
        "Chain": first.cpu_seconds + np.cumsum(guarded),
        "Afresh": list(accumulate(judgement.cpu_seconds for judgement in fresh)),
        "Reuse": list(accumulate(judgement.cpu_seconds for judgement in reusing)),
        "Simulation only": simulator + np.cumsum(seconds),
    }

    def even(total):
        behind = [count for count, (a, b) in enumerate(zip(totals["Chain"], total, strict=False), 1) if a < b]
        return behind[0] if behind else f"not by {len(total)}"

    counts = sorted({*range(1, len(fresh) + 1), len(seconds)})
    rows = [
        [name]
        + [f"{figure(total[n - 1])} ({figure(total[n - 1] / n)})" if n <= len(total) else "not run" for n in counts]
        + [even(total) if name != "Chain" else ""]
        for name, total in totals.items()
    ]
    yield table(["Total (each), after so many instances", *counts, "The chain is cheaper from"], rows)
    sizes, ran = list(dict.fromkeys(tokens)), {shape["tokens"] for shape in first.tested_shapes}
    yield (
        f"The chain's verdict checked and ran programs at {len(ran)} sizes, which include {len(ran & set(sizes))} of "
        f"the {len(sizes)} instances'. Building the simulator took {figure(simulator)} s."
    )


def growth(chain, fresh, reusing):
    verdicts, (seconds, tokens) = [*fresh, afresh(chain)], simulations(chain)
    sizes = list(dict.fromkeys(tokens))
    once = [np.median(seconds[tokens == size]) for size in sizes]
    extra = verdicts[-1].cpu_seconds - simulator_build(verdicts[-1])

    def spent(judgement, names=None):
        return sum(check.cpu_seconds for check in made(judgement, names))

    rows = [[name, *(figure(spent(verdict, names)) for verdict in verdicts)] for name, names in CLASSES.items()]
    rows += [
        ["the verifier's start, and the rest", *(figure(verdict.cpu_seconds - spent(verdict)) for verdict in verdicts)],
        ["*Afresh, in all*", *(figure(verdict.cpu_seconds) for verdict in verdicts)],
        ["*With reuse*", "", *(figure(verdict.cpu_seconds) for verdict in reusing[1:]), ""],
        ["*One simulation*", *map(figure, once), ""],
        ["*Simulations to equal the chain, projected*", *(f"{extra / each:,.0f}" for each in once), ""],
    ]
    yield table(["Tokens", *(f"{size:,}" for size in sizes), "The chain"], rows)


def guard(chain):
    rows = []
    for name, samples in guard_samples(chain).items():
        wall, cpu, collector = (1e6 * np.array(samples[clock]) for clock in ("wall", "cpu", "collector"))
        times = *np.percentile(cpu, [50, 99, 100]), max(cpu - collector), np.median(wall), max(wall)
        rows.append([name, f"{len(wall):,}", *map(figure, times)])
    heading = ["Median", "p99", "Worst", "Worst, less GC", "Wall: median", "Wall: worst"]
    yield table(["The guard, in µs", "Calls", *heading], rows)


def stale_claims(judgement, stale):
    """A class by its name if all of it is stale, else its claims, each with how many of its checks if not all."""
    found = []
    for name, members in CLASSES.items():
        claims = [claim for claim in judgement.claims if claim.obligation.name in members]
        shares = {c.obligation.name: (sum(k.key in stale for k in c.checks), len(c.checks)) for c in claims}
        if all(some == every for some, every in shares.values()):
            found.append(name)
        else:
            found += [
                f"`{n}`" + f" ({some} of {every})" * (some < every) for n, (some, every) in shares.items() if some
            ]
    return ", ".join(found) or "nothing"


def changes(chain, again):
    verdicts, rows = dict(zip(chain.judged_at, chain.judgements, strict=True)), []
    whole = afresh(again or chain).cpu_seconds
    for (event, name, seen), (following, *_) in pairwise([*notes(chain, CHANGE), (np.inf,)]):
        before = verdicts[max(at for at in verdicts if at < event)]
        stale = dependants(before, changed_artefacts(before, seen.context.versions, seen.context.device))[0]
        row = [
            f"{name}: {seen.outcome.method}",
            stale_claims(before, stale),
            f"{len(stale)} of {len([*before.checks])}",
        ]
        if after := next((verdict for at, verdict in verdicts.items() if event < at < following), None):
            cost = [
                f"{len(made(after))}, {after.status}",
                figure(after.cpu_seconds),
                f"{after.cpu_seconds / whole:.0%}",
            ]
        else:
            cost = ["not run", "", ""] if stale else [0, 0, "0%"]
        rows.append(row + cost)
    yield table(["Change", "Stale claims", "Stale checks", "Redone", "Seconds", "Of afresh"], rows, words=2)
    if again:
        last, anew = (
            {check.key: (check.result, check.makes, check.metrics) for check in verdict.checks}
            for verdict in (chain.judgements[-1], afresh(again))
        )
        yield (
            f"After all the changes, a verdict afresh took {figure(whole)} s. Of its {len(anew)} checks, "
            f"{sum(last.get(key) == found for key, found in anew.items())} have the same result, artefacts and figures "
            f"in the last recheck, which reused {len(last) - len(made(chain.judgements[-1]))}."
        )


def takes(histories):
    refusals = [seen.outcome.method for history in histories for *_, seen in notes(history, REFUSAL)]
    yield f"The accelerator refuses the region with a take: {refusals[0]}" if refusals else "The accelerator took it."
    groups = {}
    for claim in histories[0].judgements[0].claims:
        obligation = claim.obligation
        result = claim.result + f"; moves to `{obligation.moves_to}`" * bool(obligation.moves_to)
        groups.setdefault((obligation.horizon, claim.evidence, result), []).append(f"`{obligation.name}`")
    rows = [[", ".join(names), *group] for group, names in groups.items()]
    yield table(["Claims on `cpu`", "Horizon", "Evidence", "Result"], rows, words=4)
    rows = []
    for checked, unchecked in pairwise(histories):
        for *_, seen in notes(checked, CALLS):
            samples, verdict = {name: np.array(s) for name, s in seen.outcome.samples.items()}, unchecked.judgements[0]
            times = (figure(1e6 * np.median(samples[name])) for name in ("checked", "unchecked", "flag"))
            ratio = "{1:.2f}× ({0:.2f} to {2:.2f})".format(
                *np.percentile(samples["checked"] / samples["unchecked"], [25, 50, 75])
            )
            why = verdict.shortfall.partition(":")[0]
            rows.append(
                [checked.contract.name, f"{verdict.status} by `{why}`" if why else verdict.status, *times, ratio]
            )
    if rows:
        heading = [
            "A call, in µs",
            "Without the check",
            "Checked",
            "Unchecked",
            "The flag, in both",
            "Ratio (quartiles)",
        ]
        yield table(heading, rows, words=2)


def report(folder):
    def histories(pattern):
        return [history for root in sorted(folder.glob(pattern)) for history in Ledger(root).histories()]

    (chain,), reusing = histories(CHAIN), histories(REUSE)
    fresh = [afresh(history) for history in [reusing[0], *histories(f"{AFRESH}-*")]]
    arms = chain, fresh, [history.judgements[0] for history in reusing]
    yield "Unless it says otherwise, a time is in CPU seconds."
    yield from costs(*arms)
    yield from growth(*arms)
    yield from guard(chain)
    yield from changes(chain, next(iter(histories(AGAIN)), None))
    yield from takes(histories(TAKE))
