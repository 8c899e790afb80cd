"""Images and mounts, as users and the scripts for Pyxis write them."""

import os

import pytest

from ccs.client import encode
from ccs.model.errors import InvalidInput
from ccs.parsing.container import parse_image, parse_mount
from ccs.parsing.script import Script
from ccs.rpc.command_checks import check_container


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return os.fsencode(tmp_path)


def job(header, notices=None, **options):
    notice = (notices if notices is not None else []).append
    return Script("job.sh", f"#!/bin/sh\n{header}\ntrue\n".encode(), notice).job(options)


def test_a_directory_is_an_image_only_if_it_is_a_root_or_is_written_as_a_path(tmp_path, here):
    (tmp_path / "python").mkdir()
    (tmp_path / "box/.singularity.d").mkdir(parents=True)
    assert parse_image("python") == b"python"
    assert parse_image("./python") == here + b"/python"
    assert parse_image("box") == here + b"/box"
    assert parse_image("later.sif") == parse_image("oci-archive:later.sif") == here + b"/later.sif"
    assert parse_image("oras://host/x.sif") == b"oras://host/x.sif"


def test_a_mount_stays_at_its_path_unless_it_names_another(here):
    assert parse_mount("data:ro") == (here + b"/data", here + b"/data", True)
    assert parse_mount("/a:/b/:rw") == (b"/a", b"/b", False)
    for wrong in ("", ":/b", "/a:b", "/a:/b:z"):
        with pytest.raises(InvalidInput, match="is not SRC"):
            parse_mount(wrong)


def test_a_mount_needs_an_image_and_there_are_at_most_100():
    with pytest.raises(InvalidInput, match="Name its image with --image"):
        encode.container({"mount": "/a"})
    check_container(encode.container({"image": "x", "mount": ["/a"] * 100}))
    with pytest.raises(InvalidInput, match="at most 100 mounts"):
        check_container(encode.container({"image": "x", "mount": ["/a"] * 101}))


def test_the_options_of_pyxis_are_translated_or_noticed():
    notices = []
    found = job(
        "#SBATCH --container-image me@nvcr.io\\#nvidia/pytorch:24.01 --no-container-mount-home\n"
        "#SBATCH --container-mounts /a:/b:ro+rprivate,/c --container-remap-root",
        notices,
    )
    assert found["image"] == "nvcr.io/nvidia/pytorch:24.01"
    assert (found["mount"], found["mount_home"]) == (["/a:/b:ro", "/c"], False)
    assert notices == ["--container-remap-root is ignored: a container has only your own rights."]


def test_the_command_lines_image_wins_and_keeps_the_scripts_mounts():
    found = job("#SBATCH --container-image old --container-mounts /a:/b", image="new")
    assert (found["image"], found["mount"]) == ("new", ["/a:/b"])


@pytest.mark.parametrize(
    "options",
    [
        "--container-name=kept",
        "--container-save=x",
        "--container-image=x --container-mounts=a:/b:z",
    ],
)
def test_what_pyxis_would_do_differently_is_refused(options):
    with pytest.raises(InvalidInput, match="cannot be honoured"):
        job(f"#SBATCH {options}")
