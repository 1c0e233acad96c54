import base64
import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from pipeline.errors import UserError

CONTENT = b"Go\tVa\n"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()
SECRET = "hunter2"


class Handler(SimpleHTTPRequestHandler):
    """Rejects Python's user agent. The query string selects a further failure mode."""

    def do_GET(self):
        query, login = self.path.partition("?")[2], base64.b64encode(f"me:{SECRET}".encode())
        self.server.request_count += 1
        if "python" in self.headers["User-Agent"].lower():
            self.send_error(406)
        elif query == "flaky" and self.server.request_count == 1:
            self.send_error(503)
        elif query == "login" and self.headers["Authorization"] != f"Basic {login.decode()}":
            self.send_error(401)
        elif query.startswith("token=") and query != f"token={SECRET}":
            self.send_error(403)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server_url(workspace, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    workspace.write_file("site/pairs.tsv", CONTENT)
    handler = functools.partial(Handler, directory=workspace.root / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.request_count = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_download(workspace, **settings):
    workspace.set_params(downloads={"web": settings})
    workspace.run_stages("download", start="download")
    return {
        path.name: path.read_bytes() for path in (workspace.root / "data/downloads/web").iterdir()
    }


def test_download_with_matching_checksum_is_saved(workspace, server_url):
    assert run_download(
        workspace, urls=[f"{server_url}/pairs.tsv"], sha256={"pairs.tsv": CHECKSUM}
    ) == {"pairs.tsv": CONTENT}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pairs.tsv", rf"Checksum mismatch for \S+/pairs\.tsv: expected 0{{64}}, got {CHECKSUM}"),
        ("missing.tsv", r"missing\.tsv.*PAIRLOOM_MIRROR"),
    ],
)
def test_failed_download_raises_named_error_and_writes_no_output(
    workspace, server_url, name, message
):
    with pytest.raises(UserError, match=message):
        run_download(workspace, urls=[f"{server_url}/{name}"], sha256={name: "0" * 64})
    assert not workspace.compute_checksums("data/downloads")


def test_download_is_retried_after_server_error(workspace, server_url):
    assert run_download(workspace, urls=[f"{server_url}/pairs.tsv?flaky"]) == {"pairs.tsv": CONTENT}


def test_download_authenticates_with_netrc(workspace, server_url, monkeypatch):
    monkeypatch.setenv("NETRC", "netrc")
    with pytest.raises(UserError, match=r"HTTP 401.*\.netrc"):
        run_download(workspace, urls=[f"{server_url}/pairs.tsv?login"])
    workspace.write_file("netrc", f"machine 127.0.0.1 login me password {SECRET}")
    assert run_download(workspace, urls=[f"{server_url}/pairs.tsv?login"]) == {"pairs.tsv": CONTENT}


def test_token_from_environment_is_sent_and_never_printed(
    workspace, server_url, monkeypatch, capsys
):
    with pytest.raises(UserError, match="needs the environment variable CORPUS_TOKEN"):
        run_download(workspace, urls=[f"{server_url}/pairs.tsv?token=$CORPUS_TOKEN"])
    monkeypatch.setenv("CORPUS_TOKEN", SECRET)
    assert run_download(workspace, urls=[f"{server_url}/pairs.tsv?token=$CORPUS_TOKEN"]) == {
        "pairs.tsv": CONTENT
    }
    with pytest.raises(UserError, match="HTTP 404") as error:
        run_download(workspace, urls=[f"{server_url}/missing.tsv?token=$CORPUS_TOKEN"])
    assert SECRET not in str(error.value) + capsys.readouterr().out


@pytest.mark.parametrize(
    "urls",
    [
        [f"http://me:{SECRET}@127.0.0.1/a.tsv"],
        [f"http://{SECRET}@127.0.0.1/a.tsv"],
        [f"http://me:a/{SECRET}@127.0.0.1/a.tsv"],
        [f"ftp://me:{SECRET}@127.0.0.1/a.tsv"],
        [f"http://127.0.0.1/a.tsv?dl=1&Access_Token={SECRET}"],
        [f"http://127.0.0.1/a.tsv?X-Amz-Signature={SECRET}"],
        [f"http://127.0.0.1/a.tsv?t={SECRET * 4}"],
        [f"http://127.0.0.1/a.tsv?user=me&p={SECRET}"],
        [f"http://127.0.0.1/a.tsv;jsessionid={SECRET}"],
        [f"http://127.0.0.1/a.tsv#key={SECRET}"],
        f"http://me:{SECRET}@127.0.0.1/a.tsv",
    ],
)
def test_credentials_in_url_fail_check_without_being_printed(workspace, urls):
    workspace.add_corpus(CONTENT)
    workspace.set_params(downloads={"web": {"urls": urls}})
    with pytest.raises(UserError, match=r"downloads\.web\.urls") as error:
        workspace.run_stages("check")
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("url", ["http://:80/a.tsv", "http://127.0.0.1:x/a.tsv", "http://[/a.tsv"])
def test_malformed_url_is_rejected(workspace, url):
    with pytest.raises(UserError, match=r"must be an http\(s\) URL"):
        run_download(workspace, urls=[url])


@pytest.mark.parametrize(
    "suffix",
    ["?download=true", "?keyword=law&tokenized=1", "?f=Europarl2018", f"#sha256={CHECKSUM}"],
)
def test_url_with_public_parameters_is_downloaded(workspace, server_url, suffix):
    assert run_download(workspace, urls=[f"{server_url}/pairs.tsv{suffix}"]) == {
        "pairs.tsv": CONTENT
    }


def test_mirror_takes_precedence_and_checksum_selects_among_equal_names(
    workspace, server_url, monkeypatch
):
    workspace.write_file("mirror/a/only.tsv", b"other\n")
    workspace.write_file("mirror/b/deep/only.tsv", CONTENT)
    monkeypatch.setenv("PAIRLOOM_MIRROR", "mirror")
    with pytest.raises(UserError, match="differ"):
        run_download(workspace, urls=[f"{server_url}/only.tsv"])
    with pytest.raises(UserError, match=r"Checksum mismatch for mirror/a/only\.tsv: expected 0"):
        run_download(workspace, urls=[f"{server_url}/only.tsv"], sha256={"only.tsv": "0" * 64})
    assert run_download(
        workspace, urls=[f"{server_url}/only.tsv"], sha256={"only.tsv": CHECKSUM}
    ) == {"only.tsv": CONTENT}


def test_starter_corpus_is_copied_from_package(workspace):
    workspace.set_params(
        downloads={"starter": {"package": "jupyterlab_language_pack_fr_FR"}},
        corpora={"starter": {"files": ["data/downloads/starter"]}},
    )
    workspace.run_stages(until="ingest")
    records = workspace.read_table("ingest/starter")
    assert len(records) == 3509
    assert records.reason.isna().all()
    assert {("%1 Item", "%1 élément"), ("%1 Items", "%1 éléments")} <= set(
        zip(records.src, records.tgt, strict=True)
    )
