"""Chromium goes through each part, on a live island."""

import re
import zipfile
from datetime import datetime, timedelta

import pytest

from ccs import State
from tests.harness import wait_for
from tests.web.site import Site, other_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def client(site):
    client = site.island.client()
    yield client
    client.withdraw(*client.list())
    wait_for(lambda: not client.list())


def chart(page, expression):
    """Its value, where `chart` is the one on the page."""
    return page.evaluate(f"import('/static/plan.js').then(({{ chart }}) => {expression})")


def spot(page, time, unit):
    """Where a time and a height lie in the window."""
    box = page.locator("#chart").bounding_box()
    x, y = chart(page, f"[chart.x({time.timestamp()}), chart.y({unit})]")
    return box["x"] + x, box["y"] + y


def colour_at(page, time, unit):
    at = f"chart.x({time.timestamp()}), chart.y({unit})"
    return "#" + bytes(chart(page, f"[...chart.pen.getImageData({at}, 1, 1).data]")[:3]).hex()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_the_plan_moves_and_tells_details_and_a_drag_reserves(site, client, visit, expect):
    page = visit(site)
    expect(page.get_by_text("Nothing is planned")).to_be_visible()
    assert "key" not in page.url

    job = client.submit(["sleep", "900"], on="n[1-2]", time="1h", name=MARKUP, output="/dev/null")
    expect(page.locator("#summary")).to_contain_text("1 running", timeout=120_000)
    press(page, "Now")
    middle = job.start + timedelta(minutes=30)
    wait_for(lambda: colour_at(page, middle, 1.5) == chart(page, "chart.colours.running"))
    page.mouse.move(*spot(page, middle, 1))
    expect(page.locator("#details")).to_contain_text(f"{job.id} {MARKUP}")

    span = chart(page, "chart.view.span")
    page.mouse.wheel(0, 200)
    wait_for(lambda: chart(page, "chart.view.span") > span)
    start = chart(page, "chart.view.start")
    x, y = spot(page, middle, 1)
    page.mouse.down()
    page.mouse.move(x - 100, y, steps=3)
    page.mouse.up()
    assert chart(page, "chart.view.start") > start + 200

    page.mouse.move(*spot(page, middle, 2.5))
    page.mouse.down()
    page.mouse.move(*spot(page, middle + timedelta(minutes=20), 3.5), steps=3)
    page.mouse.up()
    expect(page.locator("dialog .choices")).to_contain_text("2 nodes")
    page.get_by_label("Name").fill("drawn")
    page.keyboard.press("Enter")
    expect(page.locator("#summary")).to_contain_text("1 ahead")
    (reservation,) = client.list(name="drawn")
    assert sorted(reservation.on) == ["n3", "n4"]
    assert abs(reservation.start - middle) < timedelta(minutes=3)
    assert abs(reservation.time_limit - timedelta(minutes=20)) < timedelta(minutes=3)

    page.mouse.move(0, 0)
    page.locator("#chart").focus()
    for key in ("Home", "n", "n", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(f"Reservation {reservation.id} (drawn)")


def test_a_job_from_its_offers_to_its_end(site, client, visit, expect):
    blocker = client.reserve(nodes=3, time="1h", name="blocker")
    page = visit(site, "/requests/new")
    script = f"echo '{MARKUP}'\nuntil test -e go; do sleep 0.1; done; echo later; sleep 900"
    page.get_by_label("Command").fill(script)
    page.locator("[name=nodes]").press_sequentially("2")
    expect(page.locator(".choices button").first).to_contain_text("2 nodes")
    page.get_by_role("button", name="Starts now").click()
    expect(page.locator("[name=nodes]")).to_have_value("1")
    page.locator("[name=nodes]").fill("2")
    page.locator("[name=tentative]").fill("20m")
    press(page, "Put it into the plan")

    press(page, "Confirm")
    expect(page.locator("h1 + .state")).to_have_text("planned")
    expect(page.locator("#standing table")).to_contain_text("blocker")
    client.cancel(blocker)
    expect(page.locator("#output")).to_have_text(MARKUP)
    (site.island.workdir / "go").touch()
    expect(page.locator("#output")).to_contain_text("later")

    (job,) = client.list()
    client.reserve(nodes=4, time="1h", at=job.end + timedelta(minutes=10))
    press(page, "Extend")
    page.locator("#extend .choices button").click()
    press(page, "Extend")
    expect(page.locator("#facts")).to_contain_text(re.compile(r"time limit1h\d+m"))

    page.get_by_role("link", name="Requests").click()
    page.get_by_label("Name").fill("ech")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="echo").click()
    press(page, "Cancel")
    press(page, "Cancel it")
    expect(page.locator("h1 + .state")).to_have_text("cancelled")


def test_an_operator_drains_and_forces_a_window(site, client, visit, expect):
    client.wait(
        client.submit(["true"], name="punctual", time="1m", deadline="+1h", output="/dev/null")
    )
    victim = client.reserve(on="n1", time="1h", at="+5h", name="victim")
    page = visit(site, "/nodes")
    page.get_by_text("Drain nodes, or book maintenance").click()
    drain, window = (page.get_by_role("form", name=name) for name in ("Drain", "Maintenance"))
    drain.get_by_label("Nodes").fill("n4")
    drain.get_by_label("Reason").fill("a loud fan")
    press(page, "Drain")
    expect(page.locator("tbody tr").first).to_contain_text("a loud fan")
    press(page, "Resume n4")
    expect(page.locator("#totals")).to_contain_text("4 of 4")

    for name, text in {"on": "n1", "at": "+5h", "time": "2h"}.items():
        window.locator(f"[name={name}]").fill(text)
    window.get_by_role("checkbox").check()
    press(page, "Book the window")
    expect(page.get_by_role("dialog")).to_contain_text("victim")
    assert (client.get(victim).state, len(client.list())) == (State.PLANNED, 1)
    press(page, "Book it all the same")
    wait_for(lambda: any(record.maintenance for record in client.list()))

    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_role("row", name="punctual")).to_contain_text("met")


def test_a_campaign_from_its_upload_to_its_download(site, client, visit, expect):
    page = visit(site, "/campaigns")
    page.get_by_role("link", name="Start one").click()
    lines = b"\xef\xbb\xbf" + b"".join(b"%d\r\n" % number for number in range(1, 11))
    upload = {"name": "../my ids.txt", "mimeType": "text/plain", "buffer": lines}
    page.locator("[name=upload]").set_input_files(upload)
    page.get_by_label("So many to a task").fill("2")
    expect(page.locator("#pieces")).to_contain_text("5 tasks")
    fault = f"grep -qx 7 {{input}} && ! test -e mended && echo '{MARKUP}' >&2 && exit 3"
    page.get_by_label("Command", exact=True).fill(f"{fault}\npaste -sd+ {{input}}")
    page.get_by_text("More").click()
    page.get_by_label("Retries").fill("0")
    press(page, "Start the campaign")

    expect(page.locator("h1 + .state")).to_have_text("failed", timeout=180_000)
    expect(page.locator(".failure")).to_contain_text("1 task for good")
    expect(page.locator(".failure pre")).to_contain_text(MARKUP)
    page.get_by_label("Priority of map").fill("7")
    press(page, "Set")
    (campaign,) = client.campaigns.list(all=True)
    wait_for(lambda: client.campaigns.get(campaign).steps[0].priority == 7)
    (site.island.workdir / "mended").touch()
    press(page, "Retry what failed")
    expect(page.locator("h1 + .state")).to_have_text("done", timeout=180_000)
    assert [path.name for path in site.island.workdir.glob("grep-*/input/*")] == ["my_ids.txt"]

    with page.expect_download() as download:  # As by the mail's link.
        page.evaluate("url => location.assign(url)", f"/campaigns/{campaign.id}/results.zip")
    archive = zipfile.ZipFile(download.value.path())
    sums = b"".join(map(archive.read, sorted(archive.namelist())))
    assert sums == b"1+2\n3+4\n5+6\n7+8\n9+10\n"


def test_the_details_of_a_waiting_bar_give_its_two_starts(site, client, visit, expect):
    client.reserve(nodes=4, time="1h")
    job = client.submit(["true"], nodes=4, time="1h")
    page = visit(site)
    expect(page.locator("#summary")).to_contain_text("1 ahead", timeout=120_000)
    page.mouse.move(*spot(page, job.start + timedelta(minutes=20), 2))
    expect(page.locator("#details")).to_contain_text("Starts probably")
    expect(page.locator("#details")).to_contain_text("at the latest")


def test_a_phone_fits_every_page_and_takes_fingers(site, client, visit, expect):
    reservation = client.reserve(nodes=4, time="1h", at="+10m", name="w" * 60)
    page = visit(site, color_scheme="dark", **PHONE)
    expect(page.locator("#summary")).to_contain_text("0 running · 1 ahead", timeout=120_000)
    press(page, "Now")
    page.touchscreen.tap(*spot(page, reservation.start + timedelta(minutes=30), 2))
    expect(page.locator("#details a")).to_have_attribute("href", f"/requests/{reservation.id}")

    span, screen = chart(page, "chart.view.span"), page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)):
        fingers = [{"x": 200 + side * apart, "y": 240} for side in (-1, 1) if apart]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    wait_for(lambda: chart(page, "chart.view.span") < span / 2)

    for path in (
        "",
        "top",
        "requests",
        "requests/new",
        f"requests/{reservation.id}",
        "campaigns",
        "campaigns/new",
        "nodes",
        "usage",
    ):
        page.goto(f"/{path}")
        expect(page.locator("header.top")).to_be_visible()
        expect(page.get_by_text("Back to the plan")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path


def test_a_page_says_when_it_is_cut_off(site, visit, expect):
    second = Site(site.island)
    page = visit(second, "/requests")
    site.island.ccs("down")
    expect(page.locator("#offline")).to_contain_text("The island does not answer")
    site.island.ccs("up")
    expect(page.locator("#offline")).to_be_hidden()
    second.stop()
    expect(page.locator("#offline")).to_contain_text("ccs web has stopped")


def test_a_foreign_link_cannot_replace_the_key(site, visit, expect):
    page = visit(site)
    page.goto("/nodes?key=x")
    expect(page.locator("h1")).to_have_text("Nodes")
    assert page.evaluate("localStorage.getItem('ccs-key')") == site.key

    page.evaluate("localStorage.clear()")
    page.goto("/nodes?key=x")
    expect(page.get_by_text("This link has expired")).to_be_visible()


def test_what_the_browser_sends_to_another_port_lets_nobody_in(site, visit):
    page = visit(site, "/requests")
    with other_port() as (port, heard):
        page.evaluate(f"location.assign('http://127.0.0.1:{port}/')")
        page.get_by_text("A neighbour").wait_for()
    assert site.send("GET", "/requests", headers=heard[0] | {"Host": site.host}).status == 401
    assert site.key not in str(heard)


def test_links_tabs_reloads_and_downloads_need_no_cookie(site, client, visit, expect):
    job = client.wait(client.submit(["echo", "kept"], name="talker", chdir=site.island.workdir))
    page = visit(site, "/requests?show=all", viewport={"width": 900, "height": 300})
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="talker").click(button="middle")
    expect(opened.value.locator("#output")).to_have_text("kept")
    expect(opened.value).to_have_url(f"{site.origin}/requests/{job.id}")

    page.get_by_role("link", name="talker").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == "kept\n"
    page.evaluate("scrollTo(0, 150)")
    page.reload()
    expect(page.locator("#output")).to_have_text("kept")
    assert page.evaluate("scrollY") == 150
    page.go_back()
    expect(page.locator("h1")).to_have_text("Requests")
    expect(page).to_have_url(f"{site.origin}/requests?show=all")


def test_enter_after_a_question_books_nothing_unseen(site, client, visit, expect):
    jobs = [
        client.submit(["sleep", "900"], on=node, name=f"on-{node}", time="1h", output="/dev/null")
        for node in ("n1", "n2")
    ]
    page = visit(site, "/nodes")
    page.get_by_text("Drain nodes, or book maintenance").click()
    window = page.get_by_role("form", name="Maintenance")
    window.get_by_role("checkbox").check()
    for node in ("n1", "n2"):
        for name, text in {"at": "now", "time": "2h", "on": node}.items():
            window.locator(f"[name={name}]").fill(text)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(f"on-{node}")
        page.keyboard.press("Enter")
        expect(page.locator("dialog")).to_have_count(0)
    assert [(it.id, it.reason) for it in client.list()] == [(job.id, None) for job in jobs]


def test_a_double_click_or_a_second_enter_changes_once(site, client, visit, expect):
    held = client.submit(["true"], time="1h", hold=True)
    page = visit(site, f"/requests/{held.id}")
    page.get_by_role("button", name="Extend").dblclick(delay=200)
    expect(page.locator("#toast")).to_contain_text("now has")
    assert client.get(held).time_limit == timedelta(minutes=90)

    page.clock.install()  # The second Enter comes at once, however slow this machine is.
    page.clock.pause_at(datetime.now() + timedelta(hours=1))

    def enter():
        with page.expect_response("**/extend"):
            page.get_by_label("Extend by").press("Enter")
        wait_for(lambda: not page.locator("[aria-busy]").count())
        return client.get(held).time_limit

    assert [enter(), enter()] == [timedelta(minutes=120)] * 2
    page.clock.fast_forward(3000)
    assert enter() == timedelta(minutes=150)


def test_back_restores_a_typed_command_and_a_new_form_is_empty(site, visit):
    page = visit(site, "/requests/new")
    command = page.locator("[name=command]")
    command.fill("python train.py")
    page.get_by_role("link", name="Nodes").click()
    page.get_by_role("heading", name="Nodes").wait_for()
    page.evaluate("history.back()")
    page.wait_for_function("() => document.querySelector('[name=command]')?.value", timeout=20_000)
    assert command.input_value() == "python train.py"
    page.get_by_role("link", name="Requests").click()
    page.locator("a[href='/requests/new']").first.click()
    command.wait_for()
    page.wait_for_load_state()
    assert command.input_value() == ""
