"""The server's token, and its refusal to be open to other machines by accident."""

import json
from base64 import b64encode
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from planted import fit
from running import ask, eventually, new_model
from test_report_browser import browser  # noqa: F401
from test_serve import TEXTS, serving

from streamspec.pipeline.export import Exporter
from streamspec.serve.access import TOKEN_VARIABLE, Access

TOKEN = "correct:horse-battery-staple"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(autouse=True)
def _no_token_in_the_environment(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


@pytest.fixture
def serve(run, monkeypatch):
    """Run the command up to the point at which it would listen, and return its error."""

    def refuse(address):
        raise OSError("it would listen")

    monkeypatch.setattr("streamspec.serve.server.listening_socket", refuse)
    return lambda options: run(f"serve . {options}", code=1).err


@pytest.mark.parametrize("address", ["0.0.0.0:8000", "[::]:8000", "0:8000"])
def test_beyond_loopback_it_needs_a_token_or_the_flag(address, serve, monkeypatch, tmp_path):
    assert "or pass --no-token" in serve(f"--listen {address} --allow-host topics.example")
    assert "it would listen" in serve(f"--listen {address} --no-token")
    (tmp_path / "token").write_text(TOKEN)
    assert "it would listen" in serve(f"--listen {address} --token-file token")
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert "it would listen" in serve(f"--listen {address}")
    assert "cannot go with" in serve(f"--listen {address} --no-token")


@pytest.mark.parametrize("address", ["8000", "localhost:8000", "127.0.0.2:8000", "[::1]:8000"])
def test_on_loopback_it_needs_neither(address, serve):
    assert "it would listen" in serve(f"--listen {address}")


@pytest.mark.parametrize("token", ["", "\n", "swordfish", "swordfish " * 3, "swordfish" * 1000])
def test_an_unfit_token_is_refused_and_not_quoted(token, serve, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(token)
    errors = [serve("--token-file token")]
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    errors.append(serve(""))
    assert all("must hold 16 to" in error and "swordfish" not in error for error in errors)


def test_the_file_comes_before_the_environment_and_its_name_is_not_quoted(
    serve, monkeypatch, tmp_path
):
    monkeypatch.setenv(TOKEN_VARIABLE, "another-token-altogether")
    assert serve(f"--token-file {TOKEN}").startswith("error: cannot read --token-file: No such")
    (tmp_path / "token").write_text(TOKEN)
    access = Access.from_options("8000", tmp_path / "token", False, [])
    assert access.authorizes(f"Bearer {TOKEN}")
    assert not access.authorizes("Bearer another-token-altogether")


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    export, folder = tmp_path_factory.mktemp("export"), tmp_path_factory.mktemp("secret")
    (folder / "token").write_text(f"{TOKEN}\r\n")
    exporter = Exporter(export, keep=1)
    exporter.publish(new_model().snapshot())
    with (
        (folder / "log").open("w") as log,
        serving(export, "--token-file", folder / "token", stderr=log) as port,
    ):
        assert ask(port, "/readyz") == (503, '{"error": "the model is not ready"}')
        assert "not ready: " in ask(port, "/readyz", **BEARER)[1]
        exporter.publish(fit(new_model(), TEXTS).snapshot())
        eventually(lambda: ask(port, "/readyz")[0] == 200)
        yield port
    assert "horse" not in (folder / "log").read_text()


@pytest.mark.thorough
def test_every_route_but_the_probes_needs_the_token(port):
    paths = json.loads(ask(port, "/openapi.json", **BEARER)[1])["paths"]
    bodies = {"/predict": b'{"text": "word1"}', "/predict/batch": b'{"records": []}'}
    for path in [*paths, "/", "/report.json", "/docs", "/openapi.json"]:
        is_open = path in ("/healthz", "/readyz")
        assert ask(port, path, bodies.get(path))[0] == (200 if is_open else 401)
        status = ask(port, path, bodies.get(path), **BEARER)[0]
        assert status == (404 if path == "/leaderboard" else 200)
    assert "horse" not in ask(port, "/metrics", **BEARER)[1]


@pytest.mark.thorough
def test_only_the_token_will_do(port):
    def basic(pair):
        return f"Basic {b64encode(pair.encode()).decode()}"

    right = [f"bearer  {TOKEN}", basic(f":{TOKEN}"), basic(f"anyone:{TOKEN}")]
    wrong = ["", "Bearer", TOKEN, f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Digest {TOKEN}"]
    wrong += ["Bearer é", "Basic é", f"Basic {TOKEN}", basic("anyone:"), basic(TOKEN)]
    assert {ask(port, "/model", Authorization=header)[0] for header in right} == {200}
    assert {ask(port, "/model", Authorization=header)[0] for header in wrong} == {401}
    with pytest.raises(HTTPError) as refusal:
        urlopen(f"http://127.0.0.1:{port}/model")
    with refusal.value as reply:
        assert reply.headers["WWW-Authenticate"].startswith("Bearer")


@pytest.mark.thorough
def test_a_browser_asks_once_for_the_token_and_then_shows_both_pages(port, browser):  # noqa: F811
    page, url, prompts = browser.new_page(), f"http://127.0.0.1:{port}/", []
    devtools = page.context.new_cdp_session(page)

    def answer_prompt(event):
        prompts.append(event["authChallenge"]["scheme"])
        typed = {"response": "ProvideCredentials", "username": "", "password": TOKEN}
        devtools.send(
            "Fetch.continueWithAuth",
            {"requestId": event["requestId"], "authChallengeResponse": typed},
        )

    def go_on(event):
        devtools.send("Fetch.continueRequest", {"requestId": event["requestId"]})

    devtools.on("Fetch.authRequired", answer_prompt)
    devtools.on("Fetch.requestPaused", go_on)
    devtools.send("Fetch.enable", {"handleAuthRequests": True, "patterns": [{"urlPattern": url}]})
    page.goto(url)
    page.wait_for_selector("#status:text-is('Live')")
    assert "word" in page.inner_text("main")
    page.route("**/report.json", lambda route: route.fulfill(status=401))
    page.wait_for_selector("text=The server needs its token")

    page.goto(f"{url}docs")
    page.click("[data-path='/predict']")
    page.click("text=Try it out")
    with page.expect_response("**/predict") as reply:
        page.click("button.execute")
    assert reply.value.json()["topic"] is not None
    assert page.is_visible("button.authorize")
    assert prompts == ["basic"]
    page.close()
