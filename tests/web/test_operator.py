"""The pages of an operator, among another user's work."""

import re
from collections import Counter

import pytest

from tests.harness import wait_for
from tests.web.site import Site

CONFIG = """\
name = "lab"
access = { operators = ["daemon"] }
planning = { policy = "fcfs", guaranteed_per_user = 1, kill_grace = "1s" }
partitions = [{ name = "main", sharing = "whole-node" }]
nodes = [{ names = "n[1-5]", partition = "main", cpus = 2, memory = "2G", agent = "local" }]
"""

# For each bar on the canvas: its name, and the colours of the pixels on a line across it.
CROSS_SECTIONS = """async () => {
  const { chart } = await import("/static/plan.js");
  const hex = (pixel) => "#" + [...pixel].map((it) => it.toString(16).padStart(2, 0)).join("");
  return chart.plan.bars.map(({ name, start, end, bands }) => {
    const [left, right, y] = [chart.x(start), chart.x(end), chart.y(bands[1] - 0.3)];
    const { data } = chart.pen.getImageData(left - 2, y, right - left + 4, 1);
    const colour = (_, at) => hex(data.slice(4 * at, 4 * at + 3));
    return [name, Array.from({ length: data.length / 4 }, colour)];
  });
}"""


@pytest.fixture(scope="module")
def site(start_module_island):
    island = start_module_island(CONFIG)
    token = island.client().access.create_token("web", user="daemon", scopes="submit,operate")
    site = Site(island, token=token.secret)
    yield site
    site.stop()


def actions(reply):
    assert reply.status == 200, reply.text
    return set(re.findall(r'(?:action|href)="/\w+/\d+/([\w.]+)"', reply.text))


def test_another_users_job_offers_only_what_an_operator_may_do(site):
    owner = site.island.client()
    job = owner.submit(["true"], time="1m", at="+9h", output="/dev/null")
    assert actions(site.get(f"/requests/{job.id}")) == {"cancel", "extend", "hold"}
    site.confirm(f"/requests/{job.id}/cancel").json()
    assert actions(site.get(f"/requests/{job.id}")) == set()


def test_an_operator_sees_who_loses_before_a_job_is_made_urgent(site):
    owner = site.island.client()
    job = {"nodes": 5, "time": "1h", "output": "/dev/null"}
    victim, waiting = (owner.submit(["sleep", "900"], **job) for _ in range(2))
    assert "urgent" in actions(site.get(f"/requests/{waiting.id}"))
    assert "will have to run again" in site.post(f"/requests/{waiting.id}/urgent").text
    assert owner.get(victim).reason is None
    site.confirm(f"/requests/{waiting.id}/urgent").json()
    wait_for(lambda: owner.get(waiting).state == "running")
    owner.withdraw(victim, waiting)


@pytest.mark.slow
def test_another_users_campaign_shows_its_numbers_and_no_more(site):
    owner = site.island.client()
    step = {"name": "s", "range": "1-2", "retries": 0, "command": "echo hush >&2; mkdir once"}
    campaign = owner.campaigns.create({"steps": [step]}, directory=site.island.workdir)
    wait_for(lambda: owner.campaigns.get(campaign).state.is_final, 100)
    reply = site.get(f"/campaigns/{campaign.id}")
    assert actions(reply) == set()
    assert ("1 task for good" in reply.text, "hush" in reply.text) == (True, False)
    assert site.get(f"/campaigns/{campaign.id}/results.zip").status == 403


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_each_kind_of_bar_has_its_look_and_mine_an_outline(site, visit):
    owner = site.island.client()
    wait_for(lambda: not owner.list())
    job = {"time": "1h", "output": "/dev/null"}
    owner.submit(["sleep", "900"], on="n1", name="running", **job)
    owner.submit(["true"], on="n1", name="guaranteed", **job)
    owner.submit(["true"], on="n1", name="hollow", **job)
    owner.submit(["sleep", "900"], on="n2", name="background", background=True, **job)
    owner.reserve(on="n3", at="+1h", time="1h", name="fixed")
    owner.reserve(on="n4", at="+1h", time="1h", name="tentative", tentative="30m")
    site.post("/nodes/maintain", on="n5", at="+1h", time="1h").json()

    page = visit(site)
    wait_for(lambda: len(page.evaluate(CROSS_SECTIONS)) == 7)
    page.get_by_role("button", name="All", exact=True).click()
    colours = page.evaluate("import('/static/plan.js').then(({ chart }) => chart.colours)")
    kinds = ("running", "guaranteed", "hollow", "background", "fixed", "tentative", "maintenance")
    assert len({colours[kind] for kind in kinds}) == 7

    def looks():
        return {
            name or "maintenance": (Counter(line).most_common(1)[0][0], colours["ink"] in line)
            for name, line in page.evaluate(CROSS_SECTIONS)
        }

    wait_for(lambda: looks() == {kind: (colours[kind], kind == "maintenance") for kind in kinds})
    page.get_by_label("Highlight mine").uncheck()
    wait_for(lambda: looks() == {kind: (colours[kind], False) for kind in kinds})
