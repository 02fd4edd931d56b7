"""`cotensor replay`. It needs no device, and writes nothing to the ledger."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from cotensor.importers.tuning import read_recorded
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.methods import default_search, method, proposers
from cotensor_agents.replay import Replay, looking_up, recorded_prior, same_times, subject_of
from cotensor_agents.searchers import Prior, Problem
from cotensor_ui.reasoning import notice, summarise_model
from cotensor_ui.replays import ReplayRun, ReplaySummary, show_replay
from cotensor_ui.tables import console
from cotensor_world.campaign_file.campaign import MAX_EVALUATIONS
from cotensor_world.comparisons import Allotment
from cotensor_world.contract import Budget, Objective
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.reasoning import Minutes, Reasoning
from cotensor_world.recorded import RecordedSpace

MAX_SEEDS, MAX_PRIORS = 1000, 16


def require_within(name: str, number: int, most: int) -> int:
    if not 1 <= number <= most:
        raise InputError(f"{name} is {number}", f"Give a whole number from 1 to {most}")
    return number


def _priors(recorded: RecordedSpace, paths: Sequence[Path]) -> Iterator[Prior]:
    sources: list[RecordedSpace] = []
    for path, source in ((path, read_recorded(path)) for path in paths):
        if same_times(source, recorded):
            print(f"warning: {path} is left out, since it holds the very times that are to be found", file=sys.stderr)
        elif not any(same_times(source, other) for other in sources):
            sources.append(source)
            if prior := recorded_prior(str(path), source, recorded):
                yield prior
            else:
                print(f"warning: {path} is left out, since none of its configurations fits this space", file=sys.stderr)


def _run(recorded: RecordedSpace, problem: Problem, search: str, best: float, told: Minutes) -> ReplayRun:
    def report(record: Reasoning) -> None:
        if line := notice(record, told):
            print(line, file=sys.stderr)
        told.add(record)

    chosen, replay, began = method(search), Replay(report), time.perf_counter()
    allotment = Allotment(evaluations=problem.evaluations, tokens=Budget.model_fields["tokens"].default, batch=1)
    endpoint = Endpoint.from_environment() if chosen.roles else None
    replay.run((problem, subject_of(recorded)), looking_up(recorded), chosen, endpoint, allotment)
    seconds, tried, minutes = time.perf_counter() - began, replay.tried, replay.minutes()
    if len(tried) < min(problem.evaluations, len(recorded.recordings)):
        refused = "".join(f"; the last that was refused: {refusal.reason}" for refusal in minutes.refusals[-1:])
        print(f"warning: {search} found nothing more after {len(tried)} evaluations{refused}", file=sys.stderr)
    if problem.priors and not minutes.retrievals and not chosen.plug_in and not problem.seed:
        print(f"warning: {search} uses no priors", file=sys.stderr)
    scores = [best / trial.metrics[Objective.LATENCY] if trial.metrics else 0.0 for trial in tried]
    return ReplayRun(
        seed=problem.seed,
        evaluated=tuple(trial.candidate for trial in tried),
        scores=tuple(accumulate(scores, max)),
        best=tried[scores.index(max(scores))].candidate if any(scores) else None,
        seconds_a_proposal=seconds / max(len(tried), 1),
        prior_weights={retrieval.source: retrieval.weight for retrieval in minutes.retrievals.values()},
        model=summarise_model(minutes, [trial.advisers for trial in tried]),
    )


def replayed(space: Path, search: str | None, evaluations: int, seeds: int, priors: Sequence[Path]) -> ReplaySummary:
    search = default_search() if search is None else search
    if search not in proposers():
        raise InputError(f"unknown search {excerpt(search)}", suggest(search, proposers()))
    require_within("evaluations", evaluations, MAX_EVALUATIONS)
    require_within("seeds", seeds, MAX_SEEDS)
    if len(priors) > MAX_PRIORS:
        raise InputError(f"there are {len(priors)} priors, and the limit is {MAX_PRIORS}", "Keep the closest")
    recorded, told = replace(read_recorded(space), provenance=None), Minutes()
    best = min(recording.seconds for recording in recorded.recordings.values() if recording.seconds)
    known = tuple(_priors(recorded, priors))
    problems = (Problem(recorded.space, seed=seed, evaluations=evaluations, priors=known) for seed in range(seeds))
    runs = tuple(_run(recorded, problem, search, best, told) for problem in problems)
    return ReplaySummary(
        space=recorded.name, search=search, points=len(recorded.recordings), best_seconds=best, runs=runs
    )


def replay(
    space: Path, search: str | None, evaluations: int, seeds: int, priors: Sequence[Path], as_json: bool
) -> None:
    summary = replayed(space, search, evaluations, seeds, priors)
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        show_replay(console(), summary)
