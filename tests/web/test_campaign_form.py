import zipfile

import pytest

from tests.harness import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def upload(page, name, data):
    """Returns the split, once the page has read the file."""
    page.locator("[name=upload]").set_input_files(
        {"name": name, "mimeType": "text/plain", "buffer": data}
    )
    page.locator("#pieces pre", has_text=data.decode().split()[0]).wait_for()
    return page.locator("[name=split]:checked").input_value()


def reload(page):
    """A reload goes by way of the sign-in page, so the form's scripts load after that has."""
    page.reload()
    page.locator("#campaign").wait_for()
    page.wait_for_load_state()


def test_a_file_suggests_a_split_only_where_none_was_chosen(site, visit):
    page = visit(site, "/campaigns/new")
    assert upload(page, "runs.csv", b"lr\n1\n") == "csv"
    assert upload(page, "seq.txt", b">a\nAC\n") == "records"
    page.get_by_text("By rows of a table").click()
    assert upload(page, "runs.tsv", b"rate\n1\n") == "csv"

    reload(page)
    page.get_by_text("By lines").click()
    assert upload(page, "ids.csv", b"7\n8\n") == "lines"

    reload(page)
    page.get_by_label("So many to a task").fill("2")
    assert upload(page, "ids.csv", b"5\n6\n") == "lines"
    assert upload(page, "quotes.txt", b">x\ny\n") == "lines"


def test_the_download_of_a_campaign_that_is_not_done_says_what_it_lacks(site, visit):
    campaigns = site.island.client().campaigns
    script = "case {item} in 2) exit 3;; 3|4) sleep 600;; esac; echo {item}"
    steps = [{"name": "s", "range": "1-4", "command": script}]
    description = {"retries": 0, "pilots": {"max": 1, "cpus": 1}, "steps": steps}
    id = campaigns.create(description, directory=site.island.workdir).id
    wait_for(lambda: (it := campaigns.get(id).tasks).failed and it.done, 120)
    campaigns.cancel(id)

    page = visit(site, f"/campaigns/{id}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download results").click()
    assert download.value.suggested_filename == f"campaign-{id}-incomplete.zip"
    archive = zipfile.ZipFile(download.value.path())
    assert archive.namelist() == ["0000001.out", "LEFT-OUT.txt"]
    standing, _, *notes = archive.read("LEFT-OUT.txt").decode().splitlines()
    assert "is cancelled" in standing
    assert "1 of 4 done, 1 failed" in standing
    assert notes == [
        "Left out: 3",
        "Task 2, '0000002' of step s, failed (exit 3).",
        "Task 3, '0000003' of step s, is not done.",
        "Task 4, '0000004' of step s, is not done.",
    ]
