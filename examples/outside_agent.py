"""A hill climber that searches through a server: python outside_agent.py FILE [EVALUATIONS]

The server is the one in COTENSOR_SERVER, and the token the one in COTENSOR_TOKEN.
"""

import os
import random
import sys

from cotensor.client import Client, NewProposal, NewVerdictRequest, from_file

request = from_file(sys.argv[1], search="external", evaluations=int(sys.argv[2]) if sys.argv[2:] else 12)
with Client(os.environ["COTENSOR_SERVER"], os.environ["COTENSOR_TOKEN"]) as client:
    campaign = client.create(request).campaign
    client.wait(campaign, 600)
    variables = [variable for group in client.space(campaign).groups for variable in group.variables]
    changes = [{variable.name: value} for variable in variables for value in variable.domain]
    random.shuffle(changes)

    best, fastest = None, float("inf")
    for change in [{}, *changes]:  # the first is the space's own start
        proposal = NewProposal(config=change, parent=best, rationale="one step from the fastest so far")
        if not client.check(campaign, proposal).acceptable:  # illegal, or tried before
            continue
        candidate = client.propose(campaign, proposal).id
        summary = client.wait(campaign, 600)
        latency = client.candidate(campaign, candidate).metrics.get("latency")
        print(candidate[:8], change, latency or "failed", file=sys.stderr)
        if latency and latency.value < fastest:
            best, fastest = candidate, latency.value
        if summary.status != "running" or summary.evaluations >= summary.budget:
            break

    if client.campaign(campaign).status == "running":
        client.request_verdict(campaign, NewVerdictRequest())  # ends the search, and has its best judged
    for _ in client.follow(campaign):
        pass
    summary = client.campaign(campaign)
    print(summary.campaign, summary.status, *(design.metrics["latency"] for design in summary.designs))
