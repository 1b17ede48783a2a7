"""`headgate status`, `pause` and `resume`, against real gateways and against impostors."""

import contextlib
import json
import random
import re
import unicodedata

import pytest
import trustme
from gateway.harness import Gateway, engine, is_running, unused_port
from gateway.provider import Provider

PAGES = {"/v1/models": {"data": [{"id": "big"}]}}
KEYS = [{"name": "guest", "key_env": "GUEST"}]


@pytest.fixture
def server():
    with Provider(pages=dict(PAGES)) as provider:
        yield provider


@pytest.fixture
def keyed(build, tmp_path, server):
    config = {"engines": [server.engine()], "keys": KEYS}
    with Gateway(build, tmp_path, config, env={"GUEST": "guest-key"}, key="guest-key") as gateway:
        yield gateway.wait_healthy()


def test_pause_waits_for_the_stream_and_the_process_and_resume_for_the_engine(
    build, tmp_path, real_model, headgate
):
    config = {"engines": [engine("quick", real_model, context=300)]}
    with Gateway(build, tmp_path, config) as gateway:
        gateway.wait_for_log("smol, with a context of 300 tokens")
        [pid] = gateway.engine_pids().values()
        with gateway.frozen():
            request = gateway.begin()
            gateway.wait_for_load(running=1)
            pausing = headgate("pause", background=True)
            assert pausing.stdout.readline() == "quick is finishing 1 request.\n"
            assert re.search(r"quick +draining +smol +cpu +1/", headgate("status").stdout)
            assert pausing.poll() is None
        assert pausing.communicate()[0].endswith("quick is paused: its memory is free.\n")
        assert pausing.returncode == 0 and not is_running(pid)
        with contextlib.closing(request):
            assert request.getresponse().status == 200
        assert headgate("resume", "quick").stdout.endswith("quick is up.\n")
        assert gateway.request("GET", "/health").status == 200
        assert re.search(r"chat +quick .* completed", headgate("status").stdout)


def test_pause_calls_a_card_free_only_if_it_sees_that_all_have_left(
    build, tmp_path, real_model, headgate, monkeypatch
):
    config = {
        "engines": [
            engine(name, real_model, model=name, devices=["cuda:0"], on_demand=True)
            for name in "ab"
        ],
        "keys": [{"name": "k", "key_env": "NARROW", "admin": True, "models": ["a"]}],
    }
    monkeypatch.setenv("NARROW", "narrow-key")
    with Gateway(build, tmp_path, config, key="narrow-key") as gateway:
        gateway.wait_healthy()
        assert "does not see other models' engines" in headgate("pause", "--key-env=NARROW").stdout
        assert "left cuda:0, but b may still be there" in headgate("pause", "a").stdout
        assert "b is paused: cuda:0 is free" in headgate("pause", "b").stdout


def test_its_user_needs_no_key_and_a_key_that_is_given_has_only_its_own_rights(keyed, headgate):
    assert json.loads(headgate("status", "--json").stdout)["caller"]["admin"]
    assert headgate("pause", "--no-wait").stdout == "Asked far to pause.\n"
    assert "server keeps running" in headgate("pause", "--url", f"localhost:{keyed.port}").stdout
    for line, key, cause in [
        ("resume --key-env K", "guest-key", "`admin: true`"),
        ("status --key-env K", "wrong-key", "refuses the key"),
        ("status --key-env K", "two\nlines", "--key-env takes the name"),
        ("pause near", "", "must be one of far"),
    ]:
        done = headgate(*line.split(), K=key)
        assert done.returncode == 1 and cause in done.stderr


def test_bench_needs_no_key_for_its_users_gateway_and_sends_that_nowhere_else(keyed, headgate):
    def bench(port):
        url = f"http://127.0.0.1:{port}"
        return headgate("bench", "prose", "--url", url, "--warmups=0", "--runs=1")

    bench(keyed.port)
    assert keyed.metric("requests_total", engine="far") > 0
    with Provider() as stranger:
        bench(stranger.server_port)
    assert {call.headers["Authorization"] for call in stranger.surveys} == {None}


def test_of_two_gateways_it_touches_only_the_one_that_is_named(
    build, keyed, server, headgate, tmp_path
):
    (folder := tmp_path / "second").mkdir()
    config, env = {"engines": [server.engine("other")]}, {"XDG_STATE_HOME": str(tmp_path)}
    with Gateway(build, folder, config, env=env) as second:
        assert f"--url http://127.0.0.1:{second.port}" in headgate("pause").stderr
        assert "runs no gateway" in headgate("pause", "--config", folder / "third.yaml").stderr
        assert "other is paused" in headgate("pause", "--config", folder / "config.yaml").stdout
    assert re.search("far +up", headgate("status").stdout)
    assert len(list(tmp_path.glob("headgate/running/*"))) == 1


def test_the_stored_key_goes_to_no_other_server_proxy_or_heir_of_the_port(keyed, headgate):
    with Provider() as stranger:
        url = f"http://127.0.0.1:{stranger.server_port}"
        assert "may not be Headgate" in headgate("status", "--url", url).stderr
        assert headgate("status", http_proxy=url, ALL_PROXY=url, no_proxy="").returncode == 0
    keyed.process.kill()
    keyed.process.wait()
    with Provider(port=keyed.port) as heir:
        assert headgate("status", "--url", f"127.0.0.1:{keyed.port}").returncode == 1
    assert [call.headers["Authorization"] for call in stranger.surveys + heir.surveys] == [None] * 2


def test_a_certificate_needs_its_authority(headgate, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Provider(authority.issue_cert("localhost"), {"/status": {"engines": []}}) as far:
        line = ["status", "--json", "--url", f"https://localhost:{far.server_port}"]
        assert "--ca-file" in headgate(*line).stderr
        assert headgate(*line, "--ca-file", tmp_path / "ca.pem").stdout == '{"engines": []}\n'


def test_what_is_no_gateway_is_named(server, headgate):
    server.pages["/status"] = {"status": "fine"}
    for port, cause in [
        (unused_port(), "headgate serve"),
        (server.server_port, "does not answer as"),
    ]:
        done = headgate("status", "--url", f"http://127.0.0.1:{port}")
        assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr


def test_no_text_of_a_gateway_reaches_the_terminal_as_a_command(keyed, server, headgate):
    chance = random.Random(1)
    pieces = [*'\x1b\x07\r\n\t\x00\x7f\x9b\x9d\u2028\u202e\u2066\\"模é😀', "[2J", "]0;", "{}"]

    def spoilt(value):
        if isinstance(value, dict):
            return {name: spoilt(member) for name, member in value.items()}
        if isinstance(value, list):
            return list(map(spoilt, value))
        return "".join(chance.choices(pieces, k=6)) if isinstance(value, str) else value

    def is_plain(text):
        lines = text.split("\n")
        return not any(
            unicodedata.category(letter) in ("Cc", "Cf", "Zl") for line in lines for letter in line
        )

    keyed.chat()
    real = json.loads(headgate("status", "--json").stdout)
    real["engines"][0]["failure"] = "why"
    url = f"127.0.0.1:{server.server_port}"
    heights = set()
    for _ in range(10):
        status = spoilt(real)
        server.pages["/status"] = json.dumps(status, ensure_ascii=False, indent="\t")
        server.answer = lambda reply: reply.plain(400, spoilt({"error": {"message": ""}}))
        table, text = (headgate("status", "--url", url, *more).stdout for more in ([], ["--json"]))
        refusal = headgate("pause", "far", "--url", url).stderr
        assert json.loads(text) == status
        assert is_plain(table + text + refusal) and "status 400" in refusal
        heights.add(table.count("\n"))
    assert len(heights) == 1 and heights != {0}
