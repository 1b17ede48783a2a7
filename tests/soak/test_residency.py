"""What requests, /health and /status see of engines that sleep, fail to load or lose their turn."""

import contextlib
import json
import os
import re
import signal

import openai
import pytest
from gateway.harness import Gateway, engine, user, wait_until
from soak.apis import order
from soak.rig import KEYS, EchoBox, Rig, child, key, server
from soak.stand_in import StandIn, chat_events

ADMIN = {"keys": [key(admin=True)]}
WORDS = 600_000
HUGE = " a" * WORDS  # past 1 MiB, from where a prompt may be refused before it is tokenized


def each_engine(gateway, field):
    return {entry["name"]: entry[field] for entry in gateway.status()["engines"]}


def wait_for_states(gateway, **states):
    wait_until(lambda: states.items() <= each_engine(gateway, "state").items(), states)


def loads(gateway):
    return gateway.log().count("is loading in process")


def operate(gateway, operation, name):
    assert gateway.request("POST", f"/admin/{operation}", {"engine": name}).status == 200


@pytest.fixture
def broken_checkpoint(tmp_path_factory):
    """An echo engine cannot load it until its tokenizer.json is removed."""
    folder = tmp_path_factory.mktemp("broken")
    (folder / "tokenizer.json").write_text("{")
    return folder


@pytest.fixture
def slow_checkpoint(real_model, tmp_path_factory):
    """An echo engine that has it gives one token in each step."""
    folder = tmp_path_factory.mktemp("slow")
    (folder / "tokenizer.json").symlink_to(real_model / "tokenizer.json")
    settings = json.loads((real_model / "tokenizer_config.json").read_text())
    (folder / "chat_template.jinja").write_text(settings["chat_template"])
    return folder


def test_a_huge_prompt_wakes_an_engine_whose_context_is_not_yet_known(build, real_model, tmp_path):
    with EchoBox(build, tmp_path / "box") as box:
        engines = [engine("short", real_model, context=256), {**box.entry(), "on_demand": True}]
        with Gateway(build, tmp_path, {"engines": engines}, env=KEYS) as gateway:
            wait_for_states(gateway, short="up", box="asleep")
            reply, headers = gateway.chat(user(HUGE + order("Fits.")))
            assert headers["x-headgate-engine"] == "box"
            assert reply.choices[0].message.content == "Fits."


def test_a_huge_prompt_is_refused_untokenized_if_no_sleeping_engine_could_take_it(
    build, real_model, tmp_path
):
    engines = [
        engine("short", real_model, context=256),
        engine("stated", real_model, context=512, on_demand=True),
        child("unknown", checkpoint=str(real_model), model="other", on_demand=True),
    ]
    with Gateway(build, tmp_path, {"engines": engines}) as gateway:
        with pytest.raises(openai.BadRequestError, match="is 512 tokens") as refusal:
            gateway.wait_healthy().chat(user(HUGE))
        # Each word is a token, so a smaller number is a bound and no count.
        assert 512 <= int(re.search(r"at least (\d+)", refusal.value.message)[1]) < WORDS
        assert loads(gateway) == 1


def test_health_is_503_while_the_only_engine_keeps_failing_to_load(
    build, broken_checkpoint, tmp_path
):
    engines = [child("echo", checkpoint=str(broken_checkpoint), on_demand=True)]
    with Rig(build, tmp_path, {"engines": engines}) as gateway:
        assert gateway.request("GET", "/health").status == 200
        assert gateway.begin().getresponse().status == 503
        assert gateway.request("GET", "/health").status == 503


def test_health_returns_when_a_request_may_wake_an_engine_that_failed_to_load(
    build, broken_checkpoint, tmp_path
):
    entry = child("echo", checkpoint=str(broken_checkpoint), on_demand=True, unload_after="1ms")
    with Rig(build, tmp_path, {"engines": [entry]}) as gateway:
        assert gateway.begin().getresponse().status == 503
        # No balancer sends the request that would load it until /health allows that.
        assert each_engine(gateway.wait_healthy(), "state") == {"echo": "down"}
        (broken_checkpoint / "tokenizer.json").unlink()
        assert gateway.chat(user(order("Mended.")))[0].choices[0].message.content == "Mended."


def test_an_engine_stays_loaded_while_the_prompt_that_woke_it_is_tokenized(build, tmp_path):
    engines = [child("echo", on_demand=True, unload_after="1ms")]
    with Rig(build, tmp_path, {"engines": engines}) as gateway:
        assert gateway.chat(user(HUGE + order("Once.")))[0].choices[0].message.content == "Once."
        assert loads(gateway) == 1
        wait_for_states(gateway, echo="asleep")


def test_a_plain_request_begins_again_elsewhere_and_waits_for_no_draining_engine(
    build, slow_checkpoint, tmp_path
):
    def answer(reply):
        reply.stream(*chat_events(["Anew."], (10, 10)))
        reply.end()

    endless = 10_000_000
    engines = [child(name, checkpoint=str(slow_checkpoint)) for name in "ab"]
    engines.append(child("rival", model="other", exclusive=True, on_demand=True))
    with (
        StandIn() as far,
        Rig(build, tmp_path, {"engines": [*engines, server(far, "far")], **ADMIN}) as gateway,
        contextlib.ExitStack() as held,
    ):

        def begin(*headers, **fields):
            return held.enter_context(contextlib.closing(gateway.begin(*headers, **fields)))

        far.answer = answer
        wait_for_states(gateway, a="up", b="up", far="up")
        operate(gateway, "pause", "far")
        request = begin(messages=user(order(" a", endless)), max_tokens=endless)
        [running] = wait_until(
            lambda: [one for one in gateway.status()["requests"] if one["output_tokens"]], "output"
        )
        [other] = {"a", "b"} - {running["engine"]}
        with gateway.frozen():
            begin({"x-headgate-engine": other})
            gateway.wait_for_load(running=2)
            begin(model="other")
            operate(gateway, "resume", "far")
            wait_for_states(gateway, a="draining", b="draining", far="up")
            os.kill(gateway.engine_pids()[running["engine"]], signal.SIGKILL)
            response = request.getresponse()
            assert response.headers["x-headgate-engine"] == "far"
            assert json.load(response)["choices"][0]["message"]["content"] == "Anew."


def test_the_status_tells_a_pause_from_a_lost_turn(build, tmp_path):
    engines = [child(name, model=name, exclusive=True) for name in "ab"]
    with Rig(build, tmp_path, {"engines": engines, **ADMIN}) as gateway:
        with gateway.wait_healthy().frozen():
            requests = [gateway.begin(model="a")]
            gateway.wait_for_load(running=1)
            requests.append(gateway.begin(model="b"))
            wait_for_states(gateway, a="draining", b="asleep")
            assert each_engine(gateway, "paused") == {"a": False, "b": False}
            operate(gateway, "pause", "a")
            assert each_engine(gateway, "state")["a"] == "draining"
            assert each_engine(gateway, "paused") == {"a": True, "b": False}
        assert [request.getresponse().status for request in requests] == [200, 200]
        assert each_engine(gateway, "state") == {"a": "paused", "b": "up"}
        assert each_engine(gateway, "paused") == {"a": True, "b": False}
        operate(gateway, "resume", "a")
        assert each_engine(gateway, "paused") == {"a": False, "b": False}
