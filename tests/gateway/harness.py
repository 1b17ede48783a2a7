"""Runs the real `headgate serve`, and the few raw clients that the official one cannot play."""

import atexit
import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time

import openai
from prometheus_client.parser import text_string_to_metric_families

HELLO = [{"role": "user", "content": "Say hello."}]


def user(text):
    return [{"role": "user", "content": text}]


def wait_until(condition, what="a condition"):
    """Returns the condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def within(seconds, attempt):
    """The result of the first attempt that the machine lets end in time. It is for behaviour that
    rightly changes after a longer pause."""
    for _ in range(10):
        start = time.monotonic()
        result = attempt()
        if time.monotonic() - start < seconds:
            return result
    raise AssertionError(f"no attempt took less than {seconds} s")


def engine(name, checkpoint, kind="fast-single", model="smol", **options):
    where = {"checkpoint": str(checkpoint), "devices": ["cpu"], "context": 2048}
    return {"name": name, "type": kind, "model": model, **where, **options}


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


class Logged:
    """A running `process` that writes to `log_file`."""

    def log(self):
        return self.log_file.read_text()

    def wait_for_log(self, pattern):
        def found():
            assert self.process.poll() is None, self.log()
            return re.search(pattern, self.log())

        return wait_until(found, pattern)


class Gateway(Logged):
    """A gateway on a free port. Everything that it writes stays under `folder`."""

    def __init__(self, build, folder, config=None, arguments=(), env=None, key=None):
        self.key = key
        self.log_file = folder / "log"
        self.temporary = folder / "t"
        self.temporary.mkdir(exist_ok=True)
        command = [build / "headgate", "serve", "--listen", "127.0.0.1:0", *arguments]
        if config is not None:
            (folder / "config.yaml").write_text(json.dumps(config))
            command += ["--config", folder / "config.yaml"]
        places = {"TMPDIR": str(self.temporary), "XDG_STATE_HOME": str(folder)}
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env={**os.environ, **places, **(env or {})}
            )
        self.port = int(self.wait_for_log(r"listening on http://127\.0\.0\.1:(\d+)")[1])
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key or "unused", max_retries=0
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log()
        assert self.process.returncode in (0, -signal.SIGKILL), self.log()

    def wait_healthy(self):
        wait_until(lambda: self.request("GET", "/health").status == 200, "/health")
        return self

    def engine_pids(self):
        """The process of each engine that is not down."""
        log = self.log()
        started = re.findall(r"engine (\S+) is loading in process (\d+)", log)
        states = dict(re.findall(r"engine (\S+) is (up|down)", log))
        return {name: int(pid) for name, pid in started if states.get(name) != "down"}

    def _authorization(self):
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def request(self, method, path, body=None, headers=None):
        """A plain HTTP request. Given `headers`, it sends no key of its own."""
        if isinstance(body, dict):
            body = json.dumps(body)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(
                method, path, body, self._authorization() if headers is None else headers
            )
            response = connection.getresponse()
            response.body = response.read()
        return response

    def begin(self, headers=None, **fields):
        """Sends a chat request and returns its connection, with the response still to come."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        body = json.dumps({"model": "smol", "messages": HELLO, "max_tokens": 4, **fields})
        connection.request(
            "POST", "/v1/chat/completions", body, {**self._authorization(), **(headers or {})}
        )
        return connection

    def chat(self, messages=HELLO, **options):
        """The parsed reply, and its headers."""
        options = {"model": "smol", "temperature": 0, "max_tokens": 8, **options}
        raw = self.client.chat.completions.with_raw_response.create(messages=messages, **options)
        return raw.parse(), raw.headers

    def scrape(self):
        return self.request("GET", "/metrics").body.decode()

    def status(self, headers=None):
        return json.loads(self.request("GET", "/status", None, headers).body.decode())

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            s.value
            for s in samples(self.scrape())
            if s.name == f"headgate_{name}" and labels.items() <= s.labels.items()
        )

    def wait_for_load(self, running, waiting=0):
        def load():
            return self.metric("running_requests"), self.metric("waiting_requests")

        wait_until(lambda: load() == (running, waiting), f"{running} running, {waiting} waiting")

    @contextlib.contextmanager
    def frozen(self):
        """Stops every engine in its tracks, so that requests stay where they are."""
        pids = self.engine_pids().values()
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def full(self):
        """Takes the one slot of every engine."""
        with self.frozen(), contextlib.ExitStack() as holders:
            for name in self.engine_pids():
                holders.enter_context(contextlib.closing(self.begin({"x-headgate-engine": name})))
            self.wait_for_load(running=len(self.engine_pids()))
            yield
        self.wait_for_load(running=0)


def unused_port():
    """Refuses connections until a server asks for it by number. No other is ever given it."""
    holder = socket.socket()
    atexit.register(holder.close)
    for sharing in socket.SO_REUSEADDR, socket.SO_REUSEPORT:  # servers set one or the other
        holder.setsockopt(socket.SOL_SOCKET, sharing, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]
