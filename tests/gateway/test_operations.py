"""A running gateway: SIGHUP, SIGTERM, pause and resume."""

import json
import os
import signal
import socket
import subprocess
import threading

import pytest
from gateway.harness import Gateway, engine, is_running, wait_until
from gateway.provider import Provider, delta, usual_answer

PAGES = {"/v1/models": {"data": [{"id": "big", "max_model_len": 4096}]}}


def reload(gateway, config):
    """Returns what the gateway said of it."""

    def verdicts():
        return [line for line in gateway.log().splitlines() if "the configuration " in line]

    before = len(verdicts())
    text = config if isinstance(config, str) else json.dumps(config)
    (gateway.log_file.parent / "config.yaml").write_text(text)
    gateway.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: verdicts()[before:], "a reload")[0]


def text_of(stream):
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


@pytest.fixture
def server():
    with Provider(pages=PAGES) as running:
        yield running


def hold_a_stream(gateway, server):
    """An open stream, and the event that lets it end."""
    go_on = threading.Event()

    def answer(reply):
        server.answer = usual_answer
        reply.stream(delta(content="Held. "))
        go_on.wait(180)
        usual_answer(reply)

    server.answer = answer
    return gateway.wait_healthy().chat(stream=True)[0], go_on


def test_a_reload_changes_engines_and_keys_and_drops_no_stream(build, server, tmp_path):
    (tmp_path / "key").write_text("new-secret")
    with Gateway(build, tmp_path, {"engines": [server.engine(name="old")]}) as gateway:
        stream, go_on = hold_a_stream(gateway, server)
        changed = {
            "engines": [server.engine(name="new")],
            "keys": [{"name": "k", "key_file": "key"}],
        }
        assert "is reloaded" in reload(gateway, changed)
        assert gateway.request("GET", "/v1/models").status == 401
        _, headers = gateway.chat(extra_headers={"x-api-key": "new-secret"})
        assert headers["x-headgate-engine"] == "new"
        go_on.set()
        assert text_of(stream) == "Held. From the cloud"


def test_an_engine_may_be_named_in_any_script(build, server, tmp_path):
    with Gateway(build, tmp_path, {"engines": [server.engine(name="大卡")]}) as gateway:
        _, headers = gateway.wait_healthy().chat()
        assert headers["x-headgate-engine"] == "大卡"
        assert gateway.metric("engine_up", engine="大卡") == 1


def test_a_bad_file_changes_nothing(build, server, tmp_path):
    (tmp_path / "key").write_text("new-secret")
    (tmp_path / "ca.pem").write_text("no certificate")
    (tmp_path / "headgate").write_text("in the ledger's place")
    other = {"engines": [server.engine(name="new")], "keys": [{"name": "k", "key_file": "key"}]}
    cloud = {**other, "policy": {"budget": {"daily": 1}}}
    public = server.engine(url="https://gpu.invalid/v1")  # never reached: its proxy is refused
    proxy = dict.fromkeys(["HTTPS_PROXY", "https_proxy"], "socks5://127.0.0.1:1")
    with Gateway(build, tmp_path, {"engines": [server.engine(name="old")]}, env=proxy) as gateway:
        for config, cause in [
            ("engines: [", "config.yaml:1"),
            ("", "nothing to serve"),
            ({"engines": [engine("e", "owner/absent")]}, "headgate pull owner/absent"),
            ({**other, "engines": [{**public, "trusted": True}]}, "HTTPS_PROXY"),
            ({**other, "state_dir": "elsewhere"}, "only with a restart"),
            ({**cloud, "cloud": [server.config()]}, "cannot use the ledger"),
            (
                {**cloud, "cloud": [server.config(url="https://localhost:1", ca_file="ca.pem")]},
                "ca.pem",
            ),
        ]:
            verdict = reload(gateway, config)
            assert "stays as it was" in verdict and cause in verdict
            assert gateway.chat()[1]["x-headgate-engine"] == "old"


def test_a_cloud_cannot_take_the_name_of_a_planned_model(build, real_model, server, tmp_path):
    (tmp_path / "smol").symlink_to(real_model)
    config = {"cloud": [server.config(name="smol")], "policy": {"budget": {"daily": 1}}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    command = [build / "headgate", "serve", "smol", "--cpu", "--config", "config.yaml"]
    done = subprocess.run(
        [*command, "--listen", "127.0.0.1:0"],
        cwd=tmp_path,
        env={"XDG_STATE_HOME": tmp_path},
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 1 and b"has the model's name" in done.stderr


def test_a_changed_engine_finishes_its_stream_before_its_successor_loads(
    build, real_model, tmp_path
):
    config = {"engines": [engine("e", real_model)]}
    with Gateway(build, tmp_path, config) as gateway:
        pid = gateway.wait_healthy().engine_pids()["e"]
        reload(gateway, {**config, "policy": {"max_queue": 7}})
        assert gateway.engine_pids() == {"e": pid}
        with gateway.frozen():
            first = gateway.begin(max_tokens=8, ignore_eos=True)
            gateway.wait_for_load(running=1)
            reload(gateway, {"engines": [engine("e", real_model, context=512)]})
            second = gateway.begin({"x-headgate-engine": "e"})
            wait_until(lambda: gateway.metric("waiting_requests") == 1)
            assert gateway.engine_pids() == {"e": pid}
        assert json.load(first.getresponse())["usage"]["completion_tokens"] == 8
        assert second.getresponse().status == 200
        assert not is_running(pid)
        assert gateway.client.models.list().data[0].context_length == 512


def test_a_request_that_has_lost_two_engines_is_not_passed_to_a_third(build, real_model, tmp_path):
    config = {"engines": [engine(name, real_model, context=256) for name in "abc"]}
    with Gateway(build, tmp_path, config) as gateway, gateway.wait_healthy().frozen():
        pids = gateway.engine_pids()
        request = gateway.begin()
        for _ in range(2):
            busy = wait_until(
                lambda: [n for n in pids if gateway.metric("running_requests", engine=n)]
            )
            os.kill(pids.pop(busy[0]), signal.SIGKILL)
        assert json.load(request.getresponse())["error"]["code"] == "engine_failed"
        assert gateway.metric("engine_up", engine=pids.popitem()[0]) == 1


def test_a_pause_ends_the_process_and_a_resume_brings_it_back(build, real_model, tmp_path):
    with Gateway(build, tmp_path, {"engines": [engine("e", real_model)]}) as gateway:
        pid = gateway.wait_healthy().engine_pids()["e"]
        assert json.loads(gateway.request("POST", "/admin/pause").body) == {"engines": ["e"]}
        wait_until(lambda: not is_running(pid))
        refused = gateway.begin().getresponse()
        assert refused.status == 503 and b"paused" in refused.read()
        gateway.request("POST", "/admin/resume", {"engine": "e"})
        assert gateway.wait_healthy().chat()[1]["x-headgate-engine"] == "e"


def test_a_pause_outlives_a_change_of_the_entry(build, real_model, tmp_path):
    def entries(context):
        return {"engines": [engine(name, real_model, context=context) for name in "ab"]}

    def states():
        return [entry["state"] for entry in gateway.status()["engines"]]

    with Gateway(build, tmp_path, entries(256)) as gateway:
        gateway.wait_healthy().request("POST", "/admin/pause", {"engine": "a"})
        reload(gateway, entries(512))
        wait_until(lambda: states()[1] == "up")
        assert states() == ["paused", "up"]
        assert gateway.log().count("engine a is loading") == 1
        gateway.request("POST", "/admin/resume")
        wait_until(lambda: states() == ["up", "up"])


def test_an_engine_is_not_called_paused_while_its_predecessor_runs(build, server, tmp_path):
    def state():
        return gateway.status()["engines"][0]["state"]

    with Gateway(build, tmp_path, {"engines": [server.engine()]}) as gateway:
        stream, go_on = hold_a_stream(gateway, server)
        reload(gateway, {"engines": [server.engine(context=2048)]})
        gateway.request("POST", "/admin/pause")
        wait_until(lambda: gateway.metric("engine_up") == 0)
        assert state() == "draining"
        go_on.set()
        assert text_of(stream) == "Held. From the cloud"
        wait_until(lambda: state() == "paused")


def test_an_admin_pauses_only_the_engines_of_its_models(build, server, tmp_path):
    config = {
        "engines": [server.engine("a", model="mine"), server.engine("b", model="theirs")],
        "keys": [{"name": "k", "key_env": "K", "admin": True, "models": ["mine"]}],
    }
    with Gateway(build, tmp_path, config, env={"K": "its-secret"}, key="its-secret") as gateway:
        assert json.loads(gateway.request("POST", "/admin/pause").body) == {"engines": ["a"]}
        assert gateway.request("POST", "/admin/pause", {"engine": "b"}).status == 400
        gateway.wait_healthy()


def test_a_reload_during_the_first_load_waits_for_it(build, server, tmp_path):
    def text(name):
        return json.dumps({"engines": [server.engine(name)]})

    os.mkfifo(file := tmp_path / "config.yaml")
    command = [build / "headgate", "serve", "--listen", "127.0.0.1:0", "--config", file]
    env = {**os.environ, "XDG_STATE_HOME": str(tmp_path)}
    with (log := tmp_path / "log").open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env)
    try:
        with file.open("w") as pipe:  # opens once the gateway reads
            file.unlink()
            file.write_text(text("second"))
            process.send_signal(signal.SIGHUP)
            pipe.write(text("first"))
        wait_until(lambda: process.poll() is not None or "engine second is up" in log.read_text())
    finally:
        process.terminate()
    assert process.wait(60) == 0, log.read_text()


def test_sigterm_lets_a_stream_finish_and_takes_no_new_request(build, server, tmp_path):
    with Gateway(build, tmp_path, {"engines": [server.engine()]}) as gateway:
        stream, go_on = hold_a_stream(gateway, server)
        gateway.process.terminate()
        gateway.wait_for_log("draining")

        def refuses():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", gateway.port)) != 0

        wait_until(refuses)
        go_on.set()
        assert text_of(stream) == "Held. From the cloud"
        assert gateway.process.wait(60) == 0


def test_a_stream_that_outlasts_the_drain_does_not_look_finished(build, server, tmp_path):
    with Gateway(build, tmp_path, {"engines": [server.engine()], "drain": "50ms"}) as gateway:
        stream, go_on = hold_a_stream(gateway, server)
        gateway.process.terminate()
        assert gateway.process.wait(60) == 0
        with pytest.raises(Exception, match="incomplete|Connection"):
            text_of(stream)
        go_on.set()
