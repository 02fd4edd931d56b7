"""MCP, through the SDK's own client."""

import json
import os
import re
import signal
import subprocess
from contextlib import asynccontextmanager, contextmanager

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.cli import COMMAND
from support.problems import MODEL
from support.regions import campaign
from support.server import serving

SMALL = {"inputs": {"x": "f32[64]"}, "compute": "y = x + 1", "target": "cpu"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}


class Agent:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        (block,) = result.content
        assert not result.is_error, block.text
        assert json.loads(block.text) == result.structured_content
        assert len(block.text) < (20_000 if tool == "read_source" else 5_000)
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text

    async def settled(self, name):
        while (found := await self("wait_for_results", campaign=name))["status"] == "running" and not found["idle"]:
            pass
        return found


@asynccontextmanager
async def on_http(served, token, **options):
    headers = {"Authorization": f"Bearer {token}", "Host": "cotensor.example"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{served.url}/mcp", http_client=http), **options) as client,
    ):
        yield Agent(client)


def request(number, method, **parameters):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": parameters}


def test_an_agent_takes_the_tools_own_example_to_an_admitted_design_that_it_cannot_approve():
    command = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env=dict(os.environ))

    async def work():
        async with Client(command) as client:
            call, tools = Agent(client), {tool.name: tool for tool in (await client.list_tools()).tools}
            assert set(re.findall(r"\b[a-z]+_[a-z_]+\b", client.instructions)) <= set(tools)
            example = tools["create_campaign"].description.split("\n\n")[1]
            wrong = await call.refused("create_campaign", file=example.replace("rsqrt", "rsqr"))
            assert "[invalid]" in wrong and "9: " in wrong and "Did you mean 'rsqrt'" in wrong
            smaller = example.replace("4096", "8").replace("256", "8").replace("512", "64") + "\nspace: {threads: 1}"
            created = await call("create_campaign", file=smaller)
            assert (created["search"], created["idle"]) == ("external", True)
            this = {"campaign": created["campaign"][:8]}

            (group,) = (await call("read_space", **this))["groups"]
            vector = group["variables"]["vector"]
            other = {"config": {"vector": next(v for v in vector["values"] if v != vector["start"])}}
            proposals = [{}, {"config": {"vector": 3}}, other, other, {"config": {"vectr": 8}}]
            checked = (await call("check_candidates", proposals=proposals, **this))["outcomes"]
            assert [outcome["accepted"] for outcome in checked] == [True, False, True, True, False]
            assert checked[0]["predicted"]["latency"]["evidence"] == "predicted" and "metrics" not in checked[0]
            assert (await call("list_candidates", order="newest", **this))["total"] == 0
            made = (await call("propose_candidates", proposals=proposals, **this))["outcomes"]
            assert [outcome["accepted"] for outcome in made] == [True, False, True, False, False]
            assert "Did you mean 'vector'" in made[4]["refusal"]["remedy"]
            assert "no proposal was accepted" in await call.refused("propose_candidates", proposals=[other], **this)

            await call("run_agent", count=1, **this)
            progress = await call.settled(created["campaign"])
            times = [found["metrics"]["latency"] for found in progress["best"]]
            assert progress["evaluations"] == len(times) == 3 and {time["evidence"] for time in times} == {"measured"}
            assert times == sorted(times, key=lambda time: time["value"]) and progress["requests"][0]["done"]
            best = {"candidate": progress["best"][0]["id"], **this}
            assert {seen["tool"] for seen in (await call("read_candidate", **best))["evidence"]} >= {"measure"}
            assert not (await call("read_source", **best))["admitted"]
            claim = {"kind": "bottleneck", "resource": "memory"}
            hypothesis = {"conjecture": claim, "confidence": 0.6, "candidates": [best["candidate"]]}
            await call("submit_hypothesis", hypothesis=hypothesis, **this)

            misspelt = await call.refused("request_verdict", candidate_id=best["candidate"], **this)
            assert "Did you mean 'candidate'" in misspelt and (await call("read_campaign", **this))["idle"]
            await call("request_verdict", **this)
            ended = await call.settled(created["campaign"])
            (design,) = ended["designs"]
            assert (ended["status"], design["review"]) == ("admitted", "unreviewed") and design["not_checked"]
            source = await call("read_source", candidate=design["id"], **this)
            assert source["admitted"] and "weight" in source["text"] and source["other_parts"] == ["fallback"]

            assert not re.search("approve|reject|revoke|review", str([(n, t.input_schema) for n, t in tools.items()]))
            assert "no tool" in await call.refused("approve", design=design["id"], reason="mine")

    anyio.run(work)


def test_over_http_each_call_has_the_rights_of_its_own_token(home):
    async def work():
        async with (
            on_http(served, served.token("olga", "owner")) as owner,
            on_http(served, served.token("vic", "viewer"), mode="legacy") as viewer,
        ):
            this = {"campaign": (await owner("create_campaign", file=campaign(**SMALL)))["campaign"]}
            assert [row["owner"] for row in (await viewer("list_campaigns"))["items"]] == ["olga"]
            writes = {
                "create_campaign": {"file": campaign(**SMALL)},
                "propose_candidates": {"proposals": [{}], **this},
                **dict.fromkeys(("run_agent", "request_verdict", "cancel_campaign", "resume_campaign"), this),
            }
            for tool, arguments in writes.items():
                assert re.search(r"\[forbidden\].*token create", await viewer.refused(tool, **arguments))
            await owner("cancel_campaign", **this)
            assert (await viewer.settled(this["campaign"]))["status"] == "cancelled"
            assert (await owner("resume_campaign", **this))["idle"]
            assert "a server never runs" in await owner.refused("create_campaign", file=MODEL)
            assert "[not_found]" in await owner.refused("propose_candidates", campaign="nothing", proposals=[{}])

    with serving(home) as served:
        for headers in ({}, {"Authorization": "Bearer cotensor_wrong"}):
            hello = request(1, "initialize", **HELLO)
            assert httpx2.post(f"{served.url}/mcp", json=hello, headers=headers, trust_env=False).status_code == 401
        anyio.run(work)


class Wire:
    """The command, spoken to line by line."""

    def __init__(self, process):
        self.process = process
        self.ask(1, "initialize", **HELLO)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def ask(self, *arguments, **parameters):
        self.send(request(*arguments, **parameters))
        return json.loads(self.process.stdout.readline())["result"]


@contextmanager
def started(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "mcp", *arguments], text=True, **pipes) as process:
        try:
            yield Wire(process)
        finally:
            process.kill()


def test_stdout_carries_only_the_protocol_and_closing_stdin_ends_a_wait_and_the_process():
    with started() as wire:
        process, file = wire.process, campaign(**SMALL, search="random", budget={"evaluations": 1000})
        created = wire.ask(2, "tools/call", name="create_campaign", arguments={"file": file})["structuredContent"]
        assert created["search"] == "random"
        waiting = {"campaign": created["campaign"], "seconds": 50}
        wire.send(request(3, "tools/call", name="wait_for_results", arguments=waiting))
        assert wire.ask(4, "ping") == {}
        assert os.readlink(f"/proc/{process.pid}/fd/1") == os.readlink(f"/proc/{process.pid}/fd/2")
        process.stdin.close()
        assert process.wait(40) == 0
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in process.stdout)
        assert "Traceback" not in process.stderr.read()


def test_stdio_reaches_a_server_with_its_token_and_a_signal_ends_it(home, monkeypatch):
    with serving(home) as served:
        monkeypatch.setenv("COTENSOR_TOKEN", served.token("vic", "viewer"))
        with started("--server", served.url) as wire:
            assert wire.ask(2, "tools/call", name="list_campaigns")["structuredContent"]["items"] == []
            refused = wire.ask(3, "tools/call", name="create_campaign", arguments={"file": campaign(**SMALL)})
            assert refused["isError"] and "[forbidden]" in refused["content"][0]["text"]
            wire.process.send_signal(signal.SIGTERM)
            assert wire.process.wait(40) == 130 and "Traceback" not in wire.process.stderr.read()
