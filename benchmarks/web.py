"""Frame times of the web UI's plan, with 1,024 nodes and 10,000 requests, beside an empty plan.

Usage: python benchmarks/web.py [REQUESTS]. It needs Playwright, and chromium on PATH.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

import ccs

CONFIG = """\
name = "centre"
partitions = [{ name = "main", sharing = "whole-node" }]

[[nodes]]
names = "n[0001-1024]"
partition = "main"
cpus = 64
memory = "256G"
agent = "emulated"
"""

# Turns the wheel once in each frame. Returns the frames' lengths, and those of the bars' paintings.
GESTURE = """async () => {
  const { chart } = await import("/static/plan.js");
  const [frames, paintings] = [[], []];
  let painted = performance.now();
  const count = () => (paintings.push(performance.now() - painted), (painted = performance.now()));
  chart.painter.addEventListener("message", count);
  for (let at = 0, last = await new Promise(requestAnimationFrame); at < 300; at++) {
    const delta = Math.floor(at / 10) % 2 ? -5 : 5;
    const turn = Math.floor(at / 20) % 2 ? { deltaX: delta } : { deltaY: delta };
    chart.canvas.dispatchEvent(new WheelEvent("wheel", { clientX: 700, clientY: 400, ...turn }));
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  chart.painter.removeEventListener("message", count);
  return [frames, paintings];
}"""
DRAWN = "async () => (await import('/static/plan.js')).chart.plan.bars.length"


def load(client: ccs.Client, requests: int) -> None:
    chance = random.Random(1)
    for first in range(0, requests, 10):
        nodes = chance.choices((1, 2, 4, 8, 16, 32, 64, 128), (25, 20, 18, 14, 10, 7, 4, 2))[0]
        minutes = chance.choice((20, 30, 45, 60, 90, 120, 240))
        elements = range(min(10, requests - first))
        client.submit(["true"], nodes=nodes, time=60 * minutes, array=elements, clean_env=True)


def measure(page: Page) -> float:
    """The mean length of a frame. The page's CPU time says more on a machine that is busy."""
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu_seconds() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(it["value"] for it in metrics if it["name"] == "TaskDuration")

    began = cpu_seconds()
    frames, paintings = page.evaluate(GESTURE)
    cpu = 1000 * (cpu_seconds() - began) / len(frames)
    slow = statistics.quantiles(frames, n=20)[-1]
    print(
        f"{page.evaluate(DRAWN):6,} bars: frames {statistics.median(frames):.1f} ms (median), "
        f"{slow:.1f} ms (95%), {cpu:.1f} ms of the page's CPU; "
        f"bars painted anew every {statistics.median(paintings):.0f} ms"
    )
    return statistics.mean(frames)


def compare(link: str, client: ccs.Client, requests: int) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(link)
        page.get_by_text("Nothing is planned").wait_for()
        empty = measure(page)
        page.goto("about:blank")
        load(client, requests)
        for most in (2_000, 20_000):
            began = time.monotonic()
            bars = len(client.plan(most_bars=most).bars)
            print(f"{bars:6,} bars: GetPlan and decoding {time.monotonic() - began:.2f} s")
        page.goto(link)
        page.locator("#chart").wait_for()
        while page.evaluate(DRAWN) < bars:
            page.get_by_role("button", name="All").click()
            page.wait_for_timeout(500)
        print(f"mean frame, full against empty: {measure(page) / empty:.2f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        (config := Path(directory, "island.toml")).write_text(CONFIG)
        os.environ["CCS_HOME"] = f"{directory}/home"
        command = [sys.executable, "-m", "ccs"]
        subprocess.run([*command, "up", "--config", config], check=True, capture_output=True)
        web = subprocess.Popen([*command, "web", "--port", "0"], stdout=subprocess.PIPE, text=True)
        try:
            with ccs.Client(timeout=300) as client:
                requests = int(sys.argv[1]) if sys.argv[1:] else 10_000
                compare(web.stdout.readline().strip(), client, requests)
        finally:
            web.terminate()
            subprocess.run([*command, "down", "--kill"], capture_output=True)


if __name__ == "__main__":
    main()
