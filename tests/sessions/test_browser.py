import importlib.metadata
import importlib.util
import json
import os
import re
from urllib.parse import urlsplit

import pytest

from tests.harness import FOUR_NODES, wait_for
from tests.needs import need
from tests.sessions.rig import ECHO, Visitor, ports_of, settle, write_app
from tests.web.conftest import browser, visit  # noqa: F401
from tests.web.site import Site, other_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

FORM = """<h2>Your project</h2><script>document.title = "ran"</script>
<label>Project <input name="action"></label>
<label>Kernel <select name="kernel"><option>Python<option>R</select></label></form></div>"""
TRANSFORM = '#!/bin/sh\nif grep -q closed; then echo "<b>That</b> is closed." >&2; exit 1; fi'


@pytest.fixture(scope="module")
def site(start_module_island):
    island = start_module_island(FOUR_NODES.replace("gpus = 0", "gpus = 1"))
    write_app(
        settle(island), "echo", "title = Echo", run=ECHO, form__html=FORM, transform=TRANSFORM
    )
    for package in ("jupyterlab", "notebook"):
        need(importlib.util.find_spec(package), package)
    files = importlib.metadata.files("jupyterlab")
    programs = next(file for file in files if file.name == "jupyter-lab").locate().resolve().parent
    island.env["PATH"] += f"{os.pathsep}{programs}"
    island.env |= {"HOME": str(island.workdir.parent), "SHELL": "/bin/sh"}
    site = Site(island)
    yield site
    site.stop()


@pytest.fixture
def page(site, visit):  # noqa: F811
    page = visit(site, "/sessions")
    hosts = set()
    page.context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname or ""))
    yield page
    assert not [host for host in hosts if not re.fullmatch(r"|127\.0\.0\.1|\w+\.localhost", host)]


def open_app(page):
    with page.context.expect_page(timeout=120_000) as opened:
        page.get_by_role("button", name="Open").click(timeout=120_000)
    opened.value.set_default_timeout(120_000)
    return opened.value


def id_of(page):
    return urlsplit(page.url).path.rpartition("/")[2]


def end(page):
    page.get_by_role("button", name="End", exact=True).click()
    page.get_by_role("button", name="End it").click()
    page.locator("#standing .state.ended").wait_for()


def test_jupyterlab_runs_a_cell_on_its_node(page, site):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cell["source"] = "import os; print(6 * 7, 'in job', os.environ['CCS_JOB_ID'])"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 4}
    (site.island.workdir / "first.ipynb").write_text(json.dumps(notebook))
    page.get_by_role("link", name="JupyterLab").click()
    page.get_by_text("It would start now").wait_for()
    page.get_by_role("button", name="Start").click()
    lab = open_app(page)
    lab.get_by_text("first.ipynb").dblclick()
    lab.get_by_text("| Idle").wait_for()
    lab.locator(".jp-Cell .cm-content").press("Shift+Enter")
    id = id_of(page)
    lab.get_by_text(f"42 in job {id}").wait_for()
    # Not the kernel's five channels: only the inlet for what its forked children print.
    assert len(ports_of(site.island, id)) <= 1

    session = urlsplit(lab.url)
    assert "@" not in lab.evaluate("document.baseURI")
    with other_port() as (port, heard):
        lab.goto(f"http://{session.hostname}:{port}/")
    copied = heard[0] | {"Host": session.netloc}
    assert Visitor(session.geturl()).send("/api/contents", **copied).status == 403
    lab.goto(session.geturl())
    lab.locator(".jp-DirListing").get_by_text("first.ipynb").wait_for()
    lab.close()
    end(page)


def test_the_terminal_runs_a_command_on_its_node(page, site):
    page.get_by_role("link", name="Your shell").click()
    page.get_by_role("button", name="Start").click()
    terminal = open_app(page)
    heard = []
    terminal.on("websocket", lambda socket: socket.on("framereceived", heard.append))

    def shows(text):
        terminal.wait_for_timeout(50)  # Playwright passes on events only while it is called.
        return text in str(heard)

    terminal.locator(".xterm-screen").click()
    wait_for(lambda: shows('"stdout"'), 90)
    terminal.keyboard.type("echo job$CCS_JOB_ID\n")
    wait_for(lambda: shows(f"job{id_of(page)}"), 90)
    terminal.close()
    end(page)


def test_a_form_is_inert_and_the_app_gets_its_answers_but_no_cookie_of_ours(page, site):
    page.get_by_role("link", name="Echo").click()
    page.get_by_role("button", name="Continue").click()
    page.get_by_label("Project").fill("closed")
    page.get_by_label("Kernel").select_option("R")
    page.get_by_role("button", name="Continue").click()
    page.get_by_text("<b>That</b> is closed").wait_for()
    assert page.title() == "Start Echo · ccs"
    page.get_by_label("Project").fill("<ours>")
    page.get_by_role("button", name="Continue").click()
    app = open_app(page)
    seen = json.loads(app.locator("pre").inner_text())
    assert seen["answers"] == {"form.html": {"action": "<ours>", "kernel": "R"}}
    assert seen["cookie"] is None
    assert app.evaluate("[window.opener, localStorage.length]") == [None, 0]
    page.get_by_text("echo is listening").wait_for()
    path = urlsplit(page.url).path
    assert (
        site.send(
            "POST",
            f"{path}/open",
        ).status
        == 403
    )
    in_plan = site.get(path.replace("sessions", "requests")).text
    assert ("Its session" in in_plan, "/output" in in_plan) == (True, False)  # It has the secret.
    end(page)


def test_a_booked_session_shows_its_start_and_is_extended_and_cancelled(page, site):
    client = site.island.client()
    client.reserve(nodes=4, time="1h", at="tomorrow 8am")
    page.get_by_role("link", name="JupyterLab").first.click()
    page.get_by_label("GPUs").fill("1")
    page.locator("[name=time]").fill("2h")
    page.get_by_label("Start at").fill("tomorrow 8:30")
    page.get_by_role("button", name="From tomorrow 09:00").click()
    page.get_by_text("It would probably start by tomorrow 09:00").wait_for()
    page.get_by_role("button", name="Start").click()
    page.get_by_text("Booked for tomorrow 09:00").wait_for()
    id = id_of(page)
    page.locator("#facts").get_by_text("1 GPU").wait_for()
    page.get_by_role("button", name="Extend").click()
    page.locator("#facts").get_by_text("tomorrow 11:30").wait_for()
    page.get_by_role("button", name="Cancel").click()
    page.locator("#standing .state.ended").wait_for()
    assert client.get(id).state == "cancelled"
