"""Measures how an OpenAI-compatible server shares its time. docs/bench.md defines the figures.

    chat      a short chat's latency while long cold prompts prefill
    decode    one stream's share of the rate at which this machine reads memory
    warm      what a follow-up turn's first token takes beyond computing its new tokens

It exits with 1 if a figure misses its target.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

from client import WORDS, Client, Json, Reply, ServerError


def user(text: str) -> Json:
    return {"role": "user", "content": text}


class Texts:
    """Fresh text, which no cache holds, of a length in the server's own tokens. Two requests
    measure those: of so many words, and of 100 more."""

    def __init__(self, client: Client, words: int = 10) -> None:
        few, many = (
            client.chat(self.messages(self.of_words(n)), 1).prompt_tokens
            for n in (words, words + 100)
        )
        if many <= few:
            raise ServerError("the server's prompt_tokens does not follow the prompt's length")
        self.tokens_per_word = (many - few) / 100
        self.template_tokens = few - words * self.tokens_per_word

    def of_words(self, count: int) -> str:
        return " ".join(random.choices(WORDS, k=max(count, 1)))

    def of_tokens(self, count: float) -> str:
        return self.of_words(round(count / self.tokens_per_word))

    def messages(self, text: str) -> list[Json]:
        """With a system message, to keep out a template's default one, which would be cached."""
        return [{"role": "system", "content": self.of_words(1)}, user(text)]

    def chat(self, tokens: int) -> list[Json]:
        return self.messages(self.of_tokens(tokens - self.template_tokens))


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def gaps(replies: list[Reply]) -> list[float]:
    found = [b - a for reply in replies for a, b in itertools.pairwise(reply.times)]
    if not found:
        raise ServerError("every answer came in one piece, so there is no gap to measure")
    return found


def judge(name: str, value: float, most: float, unit: str) -> bool:
    print(
        f"{name}: {value:.2f}{unit}, at most {most:g}{unit}: {'met' if value <= most else 'MISSED'}"
    )
    return value <= most


def measure_chat(client: Client, options: argparse.Namespace) -> bool:
    long_texts = Texts(client, options.prompt // 6)

    def chat() -> Reply:
        return client.chat(texts.chat(options.chat), options.output, ignore_eos=True)

    def prefill(chats_at: list[float]) -> tuple[float, list[Reply]]:
        prompts = [long_texts.chat(options.prompt) for _ in range(options.prompts)]
        with ThreadPoolExecutor(len(prompts)) as pool:
            start = time.perf_counter()
            running = [pool.submit(client.chat, prompt, 1) for prompt in prompts]
            chats = []
            for moment in chats_at:
                if not wait(running, max(0, start + moment - time.perf_counter())).not_done:
                    break
                chats.append(chat())
            return max(one.result().ended for one in running) - start, chats

    # The prompts run alone before anything short, so a server that adapts to chats is at its best.
    alone, _ = prefill([])
    texts = Texts(client)
    idle = [chat() for _ in range(options.chats + 1)][1:]
    together, busy = prefill([alone * (n + 0.5) / options.chats for n in range(options.chats)])
    if not busy:
        raise ServerError("the prompts ended before the first chat")
    idle_first = statistics.median(reply.first_token for reply in idle)
    idle_gap = statistics.median(gaps(idle))
    firsts = [reply.first_token for reply in busy]
    print(f"{options.prompts} prompts of {options.prompt} tokens: {alone:.2f} s alone, ", end="")
    print(f"{together:.2f} s beside {len(busy)} chats of {idle[0].prompt_tokens} tokens")
    print(f"first token: {idle_first * 1e3:.1f} ms idle; under load, ms:", end="")
    print("", *(f"{first * 1e3:.0f}" for first in firsts))
    gap = percentile(gaps(busy), 0.95)
    print(f"gap: {idle_gap * 1e3:.1f} ms idle, {gap * 1e3:.1f} ms at p95 under load")
    verdicts = [
        judge("slowest first token over idle", max(firsts) / idle_first, 3, "x"),
        judge("p95 gap over idle", gap / idle_gap, 3 if options.gpu else 10, "x"),
        judge("prompts over their time alone", together / alone, 1.25, "x"),
    ]
    return all(verdicts)


def measure_decode(client: Client, options: argparse.Namespace) -> bool:
    def read_rate() -> float:
        return float(subprocess.check_output([options.cpu_bench, "--read-rate", "--rounds", "15"]))

    texts = Texts(client)
    limits = [read_rate()]
    rates = []
    for _ in range(options.runs):
        reply = client.chat(texts.chat(options.prompt), options.output, ignore_eos=True)
        rates.append(options.step_gb * (reply.output_tokens - 1) / sum(gaps([reply])))
        limits.append(read_rate())
    around = [statistics.mean(pair) for pair in itertools.pairwise(limits)]
    shares = [100 * rate / limit for rate, limit in zip(rates, around, strict=True)]
    print(f"decode {statistics.median(rates):.1f} GB/s, ", end="")
    print(f"a plain read {statistics.median(limits):.1f}; %:", *(f"{one:.0f}" for one in shares))
    return judge("short of the read rate", 100 - statistics.median(shares), 10, "%")


def measure_warm(client: Client, options: argparse.Namespace) -> bool:
    texts = Texts(client)
    messages = texts.chat(options.prompt)
    turns: list[Reply] = []
    repeats: list[Reply] = []
    for _ in range(options.turns + 1):
        for replies in (turns, repeats):
            time.sleep(0.02)
            replies.append(client.chat(messages, 4, ignore_eos=True))
        answer = {"role": "assistant", "content": turns[-1].text}
        messages = [*messages, answer, user(texts.of_tokens(options.new))]

    def report(name: str, replies: list[Reply]) -> float:
        first = statistics.median(reply.first_token for reply in replies) * 1e3
        cached = statistics.median(reply.cached_tokens for reply in replies)
        new = statistics.median(reply.prompt_tokens - reply.cached_tokens for reply in replies)
        print(f"{name}, {new:.0f} new tokens after {cached:.0f} cached: {first:.2f} ms")
        return first

    follow_up = report("a follow-up", turns[1:])
    repeat = report("its repetition", repeats[1:])
    step = statistics.median(gaps(repeats)) * 1e3
    met = judge(f"repetition beyond a decode step of {step:.2f} ms", repeat - step, 5, " ms")
    if options.compute_ms is not None:
        met &= judge("follow-up beyond computing it", follow_up - options.compute_ms, 5, " ms")
    return met


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    counts = {
        measure_chat: {"prompt": 8000, "prompts": 4, "chat": 60, "chats": 8, "output": 32},
        measure_decode: {"prompt": 32, "output": 32, "runs": 9},
        measure_warm: {"prompt": 4096, "new": 32, "turns": 9},
    }
    for measure, defaults in counts.items():
        command = commands.add_parser(measure.__name__.removeprefix("measure_"))
        command.set_defaults(measure=measure)
        command.add_argument("--url", default="http://127.0.0.1:8080")
        command.add_argument("--model", help="default: the first that the server lists")
        command.add_argument("--key-env", help="the environment variable that holds its key")
        command.add_argument("--engine", help="the Headgate engine to pin requests to")
        for name, default in defaults.items():
            command.add_argument(f"--{name}", type=positive, default=default, help=f"{default}")
    chat, decode, warm = (commands.choices[name] for name in ("chat", "decode", "warm"))
    decode.add_argument("--step-gb", type=float, required=True, help="what a step must read")
    decode.add_argument("--cpu-bench", default="build/cpu_bench", help="measures the read rate")
    chat.add_argument("--gpu", action="store_true", help="allow a gap of 3x idle, not 10x")
    warm.add_argument("--compute-ms", type=float, help="the model's own time for the new tokens")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    if options.key_env and options.key_env not in os.environ:
        sys.exit(f"error: {options.key_env} is not set")
    key = os.environ[options.key_env] if options.key_env else None
    try:
        client = Client(options.url, options.model, key, options.engine)
        return 0 if options.measure(client, options) else 1
    except (ServerError, OSError) as error:
        sys.exit(f"error: {options.url}: {error}")


if __name__ == "__main__":
    sys.exit(main())
