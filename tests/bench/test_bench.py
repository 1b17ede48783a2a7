"""`headgate bench` on the real gateway, and on a stand-in for a server's faults."""

import contextlib
import json
import os
import pty
import re
import subprocess
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from gateway.harness import Gateway, engine, unused_port
from tokenizers import Tokenizer

ONCE = ["--warmups=0", "--runs=1"]
COLD = ["long", "--prompt=300", *ONCE]
KEY = "hunter2-hunter2-hunter2"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply(200, json.dumps({"data": [self.server.model]}))

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = "\n".join(message["content"] for message in body["messages"])
        usage = {
            "prompt_tokens": server.count(text) + 5,
            "completion_tokens": min(body["max_tokens"], server.most_output),
            "prompt_tokens_details": {"cached_tokens": server.cached},
        }
        deltas = [{"role": "assistant"}, *({server.field: piece} for piece in server.say(text))]
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
        chunks += [{"choices": [{"delta": {}, "finish_reason": "length"}]}, {"usage": usage}]
        if body["max_tokens"] > 1:  # the others only count tokens
            server.log.append(SimpleNamespace(server=server, headers=self.headers, **body))
            if status := server.meet():
                return self.reply(status, f"{self.headers['Authorization']} refused {text}")
            chunks = server.edit(chunks)
        elif server.will_not_count(text):
            return self.reply(500, "busy")
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        self.reply(200, events + "data: [DONE]\n\n")


@pytest.fixture(scope="module")
def count(real_model):
    tokenizer = Tokenizer.from_file(str(real_model / "tokenizer.json"))
    return lambda text: len(tokenizer.encode(text))


@pytest.fixture
def serve(count):
    """Starts a server that counts with the real tokenizer, and answers as it is told."""
    usual = {"log": [], "cached": 0, "most_output": 999, "count": count, "field": "content"}
    usual |= {"say": lambda _: [" zebra"] * 8, "edit": list, "meet": lambda: None}
    usual |= {"model": {"id": "listed", "max_model_len": 4096}, "will_not_count": lambda _: False}
    servers = []

    def start(**settings):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.socket.listen(128)
        vars(server).update(usual | settings, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def bench(build, tmp_path):
    """Runs the command, on a machine whose /proc and /sys are under `tmp_path`."""

    def run(servers, *options, status=0, stderr=subprocess.PIPE, key=KEY):
        files = {"json": tmp_path / "out.json", "html": tmp_path / "out.html"}
        command = [build / "headgate", "bench", "--output=8", f"--system-root={tmp_path}", *options]
        command += [f"--url={getattr(server, 'url', server)}" for server in servers]
        command += [f"--{kind}={file}" for kind, file in files.items()]
        done = subprocess.run(
            command, env={"KEY": key}, stdout=subprocess.PIPE, stderr=stderr, text=True
        )
        assert done.returncode == status, (done.stdout, done.stderr)
        if done.stdout:
            done.json, done.html = (file.read_text() for file in files.values())
            done.servers = json.loads(done.json)["servers"]
            done.rows = done.servers[0]["rows"]
        return done

    return run


def median(row, figure):
    return row["figures"][figure]["median"]


def test_every_suite_runs_on_the_real_gateway_within_its_context(
    build, real_model, tmp_path, bench
):
    config = {"engines": [engine("only", real_model, "tp-general", context=512)]}
    load = ["--concurrency=2", "--requests=2", "--rate=50", "--agents=1", *ONCE]
    with Gateway(build, tmp_path, config) as gateway:
        url = f"http://127.0.0.1:{gateway.wait_healthy().port}"
        done = bench([url], "all", *load)
        [raw] = bench([url], "long", "--raw", "--prompt=100", *ONCE).rows
        refused = bench([url], "long", "--prompt=600", status=1)
    assert "needs 608 tokens of context, and there are 512" in refused.stderr
    assert (done.servers[0]["program"], done.servers[0]["context"]) == ("Headgate", 512)
    rows = {row["suite"]: row for row in done.rows}
    assert list(rows) == [
        "prose",
        "code",
        "edit",
        "concurrency",
        "long",
        "poisson",
        "needle",
        "mixed",
    ]
    for suite in ("concurrency", "long", "poisson", "needle"):
        assert median(rows[suite], "prompt_tokens") == pytest.approx(256, abs=2)
        assert median(rows[suite], "cached") < 0.05
    assert median(raw, "prompt_tokens") == pytest.approx(100, abs=2)
    assert median(rows["prose"], "output_tokens") == 8
    assert rows["mixed"]["requests"] == 6 and median(rows["mixed"], "cached") > 0.5


def test_with_no_options_it_runs_the_usual_suites_and_repeats_no_task(serve, bench):
    server = serve()
    rows = bench([server]).rows
    assert [(row["suite"], row["requests"]) for row in rows] == [
        ("prose", 8),
        ("code", 8),
        *(("concurrency", 4 * streams) for streams in (1, 2, 4, 8)),
        ("long", 3),
    ]
    assert len(rows[0]["figures"]["wall_rate"]["runs"]) == 5
    assert rows[-1]["label"] == "1 stream, 2048 in, 8 out"
    assert len({str(request.messages) for request in server.log}) == len(server.log)
    assert [hasattr(request, "ignore_eos") for request in server.log[15:17]] == [False, True]


def test_prompts_are_calibrated_for_each_tokenizer_and_share_no_prefix(serve, bench):
    words, letters = serve(), serve(count=len)
    done = bench([words, letters], "concurrency", "--prompt=300,3000", "--concurrency=3")
    exact, near = ([median(row, "prompt_tokens") for row in one["rows"]] for one in done.servers)
    assert exact == [300, 3000] and near == pytest.approx([300, 3000], rel=0.08)
    starts = ["".join(one["content"] for one in request.messages)[:60] for request in words.log]
    assert len(set(starts)) == len(starts) == 48


def test_servers_take_turns_and_each_sees_only_its_own_key(serve, bench):
    first, second = serve(), serve()
    bench([first, second], "code", "--warmups=1", "--runs=3", "--key-env=KEY", "--key-env=-")
    assert [request.server for request in first.log] == [first, second, second, first] * 2
    assert [one.messages for one in first.log[::2]] == [one.messages for one in first.log[1::2]]
    keys = {(request.server, request.headers["Authorization"]) for request in first.log}
    assert keys == {(first, f"Bearer {KEY}"), (second, None)}


@pytest.mark.parametrize("key", ["", KEY + "\r"])
def test_a_key_that_cannot_be_sent_is_refused_before_any_request(serve, bench, key):
    server = serve()
    error = bench([server], *COLD, "--key-env=KEY", key=key, status=1).stderr
    assert "--key-env takes the name" in error and KEY not in error
    assert server.log == []


def test_arrivals_do_not_wait_for_answers(serve, bench):
    everyone = threading.Barrier(100, timeout=180)
    server = serve(meet=lambda: everyone.wait() * 0)
    [row] = bench([server], "poisson", "--rate=500", "--prompt=64").rows
    assert median(row, "first_token_p99") == sorted(row["first_tokens"])[98]
    # No answer came before the last arrival, about 0.2 s after the first.
    assert max(row["first_tokens"]) > 0.18


def test_needles_lie_at_their_depths_and_count_only_when_they_come_back(serve, bench, count):
    reader = serve(say=lambda text: re.findall(r"\d{6}", text[: len(text) * 2 // 3]) or ["no"])
    rows = bench([reader], "needle", "--prompt=2000", "--runs=2").rows
    assert [median(row, "found") for row in rows] == [1, 1, 0]
    texts = [request.messages[1]["content"] for request in reader.log]
    depths = [count(re.split(r"\d", text)[0]) / 2000 for text in texts]
    assert depths == pytest.approx([0.1, 0.1, 0.5, 0.5, 0.9, 0.9], abs=0.02)
    assert len({re.search(r"\d+", text)[0] for text in texts}) > 3


def test_an_agents_history_grows_by_the_servers_own_answers(serve, bench):
    server = serve()
    load = ["--prompt=2000", "--agents=1", "--requests=3", "--rate=100"]
    chats, agents = bench([server], "mixed", *load).rows
    assert (chats["requests"], agents["requests"]) == (3, 6)
    turns = [one.messages for one in server.log if len(one.messages[0]["content"]) > 100]
    for before, after in zip(turns, turns[1:], strict=False):
        assert after[:-1] == [*before, {"role": "assistant", "content": " zebra" * 8}]
    assert median(agents, "prompt_tokens") == pytest.approx(1500, rel=0.05)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_counts_as_tokens(serve, bench, field):
    [row] = bench([serve(field=field, say=lambda _: [" one two three", " four"])], *COLD).rows
    assert row["notes"][0].startswith("1 of 1 answers began with several tokens")
    assert median(row, "output_tokens") == 8
    [row] = bench([serve(field=field)], *COLD).rows
    assert row["notes"] == []  # eight chunks, so none was taken for empty


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"cached": 40}, "partly cached"),
        ({"most_output": 5}, "ended early"),
        ({"count": lambda text: min(text.count(" "), 200)}, "not of the length asked for"),
        ({"say": lambda _: ["", "🦊", " a", " b"]}, "several tokens at once"),
        ({"say": lambda _: [" and so it went round again"] * 8}, "repeated themselves"),
    ],
)
def test_says_what_bends_the_figures(serve, bench, settings, note):
    [row] = bench([serve(**settings)], *COLD).rows
    assert len(row["notes"]) == 1 and note in row["notes"][0]


def test_gives_no_decode_rate_for_an_answer_in_one_piece(serve, bench):
    [row] = bench([serve(say=lambda _: [" all at once"])], *COLD).rows
    assert "decode_rate" not in row["figures"] and "wall_rate" in row["figures"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda chunks: chunks[:-1], "without usage"),
        (lambda chunks: chunks[:2], "without a finish reason"),
        (lambda _: [{"error": {"message": "out of memory"}}], "an error in the stream"),
        (lambda _: [{"choices": [{"finish_reason": "abort"}]}], "gave up"),
    ],
)
def test_a_faulty_stream_is_named_and_gives_no_time(serve, bench, edit, cause):
    [row] = bench([serve(edit=edit)], *COLD, status=1).rows
    assert cause in str(row["failures"]) and list(row["figures"]) == ["good"]


def test_failures_are_counted_and_no_file_holds_text_or_a_secret(serve, bench):
    statuses = iter([500, 0, 429, 429, 0])
    server = serve(meet=lambda: next(statuses))
    url = f"{server.url}/in-path/v1?token=in-query"
    done = bench([url], "prose", "--warmups=1", "--runs=4", "--key-env=KEY", status=1)
    assert done.rows[0]["failures"] == {"status 429": 2, "status 500, in a warm-up": 1}
    runs = done.rows[0]["figures"]["wall_rate"]["runs"]
    assert [run is None for run in runs] == [False, True, True, False]
    assert "3 of 5 requests failed" in done.stdout and "3 of 5 requests failed" in done.html
    assert "Bearer *** refused" in done.stderr
    prompts = [request.messages[0]["content"][:20] for request in server.log]
    for secret in [KEY, "in-path", "in-query", "zebra", "refused", *prompts]:
        assert secret not in done.json + done.html + done.stdout


def test_a_round_whose_first_chunk_cannot_be_counted_gives_no_figure(serve, bench):
    first, second = [" one two three", " four"], [" five six seven", " eight"]
    server = serve(will_not_count=lambda text: text.endswith(" five six seven"))
    server.say = lambda _: second if server.log else first
    [row] = bench([server], "prose", "--warmups=0", "--runs=2", status=1).rows
    assert row["failures"] == {"status 500, in counting tokens": 1}
    assert [run is None for run in row["figures"]["wall_rate"]["runs"]] == [False, True]


def test_a_server_or_a_load_that_cannot_be_measured_is_an_error(serve, bench):
    assert "--rate takes numbers" in bench([serve()], "poisson", "--rate=nan", status=1).stderr
    for server, message in [
        (serve(count=lambda _: 5), "does not follow the prompt's length"),
        (serve(model={}), "name one with --model"),
        (f"http://127.0.0.1:{unused_port()}", "no connection"),
        ("http://me:password@127.0.0.1", "must not hold a user name or password"),
    ]:
        assert message in bench([server], status=1).stderr


PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}\nfull avg10=0.00 total=0\n"


@pytest.mark.parametrize(
    ("file", "content", "growth", "fault"),
    [
        ("proc/vmstat", "pswpin 3\npswpout {}\n", 1, "1 pages swapped out"),
        ("proc/vmstat", "pswpin {}\npswpout 9\n", 4000, "4000 pages swapped in"),
        ("proc/vmstat", "pswpin {}\npswpout 9\n", 5, None),
        ("proc/vmstat", "pgfault {}\npswpout 9\n", 4000, None),
        ("proc/pressure/memory", PRESSURE, 90_000_000, "waiting for memory"),
        ("proc/pressure/memory", PRESSURE, 50_000, None),
        ("sys/fs/cgroup/a/b/memory.pressure", PRESSURE, 90_000_000, "waiting for memory"),
        ("sys/fs/cgroup/a/memory.events", "low 0\nhigh 0\nmax {}\n", 2, "memory limit"),
        ("sys/fs/cgroup/other/memory.events", "low 0\nhigh 0\nmax {}\n", 2, None),
        ("sys/fs/cgroup/memory/old/memory.failcnt", "{}\n", 2, "memory limit"),
    ],
)
def test_a_run_that_swapped_or_met_pressure_fails(
    serve, bench, tmp_path, file, content, growth, fault
):
    def put(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    put("proc/self/cgroup", "4:memory:/old\n0::/a/b\n")
    put(file, content.format(70))
    # What happens in the warm-up does not count.
    counts = iter([10**9, 10**9 + growth])
    server = serve(meet=lambda: put(file, content.format(next(counts))))
    done = bench([server], "code", "--warmups=1", "--runs=1", status=1 if fault else 0)
    if fault:
        assert fault in done.rows[0]["faults"][0]
        assert all("only the machine that it runs on" in text for text in (done.stdout, done.html))


def test_the_progress_bar_shows_only_on_a_terminal(serve, bench):
    assert "\r" not in bench([serve()], *COLD).stderr
    screen, terminal = pty.openpty()
    bench([serve()], *COLD, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as output:
        while piece := output.read(4096):
            shown += piece
    assert b"#] 1/1 requests" in shown


def test_two_saved_runs_are_set_side_by_side_and_their_names_stay_text(serve, bench, tmp_path):
    name = "<script>alert(1)</script><img src=x>&amp;\"'"
    saved = json.loads(bench([serve(model={"id": name + "\x1b[2J\x9b"})], *COLD).json)
    for file, rate in [("a.json", 300), ("b.json", 120)]:
        [row] = saved["servers"][0]["rows"]
        row |= {"label": name, "notes": [name], "figures": {"prefill_rate": {"runs": [rate]}}}
        (tmp_path / file).write_text(json.dumps(saved), encoding="utf-8-sig")
    done = bench([], f"--from={tmp_path}/a.json", f"--from={tmp_path}/b.json")
    assert re.search(r"1/2 +- +2\.50 ", done.stdout) and not re.search("[\x1b\x9b]", done.stdout)
    tags, texts = [], []
    page = HTMLParser()
    page.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    page.handle_data = texts.append
    page.feed(done.html)
    assert name in texts and "2.50" in texts
    assert not [tag for tag, own in tags if tag == "script" or {"src", "href"} & set(own)]
    first, second = (float(own["width"]) for tag, own in tags if tag == "rect")
    assert first / second == pytest.approx(2.5, rel=0.01)


def test_a_damaged_or_foreign_file_is_refused_with_the_cause(serve, bench, tmp_path):
    good = bench([serve()], *COLD).json
    for text, message in [
        (good[:-20], "it is not JSON"),
        ("", "it is not JSON"),
        ('{"benchmarks": []}', "not written by headgate bench"),
        (good.replace('"format_version":1', '"format_version":2'), "format_version is 2"),
        (good.replace('"requests":1', '"requests":"1"'), "/servers/0/rows/0/requests should be"),
        (good.replace('"label"', '"title"'), '/servers/0/rows/0 lacks "label"'),
        (good.replace('"runs":[', '"runs":[-1,'), "/runs/0 should be a number"),
        (good.replace('"long"', '"wide"'), 'no suite "wide"'),
    ]:
        (tmp_path / "bad.json").write_text(text)
        error = bench([], f"--from={tmp_path}/bad.json", status=1).stderr
        assert "bad.json" in error and message in error
