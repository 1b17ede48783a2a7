"""Checks `headgate bench` against GuideLLM, an outside load generator, on one server.

Run it with a Python that has guidellm 0.8. It serves MODEL on all cores but one, and keeps that one
for the generators, or GuideLLM's own work would slow the server that it times. They take turns with
the same lengths and streams. It exits with 1 if a figure differs by more than 5%, as it is or with
each tool's taken over the server's own for the same requests. The machine's drift moves the first.
"""

import argparse
import asyncio
import contextlib
import importlib
import itertools
import json
import multiprocessing.forkserver
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

TOLERANCE = 0.05
LEAST_TURNS = 3

# Our figure, its unit's size, and GuideLLM's with the same definition. Its time_per_output_token_ms
# includes the wait for the first token, and so is not the like of ours.
FIGURES = {
    "first token, ms": ("first_token_mean", 1000, "time_to_first_token_ms"),
    "per token, ms": ("per_token_mean", 1000, "inter_token_latency_ms"),
    "output, tok/s": ("output_rate", 1, "output_tokens_per_second"),
}

LOGGED = r"\[([\d :.-]+)\] .* output={} .* first_token=([\d.]+)s total=([\d.]+)s"

Figures = dict[str, float]


@dataclass
class Turn:
    tool: Figures
    server: Figures


class Incomplete(Exception):
    """One side's figures are void, so the turn compares nothing."""


@contextlib.contextmanager
def serving(options: argparse.Namespace, folder: Path, cores: set[int]) -> Iterator[str]:
    """Gives the URL of a gateway with one engine, whose speed does not depend on the text."""
    engine = {"name": "only", "type": "tp-general", "model": "m", "checkpoint": options.model}
    engine |= {"devices": [options.device], "context": 4096, "speculation": "off"}
    config = {"listen": "127.0.0.1:0", "state_dir": str(folder), "engines": [engine]}
    (folder / "config.yaml").write_text(json.dumps(config))
    log = folder / "log"
    command = ["taskset", "-c", ",".join(map(str, cores)), options.headgate, "serve"]
    command += ["--config", folder / "config.yaml"]
    with log.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as server:
        try:
            while server.poll() is None and "is down" not in log.read_text():
                if found := re.search(r"listening on (http://[\d.:]+)", log.read_text()):
                    with contextlib.suppress(OSError):
                        urllib.request.urlopen(found[1] + "/health").close()
                        break
                time.sleep(0.1)
            else:
                sys.exit(f"the server did not start:\n{log.read_text()}")
            assert found
            yield found[1]
        finally:
            server.terminate()


def load_guidellm(own_core: int, other_cores: set[int]) -> None:
    """Its workers fork from a process that has imported it, since PyTorch takes seconds to."""
    os.environ["GUIDELLM__MP_CONTEXT_TYPE"] = "forkserver"
    os.environ["GUIDELLM__MAX_WORKER_PROCESSES"] = "1"
    os.environ["GUIDELLM__SCHEDULER_START_DELAY_NON_DISTRIBUTED"] = "0.2"
    os.environ["GUIDELLM__LOGGING__CONSOLE_LOG_LEVEL"] = "ERROR"
    os.sched_setaffinity(0, {own_core})
    multiprocessing.set_forkserver_preload(["guidellm.benchmark"])
    multiprocessing.forkserver.ensure_running()
    os.sched_setaffinity(0, other_cores)
    importlib.import_module("guidellm.benchmark")


def run_guidellm(options: argparse.Namespace, url: str, streams: int) -> tuple[Figures, int]:
    """Also gives the prompt tokens that the server computed: it adds the template's."""
    from guidellm.benchmark import benchmark_generative_text  # type: ignore[import-not-found]
    from guidellm.schemas.benchmark import BenchmarkScenario  # type: ignore[import-not-found]

    requests = streams * options.requests
    lengths = {"prompt_tokens": options.prompt, "output_tokens": options.output}
    greedy = {"body": {"temperature": 0}}
    spec = {
        "backend": {"kind": "openai_http", "target": url, "extras": greedy},
        "profile": {"kind": "concurrent", "streams": [streams]},
        "constraints": [{"kind": "max_requests", "count": requests}],
        "tokenizer": {"kind": "huggingface_auto", "model": options.tokenizer},
        "data": [{"kind": "synthetic_text", **lengths}],
        "data_loader": {"kind": "pytorch", "samples": requests},
        "seed": {"kind": "static", "value": random.randrange(2**30)},  # or the cache would serve
        "outputs": [],
    }
    scenario = BenchmarkScenario.create(scenario=None, spec=spec)
    report, _ = asyncio.run(benchmark_generative_text(scenario, progress=False))
    [result] = report.benchmarks
    answered = result.requests.successful
    if (counts := [one.output_tokens for one in answered]) != [options.output] * requests:
        errors = [one.info.error for one in result.requests.errored]
        raise Incomplete(f"of {requests} answers GuideLLM has {counts}, with errors {errors}")
    figures = {
        name: getattr(result.metrics, theirs).successful.mean
        for name, (_, _, theirs) in FIGURES.items()
    }
    computed = statistics.mean(one.prompt_tokens - (one.cached_tokens or 0) for one in answered)
    return figures, round(computed)


def run_headgate(
    options: argparse.Namespace, url: str, streams: int, prompt: int, file: Path
) -> tuple[Figures, int]:
    """Also gives the prompt tokens that the server had cached: the template's first."""
    command = [options.headgate, "bench", "concurrency", "--url", url, "--json", file]
    command += [f"--concurrency={streams}", f"--requests={streams * options.requests}"]
    command += [f"--prompt={prompt}", f"--output={options.output}", "--warmups=0", "--runs=1"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if "Memory ran short" in done.stdout and "requests failed" not in done.stdout:
        raise Incomplete("memory ran short")
    if done.returncode != 0:
        sys.exit(f"headgate bench failed:\n{done.stdout}")
    figures = json.loads(file.read_text())["servers"][0]["rows"][0]["figures"]
    own = {name: figures[ours]["median"] * unit for name, (ours, unit, _) in FIGURES.items()}
    return own, round(figures["cached"]["median"] * prompt)


def logged(options: argparse.Namespace, log: Path, streams: int) -> Figures:
    """The figures of the last turn, by the server's clock."""
    time.sleep(0.05)  # a line follows its reply
    lines = re.findall(LOGGED.format(options.output), log.read_text())
    ends, firsts, totals = zip(
        *(
            (datetime.fromisoformat(end).timestamp(), float(first), float(total))
            for end, first, total in lines[-streams * options.requests :]
        ),
        strict=True,
    )
    first = statistics.mean(firsts)
    per_token = (statistics.mean(totals) - first) / (options.output - 1)
    span = max(ends) - min(end - total for end, total in zip(ends, totals, strict=True))
    values = [1000 * first, 1000 * per_token, len(ends) * options.output / span]
    return dict(zip(FIGURES, values, strict=True))


def judge(streams: int, turns: list[tuple[Turn, Turn]]) -> bool:
    """Ratios are taken turn by turn, so that a slow drift in the machine's speed cancels out."""
    if len(turns) < LEAST_TURNS:
        print(f"{streams:7}  only {len(turns)} turns were complete")
        return False
    agrees = True
    for name in FIGURES:
        ours, theirs = ([turn[side].tool[name] for turn in turns] for side in (0, 1))
        ratios = [above / below for above, below in zip(ours, theirs, strict=True)]
        ratio = statistics.median(ratios)
        steadied = statistics.median(
            (above.tool[name] / above.server[name]) / (below.tool[name] / below.server[name])
            for above, below in turns
        )
        verdict = "agrees"
        if abs(steadied - 1) > TOLERANCE:
            verdict = "THE TOOLS DIFFER"
        elif abs(ratio - 1) > TOLERANCE:
            verdict = "THE SERVER VARIED"
        agrees &= verdict == "agrees"
        print(
            f"{streams:7}  {name:16}{statistics.median(ours):9.1f}{statistics.median(theirs):10.1f}"
            f"{ratio:8.3f}{steadied:10.3f}  {verdict:18}",
            *(f"{one:.2f}" for one in ratios),
        )
    return agrees


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, a GGUF file or a Hugging Face name")
    parser.add_argument("--tokenizer", help="for GuideLLM, if MODEL is a GGUF file")
    parser.add_argument("--headgate", default="build/headgate")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--requests", type=int, default=2, help="of each stream, in a turn")
    # Prompts that are shorter than a step share it if they arrive within a millisecond, as ours do
    # and GuideLLM's do not. Its prompts have a longer template, so near 1,024 their class differs.
    parser.add_argument("--prompt", type=int, default=1100)
    parser.add_argument("--output", type=int, default=24)
    parser.add_argument("--seconds", type=int, default=420, help="after which no turn starts")
    options = parser.parse_args()
    options.tokenizer = options.tokenizer or options.model
    return options


def main() -> int:
    options = parse_arguments()
    deadline = time.monotonic() + options.seconds
    *server_cores, own_core = sorted(os.sched_getaffinity(0))
    if not server_cores:
        sys.exit("it takes two cores")
    load_guidellm(own_core, set(server_cores))
    turns: dict[int, list[tuple[Turn, Turn]]] = {streams: [] for streams in options.streams}
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(options, Path(folder), set(server_cores)) as url,
    ):
        os.sched_setaffinity(0, {own_core})
        file, log = Path(folder, "results.json"), Path(folder, "log")
        cached = 0
        with contextlib.suppress(Incomplete):  # a warm-up
            _, cached = run_headgate(options, url, max(options.streams), options.prompt, file)
        for number in itertools.count():
            if number >= LEAST_TURNS and time.monotonic() > deadline:
                break
            for streams, own in turns.items():
                try:
                    theirs, computed = run_guidellm(options, url, streams)
                    their_turn = Turn(theirs, logged(options, log, streams))
                    ours, cached = run_headgate(options, url, streams, computed + cached, file)
                    own.append((Turn(ours, logged(options, log, streams)), their_turn))
                except Incomplete as error:
                    print(f"a turn is left out: {error}")
    print(
        "streams  figure           headgate  GuideLLM   ratio  steadied                     by turn"
    )
    verdicts = [judge(streams, own) for streams, own in turns.items()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
