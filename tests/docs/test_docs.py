"""Runs or checks every block, command and link of the README, the pages and the examples."""

import contextlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
import yaml
from docs.configurations import check_yaml
from docs.names import check_names
from docs.pages import ROOT, Fault, check_link, require, snippets
from docs.programs import ADDRESS, Programs, run
from docs.shell import commands, typed
from gateway.harness import Gateway, engine, wait_until

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*"))
UNITS = sorted(ROOT.glob("packaging/systemd/*.service"))


class ExampleGateway(Gateway):
    """The gateway that the pages speak to. It has a cloud, which is never called, for a ledger."""

    def __init__(self, build, folder, model):
        cloud = {"name": "spare", "type": "openai", "upstream_model": "none"}
        cloud |= {"url": "http://127.0.0.1:9/v1", "price": {"input": 1, "output": 1}}
        config = {
            "engines": [engine("big", model, model="qwen", context=160)],
            "cloud": [cloud],
            "policy": {"budget": {"daily": 1}, "overflow_on": []},
        }
        super().__init__(build, folder, config)
        self.state = folder / "headgate"

    def readdress(self, text):
        return text.replace(ADDRESS, f"127.0.0.1:{self.port}")

    @contextlib.contextmanager
    def restored(self):
        """An example may pause the engine."""
        yield
        assert self.request("POST", "/admin/resume").status == 200
        wait_until(lambda: self.request("GET", "/health").status == 200, "/health")


class Checker:
    def __init__(self, build, gateway):
        self.build = build
        self.gateway = gateway
        self.programs = Programs(build, gateway)

    def faults(self, page):
        found = []
        for snippet in snippets(page.read_text()):
            try:
                self.check(page, snippet)
            except (Fault, ValueError, yaml.YAMLError) as fault:
                found.append(f"{page.name}:{snippet.line}: `{snippet.text[:60]}`: {fault}".strip())
        return found

    def check(self, page, snippet):
        checks = {
            "console": lambda text: self.shell(typed(text)),
            "ini": self.service,
            "inline": self.inline,
            "json": json.loads,
            "link": lambda text: check_link(page, text),
            "promql": self.promql,
            "python": self.python,
            "sh": self.shell,
            "text": self.text,
            "toml": tomllib.loads,
            "yaml": lambda text: check_yaml(self.build, text, snippet.output),
        }
        require(snippet.kind in checks, f"there is no check for a block of kind '{snippet.kind}'")
        checks[snippet.kind](snippet.text)

    def shell(self, text):
        require(text.strip(), "it has no command")
        run("bash", "-n", input=text)
        for command in commands(text):
            self.programs.check(command)

    def inline(self, text):
        first = next(commands(text), [])
        if len(first) > 1 and self.programs.knows(first[0]):
            for command in commands(text):
                self.programs.check(command, mention=True)
        check_names(text)

    def text(self, text):
        require(not re.match(r"\$ |headgate [a-z]+ |curl |\./run\.sh ", text), "it is a command")

    def python(self, text):
        urls = set(re.findall(r"https?://([^/\"']+)", text))
        require(urls <= {ADDRESS}, f"only an example for http://{ADDRESS} can be run")
        try:
            exec(self.gateway.readdress(text), {"client": self.gateway.client})
        except Exception as error:
            raise Fault(repr(error)) from error

    def promql(self, text):
        rules = {"groups": [{"name": "example", "rules": [{"record": "example", "expr": text}]}]}
        run("promtool", "check", "rules", "/dev/stdin", input=json.dumps(rules))
        served = self.gateway.scrape()
        for name in re.findall(r"headgate_\w+", text):
            require(re.search(rf"\b{name}\b", served), f"there is no metric {name}")

    def service(self, text):
        with tempfile.TemporaryDirectory() as folder:
            unit = Path(folder, "example.service")
            unit.write_text(f"[Service]\nExecStart={sys.executable}\n{text}")
            done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True)
        said = done.stderr.decode()
        require(done.returncode == 0 and unit.name not in said, said)


@pytest.fixture(scope="module")
def checker(build, real_model, tmp_path_factory):
    with ExampleGateway(build, tmp_path_factory.mktemp("g"), real_model) as gateway:
        yield Checker(build, gateway.wait_healthy())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_shows_works(checker, page):
    if faults := checker.faults(page):
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_loads(checker, example):
    text = example.read_text()
    if example.name == "engine.env":
        checker.shell("headgate engine " + re.search(r'^ARGUMENTS="(.*)"$', text, re.M)[1])
    else:
        check_yaml(checker.build, text)
        check_yaml(checker.build, re.sub(r"^#(?=  )", "", text, flags=re.M))  # its alternative


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_service_runs_commands_that_parse(checker, unit):
    checker.shell("\n".join(re.findall(r"^Exec\w+=(headgate .*)", unit.read_text(), re.M)))


def block(kind, text):
    return f"```{kind}\n{text}\n```\n"


def post(path, body):
    return block("sh", f"curl http://{ADDRESS}{path} -d {shlex.quote(json.dumps(body))}")


BENT = {
    "kind ''": block("", "headgate serve MODEL"),
    "kind 'perl'": block("perl", "print 1"),
    "it is a command": block("text", "headgate serve --cpus"),
    "no check for the program `frob`": block("sh", "headgate check --config FILE | frob"),
    "--cpus": block("sh", "headgate serve MODEL \\\n  --cpus  # a comment's quote"),
    "q5": block("sh", "headgate serve MODEL [--quantize q4|q5]"),
    "has no value": block("sh", "sudo -u headgate X=1 headgate serve MODEL --listen"),
    "--config is required": block("sh", "headgate check"),
    "--konfig": "Run `headgate check --konfig FILE`.",
    "srve": "| a |\n|---|\n| `headgate srve` |",
    "--fast": block("console", "$ headgate engine MODEL --fast\nListening"),
    "unexpected EOF": block("sh", "headgate serve 'MODEL"),
    "--gpus": block("sh", "./run.sh serve MODEL --gpus"),
    "no `deploy`": "`./run.sh deploy`",
    "no --quick": "`./run.sh test --quick`",
    "--nvcc-flags": block("sh", "python3 bench/kernel_report.py --nvcc-flags"),
    "no --all": block("sh", "bench/gpu.sh --all"),
    "no fuzzer `absent`": block("sh", "tests/fuzz/run.sh 5 absent"),
    "no tests/absent.py": block("sh", "pytest -s tests/absent.py"),
    "selects no test": block("sh", "ctest --test-dir build -L absent"),
    "no option HEADGATE_CUDA": block("sh", "cmake -B build -DHEADGATE_CUDA=ON"),
    "the package is": block("sh", "sudo apt install ./headgate_0.0.1_amd64.deb"),
    "no examples/absent.yaml": block("sh", "cp /usr/share/doc/headgate/examples/absent.yaml ."),
    "cannot reload": block("sh", "systemctl reload headgate-engine"),
    "--port": block("sh", "docker run headgate serve MODEL --port 1"),
    "no such column": block("sh", "sqlite3 ledger.sqlite 'SELECT price FROM days'"),
    "404": post("/v1/chat", {}),
    "400": post("/v1/chat/completions", {"model": "qwen", "messages": "Hi"}),
    "can be run": block("sh", "curl https://example.com"),
    "AttributeError": block("python", "client.chats"),
    "unknown key `engine`": block("yaml", "engine: []"),
    "fast-double": block("yaml", "- {name: a, type: fast-double, model: m}"),
    "it is accepted": block("yaml", "drain: 5s") + block("text", "headgate: too short"),
    "Expecting value": block("json", '{"a": }'),
    "Invalid value": block("toml", "a = b"),
    "TimeoutStop'": block("ini", "[Service]\nTimeoutStop=5s"),
    "parse error": block("promql", "rate(up[5m]"),
    "no metric headgate_absent": block("promql", "headgate_absent"),
    "no such file": "[a](absent.md)",
    "no such heading": "# A heading\n[a](#a-heading) [b](#another)",
    "no gateway/absent.cpp": "`gateway/absent.cpp`",
    "has --absent": "`--absent 3`",
    "has HEADGATE_ABSENT": "`HEADGATE_ABSENT=1`",
}


@pytest.mark.parametrize("cause", BENT)
def test_a_bent_page_fails_with_its_cause(checker, tmp_path, cause):
    page = tmp_path / "page.md"
    page.write_text(BENT[cause])
    [fault] = checker.faults(page)
    assert cause in fault.partition("`: ")[2]
