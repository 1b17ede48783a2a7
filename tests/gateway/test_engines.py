"""The queue, hang-ups, keys, and the life and death of engines."""

import contextlib
import json
import os
import signal
import stat
import subprocess

import openai
import pytest
from gateway.harness import HELLO, Gateway, engine, is_running, user, wait_until

ENDLESS = {"ignore_eos": True, "max_tokens": 2000}
KEYS = {"ONE_KEY": "first-secret", "TWO_KEY": "second-secret"}
TEMPLATE = (
    "{% if refuse %}{{ raise_exception('not today') }}{% endif %}{{ opening }}"
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for message in messages %}{{ message.content }}"
    "{% for call in message.tool_calls or [] %}"
    "{{ call.function.arguments.values() | join }}{% endfor %}"
    "{% endfor %}"
)


@pytest.fixture(scope="module")
def gateway(build, real_model, truncated_model, tmp_path_factory):
    """One engine with one slot, beside a model that cannot load."""
    config = {
        "engines": [
            engine("only", real_model, max_concurrency=1),
            engine("broken", truncated_model, model="cut"),
        ],
        "policy": {"max_queue": 2},
        "keys": [{"name": name.lower(), "key_env": name} for name in KEYS],
    }
    folder = tmp_path_factory.mktemp("g")
    with Gateway(build, folder, config, env=KEYS, key=KEYS["ONE_KEY"]) as running:
        yield running.wait_healthy()


def test_an_unknown_model_among_several_is_refused_with_the_choices(gateway):
    with pytest.raises(openai.NotFoundError, match="no model 'gpt'; the models are smol, cut"):
        gateway.chat(model="gpt")
    assert [model.id for model in gateway.client.models.list()] == ["smol", "cut"]


def test_a_truncated_checkpoint_fails_only_its_own_model(gateway):
    with pytest.raises(openai.InternalServerError, match="model.safetensors") as refusal:
        gateway.chat(model="cut")
    assert (refusal.value.status_code, refusal.value.code) == (503, "engine_down")
    assert int(refusal.value.response.headers["Retry-After"]) >= 1
    gateway.wait_for_log("engine broken is down: .*model.safetensors")
    assert gateway.chat()[0].choices[0].message.content


def test_one_key_cannot_see_anothers_prompt_in_the_cache(gateway):
    def cached(key):
        headers = {"Authorization": f"Bearer {KEYS[key]}"}
        reply, _ = gateway.chat(user("My diary. " * 40), max_tokens=1, extra_headers=headers)
        return reply.usage.prompt_tokens_details.cached_tokens

    cached("ONE_KEY")
    assert cached("ONE_KEY") >= 64
    assert cached("TWO_KEY") == 0


def test_requests_queue_and_past_the_bound_get_429(gateway):
    with gateway.frozen():
        accepted = [gateway.begin() for _ in range(3)]
        gateway.wait_for_load(running=1, waiting=2)
        with pytest.raises(openai.RateLimitError) as refusal:
            gateway.chat(stream=True)
    assert refusal.value.code == "queue_full"
    assert int(refusal.value.response.headers["Retry-After"]) >= 1
    assert [connection.getresponse().status for connection in accepted] == [200] * 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_before_its_first_token_gives_up_its_place(gateway, stream):
    before = gateway.metric("requests_total", outcome="cancelled")
    with gateway.frozen():
        in_prefill = gateway.begin(stream=stream, **ENDLESS)
        gateway.wait_for_load(running=1)
        queued = gateway.begin(stream=stream, **ENDLESS)
        gateway.wait_for_load(running=1, waiting=1)
        queued.close()
        gateway.wait_for_load(running=1)
        in_prefill.close()
        gateway.wait_for_load(running=0)
    assert gateway.metric("requests_total", outcome="cancelled") == before + 1


def test_a_waiting_stream_is_kept_alive_and_names_its_route_at_the_end(gateway):
    with gateway.frozen():
        first = gateway.begin(stream=True)
        gateway.wait_for_load(running=1)
        second = gateway.begin(stream=True)
        in_prefill, queued = first.getresponse(), second.getresponse()
        assert in_prefill.readline() == queued.readline() == b": keep-alive\n"
    assert in_prefill.getheader("x-headgate-engine") == "only"
    assert queued.getheader("x-headgate-reason") == "queued"
    *_, last, done = queued.read().decode().split("data: ")
    assert json.loads(last)["headgate"] == {"engine": "only", "class": "chat", "reason": "only"}
    assert done == "[DONE]\n\n"


def test_a_killed_engine_fails_its_requests_and_is_replaced(gateway):
    old = gateway.engine_pids()["only"]
    stream, _ = gateway.chat(stream=True, extra_body=ENDLESS)
    next(stream)
    os.kill(old, signal.SIGKILL)
    with pytest.raises(openai.APIError, match="the engine only failed"):
        for chunk in stream:
            assert chunk.choices[0].finish_reason is None
    gateway.wait_for_log("engine only is down")
    gateway.wait_healthy()
    assert gateway.engine_pids()["only"] != old
    assert "signal 9" in gateway.log()
    assert gateway.metric("engine_restarts_total", engine="only") == 1
    assert gateway.chat()[0].choices[0].message.content


def test_the_checkpoints_own_template_and_sampling_apply(build, real_model, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (model / name).symlink_to(real_model / name)
    (model / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    (model / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    with Gateway(build, tmp_path, {"engines": [engine("e", model, context=64)]}) as gateway:
        # The first request arrives while the engine loads. Each " a" is one token.
        call = {"id": "1", "function": {"name": "f", "arguments": '{"words": " a a a a"}'}}
        reply, _ = gateway.chat(
            [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": " a" * 8}],
            tools=[{"type": "function", "function": {"name": " a a"}}],
            tool_choice="none",
            max_tokens=32000,
            extra_body={"chat_template_kwargs": {"opening": " a"}, "ignore_eos": True},
        )
        assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (1 + 2 + 4 + 8, 64)
        with pytest.raises(openai.BadRequestError, match="not today"):
            gateway.chat(extra_body={"chat_template_kwargs": {"refuse": True}})

        def distinct(**options):
            reply, _ = gateway.chat(HELLO, n=3, temperature=2, seed=1, extra_body=options)
            return len({choice.message.content for choice in reply.choices})

        assert (distinct(), distinct(top_k=0)) == (1, 3)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_engine_outlives_the_gateway(build, real_model, tmp_path, ending):
    config = {"engines": [engine("e", real_model)], "drain": "50ms"}
    with Gateway(build, tmp_path, config) as gateway:
        gateway.wait_for_log("engine e is loading")
        [sockets] = gateway.temporary.iterdir()
        assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
        with gateway.frozen(), contextlib.closing(gateway.begin(stream=True)):
            wait_until(
                lambda: gateway.metric("waiting_requests") + gateway.metric("running_requests")
            )
            gateway.process.send_signal(ending)
            status = gateway.process.wait(60)
            wait_until(lambda: not is_running(gateway.engine_pids()["e"]), "the engine to end")
    if ending != signal.SIGKILL:
        assert status == 0
        assert not sockets.exists()


def test_serve_says_why_it_cannot_start(build, real_model, gateway):
    def complaint(*arguments):
        result = subprocess.run([build / "headgate", "serve", *arguments], capture_output=True)
        assert result.returncode == 1
        return result.stderr.decode()

    assert "nothing to serve" in complaint()
    taken = f"127.0.0.1:{gateway.port}"
    assert f"cannot listen on {taken}" in complaint(real_model, "--cpu", "--listen", taken)
    file = gateway.log_file.with_name("engines.yaml")
    file.write_text(json.dumps({"engines": [engine("e", real_model)]}))
    assert "lists its own engines" in complaint("--config", file, "--quantize", "q4")
    assert "--speculation does not apply" in complaint("--config", file, "--speculation", "on")
    engines = [engine(name, real_model) | {"host_cache": "4000GB"} for name in "ab"]
    file.write_text(json.dumps({"engines": engines}))
    assert "host caches take 8000.0 GB together" in complaint("--config", file)
    file.write_text(json.dumps({"engines": [one | {"exclusive": True} for one in engines]}))
    assert "host caches take 4000.0 GB together" in complaint("--config", file)
    cards = [
        engine(name, real_model, devices=[card], host_cache="4000GB")
        for name, card in zip("abc", ["cuda:0", "cuda:1", "cuda:1"], strict=True)
    ]
    file.write_text(json.dumps({"engines": cards}))
    assert "host caches take 8000.0 GB together" in complaint("--config", file)
