import hashlib
import io
import os
import zipfile

from ccs.client.campaigns.results import File
from ccs.web.downloads import Archive


def test_a_download_stays_inside_the_store(tmp_path):
    store, beside = tmp_path / "results", tmp_path / "results-of-another"
    (store / "step").mkdir(parents=True)
    beside.mkdir()
    (beside / "secret").write_text("secret")
    large = os.urandom(3_000_000)
    (store / "step" / "1.out").write_bytes(large)
    (store / "link").symlink_to(beside / "secret")
    (store / "way").symlink_to(beside)
    (store / "edited").write_text("by hand")
    os.mkfifo(store / "pipe")
    strays = [
        "link",
        "way/secret",
        "pipe",
        "step",
        "gone",
        "edited",
        "../results-of-another/secret",
    ]
    reported = [f"{store}/{name}" for name in ["step/1.out", *strays, f"{beside}/secret"]]

    archive = Archive([str(store)])
    sha256 = hashlib.sha256(large).hexdigest()
    outputs = [File(url, None, sha256, None) for url in [*reported, f"{beside}/secret"]]
    pieces = [*archive.add(outputs), archive.finish()]

    unpacked = zipfile.ZipFile(io.BytesIO(b"".join(pieces)))
    assert unpacked.namelist() == ["step/1.out", "LEFT-OUT.txt"]
    assert unpacked.read("step/1.out") == large
    assert unpacked.read("LEFT-OUT.txt").startswith(b"Left out: 9\n")
    assert max(map(len, pieces)) < len(large)
