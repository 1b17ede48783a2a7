"""`headgate pull`: against the real hub, against huggingface_hub, and under faults."""

import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import REAL_MODEL
from hub.mock_hub import REPO, MockHub
from huggingface_hub import scan_cache_dir, snapshot_download

FIRST, SECOND = "model-1.safetensors", "sub dir/model #2?.safetensors"
INDEX = "model.safetensors.index.json"


def noise(seed):
    return random.Random(seed).randbytes(20_000)


MODEL = {
    "config.json": b"{}",
    "tokenizer.json": b'{"model": 1}',
    "chat_template.jinja": b"",
    INDEX: json.dumps({"weight_map": {"a": FIRST, "b": SECOND, "c": FIRST}}).encode(),
    FIRST: noise(1),
    SECOND: noise(2),
}
OTHERS = [
    "README.md",
    "consolidated.safetensors",
    "tiny-Q4_K_M.gguf",
    "tiny-UD-Q4_K_M.gguf",
    "tiny-BF16.gguf",
    "mmproj-F16.gguf",
    "Q8_0/tiny-Q8_0-00002-of-00002.gguf",
    "Q8_0/tiny-Q8_0-00001-of-00002.gguf",
]


@pytest.fixture
def hub():
    mock = MockHub(MODEL | {name: noise(name) for name in OTHERS})
    yield mock
    mock.close()


@pytest.fixture
def pull(build, hub, tmp_path):
    """Gives the path that the command prints, or its message if it fails."""

    def run(model=REPO, **variables):
        environment = {"HOME": tmp_path, "HF_ENDPOINT": hub.url} | variables
        command = [build / "headgate", "pull", model]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        return Path(done.stdout.strip()) if done.returncode == 0 else done.stderr

    return run


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_real_model_arrives_as_huggingface_hub_would_store_it(build, real_model, tmp_path):
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    command = [build / "headgate", "pull", REAL_MODEL]
    ours = Path(subprocess.check_output(command, env=environment, text=True).strip())
    assert ours == Path(snapshot_download(REAL_MODEL, cache_dir=tmp_path, local_files_only=True))
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= set(os.listdir(ours))
    for file in ours.iterdir():
        assert file.readlink() == (real_model / file.name).readlink()
        assert file.read_bytes() == (real_model / file.name).read_bytes()


def test_takes_only_what_the_model_needs_and_huggingface_hub_reuses_it(pull, hub, cache):
    folder = pull()
    assert contents(folder) == MODEL
    assert not scan_cache_dir(cache).warnings
    hub.requests.clear()
    theirs = snapshot_download(REPO, cache_dir=cache, endpoint=hub.url, allow_patterns="model*")
    assert Path(theirs) == folder
    assert not hub.downloads(FIRST)


@pytest.mark.parametrize(
    "name", ["hf_quant_config.json", "quantize_config.json", "mask_embedding.pt"]
)
def test_takes_a_file_that_changes_what_the_weights_mean(pull, hub, name):
    hub.files[name] = b"settings"
    assert contents(pull()) == MODEL | {name: b"settings"}


@pytest.mark.parametrize(
    ("listed", "taken"),
    [
        ({"a": "model.safetensors", "mtp.a": SECOND}, {INDEX, SECOND}),
        ({"a": "model.safetensors", "mtp.a": "gone.safetensors"}, {INDEX}),
        ({"a": FIRST, "b": "gone.safetensors"}, set()),
        (None, set()),
    ],
)
def test_an_index_beside_a_single_file_counts_if_it_names_that(pull, hub, listed, taken):
    hub.files |= {"model.safetensors": noise(3), INDEX: json.dumps({"weight_map": listed}).encode()}
    folder = pull()
    assert {name for name in contents(folder) if "model" in name} == {"model.safetensors", *taken}
    assert pull(HF_HUB_OFFLINE="1") == folder


def test_only_a_drafter_may_lack_a_tokenizer(pull, hub):
    del hub.files["tokenizer.json"]
    assert "has no tokenizer.json" in pull()
    hub.files["config.json"] = b'{"dflash_config": {"block_size": 8}}'
    folder = pull()
    assert contents(folder)[FIRST] == MODEL[FIRST]
    assert pull(HF_HUB_OFFLINE="1") == folder


def test_reuses_what_huggingface_hub_downloaded_once_it_is_whole(pull, hub, cache):
    snapshot_download(REPO, cache_dir=cache, endpoint=hub.url, ignore_patterns="*.jinja")
    assert "not whole" in pull(HF_HUB_OFFLINE="1")
    theirs = Path(snapshot_download(REPO, cache_dir=cache, endpoint=hub.url))
    hub.requests.clear()
    assert pull(HF_HUB_OFFLINE="1") == theirs
    assert not hub.requests
    assert pull() == theirs
    assert not hub.downloads(FIRST)


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_follows_the_cache_variables(pull, hub, tmp_path, variables, folder):
    assert pull(**variables) == tmp_path / folder / "models--acme--tiny/snapshots" / hub.commit


def test_the_token_goes_to_the_hub_and_nowhere_else(pull, hub, cache):
    hub.token = "letmein"
    hub.link_url = hub.storage_url
    assert "(Access is restricted)" in pull()
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("letmein\r\n")
    assert "a valid token" in pull(HF_TOKEN="wrong")
    hub.requests.clear()
    assert contents(pull()) == MODEL
    sent = {(f"http://{h['Host']}", h["Authorization"]) for _, _, h in hub.requests}
    assert sent == {(hub.url, "Bearer letmein"), (hub.storage_url, None)}


def test_goes_through_a_proxy(pull, hub):
    assert contents(pull(HF_ENDPOINT=hub.storage_url, http_proxy=hub.url)) == MODEL
    assert all(headers["Proxy-Connection"] for _, _, headers in hub.requests)


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        (["cut"] * 6, [None] + [f"bytes={n}000-" for n in range(1, 7)]),
        (["cut", "whole"], [None, "bytes=1000-"]),
        ([503, 429], [None] * 3),
        (["corrupt"], [None] * 2),
    ],
)
def test_recovers_from_faults(pull, hub, faults, ranges):
    hub.faults[FIRST] = list(faults)
    assert contents(pull()) == MODEL
    assert hub.downloads(FIRST) == ranges


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_faults_ends_in_the_right_bytes(pull, hub, seed):
    chance = random.Random(seed)
    for name in (FIRST, SECOND, INDEX):
        hub.faults[name] = chance.sample(["cut", "cut", "whole", "corrupt", 500], 3)
    assert contents(pull()) == MODEL


@pytest.mark.parametrize(
    ("name", "faults", "message"),
    [
        (FIRST, ["corrupt"] * 2, "does not match the hub's checksum"),
        ("tokenizer.json", ["corrupt"] * 2, "does not match the hub's checksum"),
        (SECOND, ["long"], "sent more"),
        (SECOND, [404], "answered 404"),
    ],
)
def test_a_failed_pull_is_not_cached(pull, hub, name, faults, message):
    hub.faults[name] = list(faults)
    assert message in pull()
    assert "not whole" in pull(HF_HUB_OFFLINE="1")
    assert "not whole" in pull(f"{REPO}@{hub.commit}", HF_HUB_OFFLINE="1")


def test_an_interrupted_update_keeps_the_old_commit_and_resumes(pull, hub):
    old = pull()
    hub.commit = "b" * 40
    hub.files[FIRST] = noise(3)
    hub.faults[FIRST] = ["cut", 404]
    assert "404" in pull()
    assert pull(HF_HUB_OFFLINE="1") == old
    assert (pull() / FIRST).read_bytes() == noise(3)
    assert hub.downloads(FIRST)[-1] == "bytes=1000-"
    assert hub.downloads(SECOND) == [None]


def test_pulls_at_the_same_time_download_each_file_once(pull, hub):
    with ThreadPoolExecutor(4) as pool:
        assert [contents(f) for f in pool.map(pull, [REPO] * 4)] == [MODEL] * 4
    assert hub.downloads(FIRST) == [None]


@pytest.mark.parametrize("name", ["../../../x.safetensors", "a/../../x.safetensors", "a\x1b[2J"])
def test_a_file_name_cannot_leave_the_snapshot(pull, hub, tmp_path, name):
    hub.files[name] = b"x"
    hub.files[INDEX] = json.dumps({"weight_map": {"a": name}}).encode()
    message = pull()
    assert "which the model needs" in message and "\x1b" not in message
    assert not list(tmp_path.rglob("x.safetensors"))


@pytest.mark.parametrize("code", [0x1B, 0x9B, 0x202E])
def test_a_file_name_cannot_command_the_terminal(pull, hub, code):
    name = f"a{chr(code)}2J.safetensors"
    hub.files[name] = b"x"
    hub.files[INDEX] = json.dumps({"weight_map": {"a": name}}).encode()
    message = pull()
    assert f"has no a\\u{code:04x}2J.safetensors" in message and chr(code) not in message


def test_refuses_a_commit_that_is_not_a_hash(pull, hub):
    hub.commit = "../x"
    assert "not a Hugging Face hub's" in pull()


def test_pulls_one_gguf_quantisation(pull, hub):
    assert pull(f"{REPO}:q4_k_m").read_bytes() == noise("tiny-Q4_K_M.gguf")
    first = pull(f"{REPO}:Q8_0")
    assert first.name == "tiny-Q8_0-00001-of-00002.gguf"
    assert set(contents(first.parent.parent)) == {"tiny-Q4_K_M.gguf", *OTHERS[-2:]}
    assert pull(f"{REPO}:Q8_0", HF_HUB_OFFLINE="1") == first
    first.with_name("tiny-Q8_0-00002-of-00002.gguf").unlink()
    assert "not whole" in pull(f"{REPO}:Q8_0", HF_HUB_OFFLINE="1")
    assert "one of BF16, Q4_K_M, Q8_0, UD-Q4_K_M" in pull(f"{REPO}:F16")


@pytest.mark.parametrize("name", ["tiny", "./a/b", "/a/b", "a/../b", "a--b/c", "a/b@../c", "a/b:"])
def test_refuses_what_is_not_a_name_without_asking_the_hub(pull, hub, name):
    assert "not a Hugging Face name" in pull(name)
    assert not hub.requests
