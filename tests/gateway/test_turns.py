"""Real engines that load on demand, unload when idle, and take turns."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from gateway.box import Box
from gateway.harness import HELLO, Gateway, engine, is_running, wait_until


def small(name, checkpoint, **options):
    return engine(name, checkpoint, **{"model": name, "context": 256, **options})


def loads(gateway):
    """Each engine process so far, as a name and an id."""
    found = re.findall(r"engine (\S+) is loading in process (\d+)", gateway.log())
    return [(name, int(pid)) for name, pid in found]


def states(gateway):
    return {engine["name"]: engine["state"] for engine in gateway.status()["engines"]}


def test_an_engine_loads_for_a_request_and_its_process_ends_when_it_is_idle(
    build, real_model, tmp_path
):
    config = {"engines": [small("smol", real_model, on_demand=True, unload_after="100ms")]}
    with Gateway(build, tmp_path, config) as gateway:
        assert gateway.request("GET", "/health").status == 200
        assert gateway.client.models.list().data[0].context_length == 256
        assert loads(gateway) == []
        replies = []
        for _ in range(2):
            replies.append(gateway.chat()[0])
            wait_until(lambda: states(gateway) == {"smol": "asleep"})
            assert not is_running(loads(gateway)[-1][1])
        assert all(reply.choices[0].message.content for reply in replies)
        seen = loads(gateway)
        counted = gateway.request(
            "POST", "/v1/messages/count_tokens", {"messages": HELLO, "model": "smol"}
        )
        assert json.loads(counted.body)["input_tokens"] == replies[0].usage.prompt_tokens
        assert gateway.request("GET", "/health").status == 200

        gateway.request("POST", "/admin/pause")
        refused = gateway.begin().getresponse()
        assert refused.status == 503 and b"paused" in refused.read()
        assert gateway.request("GET", "/health").status == 503
        gateway.request("POST", "/admin/resume")
        assert states(gateway) == {"smol": "asleep"}
        assert loads(gateway) == seen
        assert gateway.metric("engine_restarts_total") == 0


def test_serve_on_demand_loads_nothing_before_the_first_request(build, real_model, tmp_path):
    arguments = [real_model, "--cpu", "--context", "256", "--on-demand"]
    with Gateway(build, tmp_path, arguments=arguments) as gateway:
        assert set(states(gateway.wait_healthy()).values()) == {"asleep"}
        assert loads(gateway) == []
        assert gateway.chat()[0].choices[0].message.content
        assert [is_running(pid) for _, pid in loads(gateway)] == [True]


def test_serve_unload_after_loads_at_the_start_and_ends_idle_processes(build, real_model, tmp_path):
    arguments = [real_model, "--cpu", "--context", "256", "--unload-after", "100ms"]
    with Gateway(build, tmp_path, arguments=arguments) as gateway:
        wait_until(lambda: set(states(gateway.wait_healthy()).values()) == {"asleep"})
        assert {is_running(pid) for _, pid in loads(gateway)} == {False}


def test_two_models_take_turns_under_streams_and_every_answer_is_whole(build, real_model, tmp_path):
    config = {
        "engines": [small(name, real_model, exclusive=True, max_concurrency=2) for name in "ab"]
    }
    with Gateway(build, tmp_path, config) as gateway, ThreadPoolExecutor(8) as clients:

        def stream(model):
            chunks = list(
                gateway.client.chat.completions.create(
                    model=model,
                    messages=HELLO,
                    max_tokens=12,
                    stream=True,
                    stream_options={"include_usage": True},
                    extra_body={"ignore_eos": True},
                )
            )
            return chunks[-2].choices[0].finish_reason, chunks[-1].usage.completion_tokens

        gateway.wait_healthy()
        assert states(gateway) == {"a": "up", "b": "asleep"}
        with gateway.frozen():
            answers = [clients.submit(stream, "a")]
            gateway.wait_for_load(running=1)
            answers.append(clients.submit(stream, "b"))
            wait_until(lambda: states(gateway) == {"a": "draining", "b": "asleep"})
            answers += [clients.submit(stream, model) for model in "ababab"]
            gateway.wait_for_load(running=1, waiting=7)
        assert [answer.result() for answer in answers] == [("length", 12)] * 8
        events = re.findall(r"engine (\S+) is (loading|unloaded)", gateway.log())
        assert [" ".join(event) for event in events] == [
            "a loading",
            "a unloaded",
            "b loading",
            "b unloaded",
            "a loading",
        ]
        assert [is_running(pid) for _, pid in loads(gateway)] == [False, False, True]


def test_a_model_that_cannot_load_says_why_and_gives_the_devices_back(
    build, real_model, truncated_model, tmp_path
):
    engines = [small("bad", truncated_model, exclusive=True), small("smol", real_model)]
    engines[0]["on_demand"] = engines[1]["on_demand"] = True
    with Gateway(build, tmp_path, {"engines": engines}) as gateway:
        refused = gateway.begin(model="bad").getresponse()
        assert refused.status == 503 and b"model.safetensors" in refused.read()
        assert gateway.chat()[1]["x-headgate-engine"] == "smol"
        assert states(gateway) == {"bad": "down", "smol": "up"}
        gateway.request("POST", "/admin/resume", {"engine": "bad"})
        assert states(gateway) == {"bad": "asleep", "smol": "up"}


def test_an_idle_box_ends_its_worker_and_a_request_starts_another(build, real_model, tmp_path):
    with Box(build, tmp_path / "box", real_model) as box:
        entry = {**box.entry, "model": "smol", "key_env": "BOX_KEY", "unload_after": "100ms"}
        with Gateway(build, tmp_path, {"engines": [entry]}, env={"BOX_KEY": box.key}) as gateway:
            box.wait_for_log("is unloaded")
            assert not is_running(box.worker())
            assert gateway.chat()[1]["x-headgate-engine"] == entry["name"]
