"""The `download` command, tested against an HTTP server on the loopback interface."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from multimorb.io.downloads import DATASETS, PublicDataset

CONTENTS = b"snp,z\nrs1,2\n"


class Mirror(NamedTuple):
    """The directory that a local server serves, and the paths that it has been asked for."""

    directory: Path
    requests: list[str]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Start a local server, and make it the default mirror."""
    mirror = Mirror(tmp_path / "served", [])

    class RecordingHandler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            mirror.requests.append(self.path)

    handler = partial(RecordingHandler, directory=mirror.directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MULTIMORB_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MULTIMORB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield mirror
        server.shutdown()


@pytest.fixture
def served_file(mirror, monkeypatch):
    """Replace bmi-phewas with a data set of one file, and return that file's path on the mirror."""
    files = {"data/z.csv": hashlib.sha256(CONTENTS).hexdigest()}
    monkeypatch.setitem(DATASETS, "bmi-phewas", PublicDataset("a/b", "c0ffee", files, "a test"))
    path = mirror.directory / "a/b/c0ffee/data/z.csv"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENTS)
    return path


@pytest.fixture
def published_data(mirror, reference):
    """Serve the published files from the reference directory."""
    for name, subdirectory in ("bmi-phewas", "pwc-mr"), ("mdd-model", "trajectories"):
        dataset = DATASETS[name]
        for repository_path in dataset.files:
            path = mirror.directory / dataset.repository / dataset.commit / repository_path
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(reference / subdirectory / path.name, path)


def test_file_is_downloaded_again_only_if_cache_is_corrupt(cli, mirror, served_file, tmp_path):
    code, output, _ = cli("download", "bmi-phewas")
    assert code == 0
    assert Path(output.splitlines()[0]).read_bytes() == CONTENTS
    assert cli("download", "bmi-phewas", "--out", "second", "--quiet") == (0, "", "")
    assert mirror.requests == ["/a/b/c0ffee/data/z.csv"]

    (tmp_path / "cache/bmi-phewas/z.csv").write_text("corrupt")
    assert cli("download", "bmi-phewas", "--out", "third")[0] == 0
    assert Path("third/z.csv").read_bytes() == CONTENTS


@pytest.mark.parametrize(
    ("modify_file", "message"),
    [(Path.unlink, "404"), (partial(Path.write_text, data="x"), "SHA256")],
)
def test_missing_or_modified_file_is_rejected(cli, served_file, tmp_path, modify_file, message):
    modify_file(served_file)
    code, _, errors = cli("download", "bmi-phewas")
    assert code == 2
    assert message in errors
    assert not Path("bmi-phewas").exists()
    assert not list((tmp_path / "cache").rglob("z.csv"))


def test_user_file_is_never_replaced(cli, served_file):
    Path("z.csv").write_text("user data")
    code, _, errors = cli("download", "bmi-phewas", "--out", ".")
    assert code == 2
    assert "not the published file" in errors
    assert Path("z.csv").read_text() == "user data"


def test_unwritable_output_is_rejected_before_any_request(cli, mirror, served_file):
    Path("file").touch()
    code, _, errors = cli("download", "bmi-phewas", "--out", "file/data")
    assert code == 2
    assert "cannot be written" in errors
    assert mirror.requests == []


def test_published_model_matches_its_checksums(cli, published_data):
    assert cli("download", "mdd-model")[0] == 0
    assert len(list(Path("mdd-model").iterdir())) == 2


@pytest.mark.slow
def test_manual_reproduces_the_pwc_paper(examples, published_data):
    output = examples("docs/methods/pwc-mr.md", "text")
    assert "6 clusters of 324 variants for 21001_irnt, across 407 traits" in output
    assert "Q = 130.52 on 5 df" in output
