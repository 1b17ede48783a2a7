"""Gives a page's YAML the world that it assumes, and asks `headgate check`."""

import re
import subprocess
import tempfile
from pathlib import Path

import trustme
import yaml
from docs.pages import require

# Other programs' files, by their first key. They are only parsed.
FOREIGN = {"id": "DeepSeek Harness", "model": "Hermes"}


def pairs(node):
    if isinstance(node, dict):
        yield from node.items()
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from pairs(child)


def completed(text):
    """A fragment, with what it needs around it."""
    document = yaml.safe_load(text)
    if isinstance(document, list):
        return "engines:\n" + text
    if "cloud" in document and "policy" not in document:
        return text + "policy: {budget: {daily: 1}}\n"
    return text


def furnish(home, document):
    """Makes the files that a document names, and returns the variables that it names."""
    authority = trustme.CA()
    identity = authority.issue_cert("localhost")
    contents = {
        "ca_file": authority.cert_pem.bytes(),
        "certificate": identity.cert_chain_pems[0].bytes(),
        "key": identity.private_key_pem.bytes(),
    }
    variables = {"HOME": str(home)}
    for key, value in pairs(document):
        path = home / str(value).removeprefix("~/")
        if key == "key_env":
            variables[value] = f"the-secret-in-{value}"
        elif key in ("checkpoint", "drafter") and value.startswith(("~/", "./")):
            path.mkdir(parents=True, exist_ok=True)
        elif key == "key_file" or key in contents:
            require(path.is_relative_to(home), f"cannot make {value}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents.get(key, f"the-secret-in-{path.name}".encode()))
    return variables


def run_check(build, home, text):
    (home / "headgate.yaml").write_text(text)
    return subprocess.run(
        [build / "headgate", "check", "--config", "headgate.yaml"],
        cwd=home,
        env=furnish(home, yaml.safe_load(text)),
        capture_output=True,
        text=True,
    )


def check_yaml(build, text, error=""):
    """`error` is what the page says that Headgate answers, where the example is of a mistake."""
    if next(pairs(yaml.safe_load(text)), [None])[0] in FOREIGN:
        return
    text = re.sub(r"(?<=[\s\"'])/(?=etc/|var/|srv/|home/|opt/)", "~/", completed(text))
    with tempfile.TemporaryDirectory() as folder:
        done = run_check(build, Path(folder), text)
    expected = (1, error) if error.startswith("headgate: ") else (0, "")
    require((done.returncode, done.stderr) == expected, done.stderr or "it is accepted")
