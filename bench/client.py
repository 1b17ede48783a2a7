"""A streaming client for any OpenAI-compatible server, which notes when each piece arrives."""

import http.client
import json
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]

# For prompts. Each is one token in the usual vocabularies.
WORDS = str.split(
    "able act age area art baby bag base bit boy call camp card case cat cell class club coat cost "
    "cup date desk dog drink edge egg fact film foot form fruit gas gift girl group hair hall hat "
    "ice idea iron job key knee law leaf leg list lock mail meal milk mind nose note oil page pen "
    "plan pool race rest ring rule salt sand seat shop side sign skin soil step tea team test tool "
    "unit view wave week wind wood word yard year"
)


class ServerError(Exception):
    """The server refused a request, or its answer cannot be measured."""


@dataclass
class Reply:
    """Times are those of time.perf_counter."""

    sent: float
    times: list[float] = field(default_factory=list)  # of each piece
    pieces: list[str] = field(default_factory=list)  # reasoning counts as text
    ended: float = 0  # when the finish reason came
    finish_reason: str | None = None
    usage: Json = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def first_token(self) -> float:
        """Seconds from sending to the first text, or to the end of an answer without text."""
        return (self.times[0] if self.times else self.ended) - self.sent

    @property
    def prompt_tokens(self) -> int:
        return int(self.usage["prompt_tokens"])

    @property
    def cached_tokens(self) -> int:
        return int((self.usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)

    @property
    def output_tokens(self) -> int:
        return int(self.usage["completion_tokens"])

    def take(self, chunk: Json, now: float) -> None:
        if chunk.get("error"):
            raise ServerError(f"the stream ended with an error: {chunk['error']}")
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk.get("choices") or []:
            delta = choice.get("delta") or {}
            piece = delta.get("content") or delta.get("reasoning_content")
            if piece:
                self.times.append(now)
                self.pieces.append(piece)
            if choice.get("finish_reason"):
                self.ended, self.finish_reason = now, choice["finish_reason"]


class Client:
    """Each request has a connection of its own, so threads may share a client.

    Requests are greedy unless their options say otherwise, and never leave for a cloud. `engine`
    pins them to one of Headgate's engines.
    """

    def __init__(
        self, url: str, model: str | None = None, key: str | None = None, engine: str | None = None
    ) -> None:
        self.url = urlsplit(url)
        if self.url.scheme not in ("http", "https"):
            raise ServerError(f"{url} is not an http or https URL")
        self.headers = {"Content-Type": "application/json", "x-headgate-cloud": "never"}
        if key:
            self.headers["Authorization"] = f"Bearer {key}"
        if engine:
            self.headers["x-headgate-engine"] = engine
        self.model = model or self._first_model()

    def _first_model(self) -> str:
        response, _ = self._send("models", None)
        with response:
            return str(json.load(response)["data"][0]["id"])

    def _send(self, path: str, body: Json | None) -> tuple[http.client.HTTPResponse, float]:
        secure = self.url.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        connection = connect(self.url.netloc, timeout=3600)
        connection.connect()
        payload = None if body is None else json.dumps(body).encode()
        target = f"{self.url.path.rstrip('/') or '/v1'}/{path}"
        sent = time.perf_counter()
        connection.request("GET" if body is None else "POST", target, payload, self.headers)
        response = connection.getresponse()
        if response.status != 200:
            text = response.read(1000).decode(errors="replace")
            raise ServerError(f"{target} answered {response.status}: {text}")
        return response, sent

    def chat(self, messages: list[Json], max_tokens: int, **options: Any) -> Reply:
        body = {
            "model": self.model,
            "messages": messages,
            "max_tokens": max_tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        response, sent = self._send("chat/completions", body | options)
        reply = Reply(sent, headers={name.lower(): value for name, value in response.getheaders()})
        with response:
            for line in response:
                now = time.perf_counter()
                if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
                    reply.take(json.loads(line[5:]), now)
        if reply.finish_reason is None:
            raise ServerError("the stream ended without a finish reason")
        if not reply.usage:
            raise ServerError("the server reports no usage")
        return reply
