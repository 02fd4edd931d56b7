"""How soon each page of a large campaign is usable in Chromium, and how soon it shows a new event.

python benchmarks/pages.py [--candidates 10000] [--visits 7] [--events 20] [--postgresql] [--older]

The campaign is staged: its records are those of a real search, with synthetic times. The server is `cotensor serve`.
"""

import argparse
import random
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.tokens import Tokens
from cotensor_ui.web.pages import CAMPAIGNS
from support.browser import chromium, pages_of, window
from support.deployment import Process, eventually
from support.services import Postgres, free_port
from support.staged import stage

# In the page, so that Playwright's own delays do not count. Usable: painted whole, with its scripts run.
WATCH = """
const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
window.times = new Promise((resolve) => addEventListener("DOMContentLoaded", async () => {
  await painted();
  const usable = performance.now();
  const onScreen = [...document.querySelectorAll(".canvas")].filter((c) => c.getBoundingClientRect().top < innerHeight);
  while (!onScreen.every((canvas) => canvas.querySelector(".main-svg"))) await painted();
  resolve([usable, performance.now()]);
}));
window.showing = (text) => (window.shown = new Promise(async (resolve) => {
  while (!document.querySelector("main").textContent.includes(text)) await new Promise((go) => setTimeout(go, 10));
  await painted();
  resolve(Date.now());
})) && undefined;
"""


def visit(page, path):
    page.goto(path)
    times = [milliseconds / 1e3 for milliseconds in page.evaluate("window.times")]
    time.sleep(0.7)  # for the plots below
    return times


def restart(server):
    server.stop(signal.SIGTERM)
    starts = len(server.logged("listening")) if server.home.parent.joinpath("log").exists() else 0
    server.start()
    eventually(lambda: len(server.logged("listening")) > starts)
    time.sleep(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--candidates", type=int, default=10_000)
    parser.add_argument("--visits", type=int, default=7)
    parser.add_argument("--events", type=int, default=20)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--older", action="store_true", help="behind so many others that the start does not read it")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        ledger = stack.enter_context(Postgres()).ledger().admin if arguments.postgresql else None
        server = Process(folder, ["serve", "--port", port], {"COTENSOR_DATABASE_URL": ledger or ""})
        stack.callback(server.stop, signal.SIGTERM)
        database = stack.enter_context(closing(Database(Home(server.home), ledger)))
        objectives = ("latency", "energy")
        staged = stack.enter_context(
            stage(database, candidates=arguments.candidates, objectives=objectives, ended=False)
        )
        browser, url = stack.enter_context(chromium()), f"http://127.0.0.1:{port}"
        token = Tokens(database).create("reader", ["reviewer"])[1]

        restart(server)
        print("From the start of an append to the paint that shows it, in seconds: median, most")
        with window(browser, url, token) as page:
            page.add_init_script(WATCH)
            for path in ["/", *pages_of(staged)[:4]]:
                visit(page, path)
                delays = []
                for _ in range(arguments.events):
                    time.sleep(random.uniform(0, 1))
                    page.evaluate("text => showing(text)", f"{len(staged.candidates) + 1:,} of ")
                    began = time.time()
                    staged.add()
                    delays.append(page.evaluate("window.shown") / 1e3 - began)
                print(f"  {path.replace(staged.campaign, 'ID'):28} {statistics.median(delays):.2f} {max(delays):.2f}")
        staged.end()
        for _ in range(CAMPAIGNS * arguments.older):
            stage(database)

        print("Seconds until usable, and until the plots on the screen are drawn")
        print("  First: 2 s after the server has started, with an empty browser cache. Later: the median")
        for path in ["/", "/reviews", "/new?example=add-rmsnorm", *pages_of(staged), "/events/9"]:
            restart(server)
            with window(browser, url, token) as page:
                page.add_init_script(WATCH)
                first, *later = (visit(page, path) for _ in range(1 + arguments.visits))
            usable, drawn = map(statistics.median, zip(*later, strict=True))
            name = path.replace(staged.campaign, "ID")[:28]
            print(f"  {name:28} first {first[0]:.2f} {first[1]:.2f}   later {usable:.2f} {drawn:.2f}", flush=True)


if __name__ == "__main__":
    main()
