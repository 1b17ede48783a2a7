"""What a gateway tells of its engines and requests: in /status, /metrics and the log."""

import json
import signal
import time

import anthropic
import pytest
from gateway.harness import HELLO, samples, wait_until
from monitoring.house import GUEST, MODEL, ODD_MODEL


def listed(house, request_id, headers=None):
    return [one for one in house.status(headers)["requests"] if one["id"] == request_id]


def ended(house, request_id):
    def find():
        return [one for one in listed(house, request_id) if one["outcome"] != "running"]

    return wait_until(find, "the end of a request")[0]


def test_a_cards_readings_pass_through_a_box_whatever_its_name(house):
    name = 'RTX "3090"\n\\\ufffd\x01'
    assert house.box_status()["cards"] == [
        {
            "device": "cuda:0",
            "name": name,
            "used_bytes": 300 << 20,
            "total_bytes": 24 << 30,
            "watts": 21.5,
            "limit_watts": 350,
            "celsius": 41,
            "utilization": 0.03,
        }
    ]
    [card] = [s.labels for s in samples(house.scrape()) if s.name == "headgate_gpu_info"]
    assert card == {"engine": MODEL, "device": "cuda:0", "name": name}
    assert house.metric("gpu_memory_used_bytes") == 300 << 20
    assert house.metric("gpu_power_watts") == 21.5
    assert house.metric("gpu_temperature_celsius") == 41


def test_what_a_server_does_not_tell_is_null(house):
    status = house.status()
    box, server = status["engines"]
    assert box.keys() == server.keys()
    assert (server["model"], server["state"], server["context"]) == (ODD_MODEL, "up", 4096)
    assert (server["cache"], server["memory"], server["cards"]) == (None, None, [])
    assert (box["type"], box["concurrency"], box["failure"]) == ("remote", 2, None)
    assert box["memory"]["weights_bytes"] > 0
    assert house.metric("engine_info", model=ODD_MODEL) == 1
    assert status["models"] == [{"name": m, "context": 4096} for m in (MODEL, ODD_MODEL)]


def test_the_engines_cache_counts_are_those_that_clients_were_told(house):
    long = "Once upon a time there was a long prompt. " * 30
    first, second = house.ask(long).usage, house.ask(long).usage
    assert second.prompt_tokens_details.cached_tokens > first.prompt_tokens / 2

    def agree():
        told = [house.metric(f"{kind}_tokens_total", engine=MODEL) for kind in ("prompt", "cached")]
        counted = [house.metric(f"cache_{kind}_tokens_total") for kind in ("queried", "hit")]
        return told == counted and told[1] >= second.prompt_tokens_details.cached_tokens

    wait_until(agree, "the engine's counts")
    device = house.box_status()["cache"]["device"]
    assert first.prompt_tokens <= device["tokens"] <= device["capacity_tokens"]
    assert 0 < device["states"] <= device["capacity_states"]


def test_a_request_is_listed_with_its_route_and_times_but_not_its_content(house):
    sent = time.time()
    reply, headers = house.chat([{"role": "user", "content": "marmalade"}], model=MODEL)
    request = ended(house, reply.id)
    assert sent - 30 < request["time"] < time.time() + 30
    assert (request["key"], request["outcome"], request["status"]) == ("owner", "completed", 200)
    for part in ("engine", "class", "reason"):
        assert request[part] == headers[f"x-headgate-{part}"]
    assert request["prompt_tokens"] == reply.usage.prompt_tokens
    assert request["output_tokens"] == reply.usage.completion_tokens
    assert request["queued_seconds"] <= request["first_token_seconds"] <= request["total_seconds"]
    assert request["queued_seconds"] <= request["predicted_first_token_seconds"]
    assert "marmalade" not in json.dumps(house.status())


def test_a_key_that_is_no_admin_sees_only_what_is_its_own(house):
    theirs, own = house.ask(model="sky").id, house.ask(extra_headers=GUEST).id
    ended(house, own)
    guest, owner = house.status(GUEST), house.status()
    assert guest["caller"] == {"name": "guest", "admin": False, "all_models": False}
    assert [request["id"] for request in guest["requests"]] == [own]
    assert {own, theirs} <= {request["id"] for request in owner["requests"]}
    assert [engine["name"] for engine in guest["engines"]] == [MODEL]
    assert (guest["clouds"], guest["spend"]) == ([], None)
    assert b"headgate_cloud_spend{" not in house.request("GET", "/metrics", None, GUEST).body
    assert "headgate_cloud_spend{" in house.scrape()
    assert owner["clouds"] == [{"name": "sky", "model": MODEL, "available": True}]
    assert owner["spend"]["day"]["budget"] == 100
    assert owner["spend"]["month"]["budget"] is None
    assert owner["spend"]["day"]["spent"] > 0


def test_a_stream_is_listed_and_plotted_while_it_runs(house):
    def plotted():
        history = house.status()["history"]
        return round(sum(history["agent"]["tokens_per_second"]) * history["step_seconds"])

    house.box.say("One, two, three, four, five, six.", stall=5)
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    with house.ask(stream=True, tools=tools, max_tokens=99) as stream:
        request_id = next(stream).id
        wait_until(lambda: plotted() == listed(house, request_id)[0]["output_tokens"] >= 5)
        [request] = listed(house, request_id)
        assert (request["outcome"], request["status"]) == ("running", None)
        waits = house.status()["history"]["agent"]["first_token_seconds"]
        assert set(waits) - {None} == {request["first_token_seconds"]}
    house.box.say("One.")
    assert ended(house, request_id)["outcome"] == "cancelled"


ASKED = {"model": MODEL, "max_tokens": 4}


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/v1/chat/completions", {**ASKED, "messages": HELLO}, None, 200),
        ("/v1/chat/completions", {**ASKED, "messages": HELLO, "stream": True}, None, 200),
        ("/v1/completions", {**ASKED, "prompt": "One"}, None, 200),
        ("/v1/responses", {"model": MODEL, "input": "One", "max_output_tokens": 16}, None, 200),
        ("/v1/messages", {**ASKED, "messages": HELLO}, None, 200),
        ("/v1/messages/count_tokens", {"model": MODEL, "messages": HELLO}, None, 200),
        ("/admin/resume", {}, None, 200),
        ("/admin/pause", {}, GUEST, 403),
        ("/v1/messages", "{", None, 400),
        ("/v1/responses", {}, {}, 401),
        ("/v1/embeddings", {}, None, 404),
        ("/v1/completions", None, {"Content-Length": "many"}, 400),
    ],
)
def test_a_reply_has_the_id_of_its_one_line_in_the_log(house, path, body, headers, status):
    response = house.request("POST", path, body, headers)
    assert response.status == status
    request_id = response.getheader("x-request-id")
    line = house.wait_for_log(rf".* id={request_id} .*\n")[0]
    assert f" {status} " in line
    assert house.log().count(request_id) == 1


def test_anthropics_client_finds_the_id(house):
    client = anthropic.Anthropic(base_url=f"http://127.0.0.1:{house.port}", api_key=house.key)
    message = client.messages.create(messages=HELLO, **ASKED)
    assert message._request_id == message.id


def test_polling_leaves_no_trace_and_old_requests_make_room(house):
    ids = [house.request("POST", "/v1/messages", "{").getheader("x-request-id") for _ in range(300)]
    house.wait_for_log(ids[-1])
    assert [request["id"] for request in house.status()["requests"]] == ids[:-51:-1]
    assert "/status" not in house.log()


def test_an_engine_that_has_left_has_no_present_and_a_box_tells_a_newcomer_all(house):
    def reload(config):
        (house.log_file.parent / "config.yaml").write_text(json.dumps(config))
        house.process.send_signal(signal.SIGHUP)

    def of_box():
        return {s.name for s in samples(house.scrape()) if s.labels.get("engine") == MODEL}

    reload({"engines": house.config["engines"][1:], "keys": house.config["keys"][:1]})
    wait_until(lambda: "headgate_engine_up" not in of_box(), "the box to leave")
    assert all(name.endswith(("_total", "_bucket", "_sum", "_count")) for name in of_box())
    assert "headgate_cloud_spend" not in house.scrape()
    reload(house.config)
    wait_until(lambda: house.metric("gpu_info"), "the box's vitals")


def test_a_paused_engine_is_not_down_and_has_no_readings(house):
    house.request("POST", "/admin/pause", {"engine": MODEL})
    wait_until(lambda: house.metric("engine_state", engine=MODEL, state="paused"), "the pause")
    assert house.metric("engine_state", state="down") == 0
    assert "headgate_gpu_" not in house.scrape()
    assert house.box_status()["memory"] is None
    house.request("POST", "/admin/resume")
    wait_until(lambda: house.metric("gpu_info"), "the new worker's vitals")
