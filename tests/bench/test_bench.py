"""`headgate bench`: what it sends, and what it makes of a server's counts and faults."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tokenizers import Tokenizer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply(200, json.dumps({"data": [{"id": "listed"}]}))

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.log.append((server, self.headers, body))
        usage = {
            "prompt_tokens": server.count(body["prompt"]) + 1,
            "completion_tokens": min(body["max_tokens"], server.most_output),
            "prompt_tokens_details": {"cached_tokens": server.cached},
        }
        chunks = [{"choices": [{"text": text}]} for text in server.texts]
        chunks += [{"choices": [{"text": "", "finish_reason": "length"}]}, {"usage": usage}]
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in server.edit(chunks))
        self.reply(server.status, events + "data: [DONE]\n\n")


@pytest.fixture
def serve(real_model):
    """Starts a server that counts with the real tokenizer, and answers as it is told."""
    tokenizer = Tokenizer.from_file(str(real_model / "tokenizer.json"))
    usual = {"log": [], "status": 200, "cached": 0, "most_output": 99, "texts": [" a"] * 8}
    usual |= {"count": lambda text: len(tokenizer.encode(text)), "edit": list}
    servers = []

    def start(**settings):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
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
    """Gives the rows of the JSON report, or the message if the command fails."""

    def run(servers, *options):
        command = [build / "headgate", "bench", "--output", "8", "--json", tmp_path / "out.json"]
        command += [f"--url={server.url}" for server in servers] + list(options)
        done = subprocess.run(command, env={"KEY": "hunter2"}, capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        report = (tmp_path / "out.json").read_text()
        assert "hunter2" not in report + done.stdout
        return json.loads(report)["results"]

    return run


def test_prompts_are_calibrated_for_each_tokenizer_and_share_no_prefix(serve, bench):
    words, letters = serve(), serve(count=len)
    rows = bench([words, letters], "--prompt=300,3000", "--concurrency=3", "--runs=2")
    assert [row["prompt_tokens"] for row in rows[::2]] == [300, 3000]
    assert [row["prompt_tokens"] for row in rows[1::2]] == pytest.approx([300, 3000], rel=0.08)
    starts = [body["prompt"][:60] for _, _, body in words.log if body["max_tokens"] == 8]
    assert len(set(starts)) == len(starts) == 36


def test_servers_take_turns_and_each_sees_only_its_own_key(serve, bench):
    first, second = serve(), serve()
    rows = bench([first, second], "--runs=3", "--key-env=KEY", "--key-env=-")
    timed = [(server, body) for server, _, body in first.log if body["max_tokens"] == 8]
    assert [server for server, _ in timed] == [first, second, second, first] * 2
    assert all(body["ignore_eos"] and body["model"] == "listed" for _, body in timed)
    keys = {(server, headers["Authorization"]) for server, headers, _ in first.log}
    assert keys == {(first, "Bearer hunter2"), (second, None)}
    assert len(rows[1]["first_over_this"]["prefill_tokens_per_second"]["runs"]) == 3


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"cached": 40}, "up to 40 of a prompt's tokens were cached"),
        ({"most_output": 5}, "ended after 5 of 8 tokens"),
        ({"texts": [" one two three four", " five six seven eight"]}, "first chunk held 4 tokens"),
        ({"texts": ["", "🦊", " a", " b"]}, "first chunk held 3 tokens"),
    ],
)
def test_says_what_bends_the_figures(serve, bench, settings, note):
    [row] = bench([serve(**settings)], "--runs=1")
    assert len(row["notes"]) == 1 and note in row["notes"][0]


def test_gives_no_decode_rate_for_an_answer_in_one_piece(serve, bench):
    [row] = bench([serve(texts=[" all at once"])], "--runs=1")
    assert row["decode_tokens_per_second"] is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"status": 400}, "answered 400"),
        ({"edit": lambda chunks: chunks[:-1]}, "reports no usage"),
        ({"edit": lambda chunks: chunks[:2]}, "finish reason"),
        ({"edit": lambda _: [{"error": {"message": "out of memory"}}]}, "out of memory"),
        ({"count": lambda _: 5}, "does not follow the prompt's length"),
    ],
)
def test_a_faulty_server_gives_an_error_and_no_figures(serve, bench, settings, message):
    assert message in bench([serve(**settings)], "--concurrency=2")
