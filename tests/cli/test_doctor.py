"""`headgate doctor` as a whole. Its cards are the host twin's, and NVML and sysfs are stand-ins.

doctor_test.cpp tries the rules, and test_interop.py the real llama-server and Ollama.
"""

import json
import re
import shutil
import subprocess

import pytest
import trustme
from gateway.box import Box
from gateway.harness import Gateway, engine, unused_port, wait_until
from gateway.provider import Provider, server_engine
from gateway.test_servers import SGLANG, models, vllm


def findings(done):
    """Each on one line."""
    assert done.stderr == ""
    return re.sub(r"\n +", " ", re.sub(r"^(\w+) +", r"\1 ", done.stdout, flags=re.M))


@pytest.fixture
def config(tmp_path):
    def write(**content):
        (tmp_path / "doctor.yaml").write_text(json.dumps(content))
        return "--config", tmp_path / "doctor.yaml"

    return write


@pytest.fixture(scope="module")
def two_cards(build, tmp_path_factory):
    """The command line of a `headgate` that sees two cards, the second in a slot of four lanes."""
    root = tmp_path_factory.mktemp("machine")
    shutil.copy(build / "headgate", root)
    (root / "libheadgate_cuda.so").symlink_to(build.resolve() / "libtwin_cards.so")
    (root / "headgate_peer_check").symlink_to(build.resolve() / "peer_check_twin")
    (root / "libnvidia-ml.so.1").symlink_to(build.resolve() / "libfake_nvml.so")
    (root / "devices").mkdir()
    for address, lanes in [("0000:0a:00.0", 16), ("0000:0b:00.0", 4)]:
        card = root / f"port{lanes}" / address
        (card / "iommu_group").mkdir(parents=True)
        facts = {"class": "0x030000", "vendor": "0x10de", "iommu_group/type": "DMA-FQ"}
        for name, text in {**facts, "../max_link_width": lanes}.items():
            (card / name).write_text(f"{text}\n")
        (card / "driver").symlink_to("../../drivers/nvidia")
        (root / "devices" / address).symlink_to(card)
    script = 'mount --bind "$0/devices" /sys/bus/pci/devices && exec "$@"'
    apart = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, root]
    if subprocess.run([*apart, "true"]).returncode != 0:
        pytest.skip("cannot make a mount namespace")
    return [*apart, "env", f"LD_LIBRARY_PATH={root}", root / "headgate"]


@pytest.fixture
def doctor(headgate, two_cards):
    def run(*arguments, **variables):
        variables = {"HEADGATE_TWIN_CARDS": "2", **variables}
        return headgate("doctor", "--timeout", "3m", *arguments, program=two_cards, **variables)

    return run


def test_the_driver_the_cards_and_a_real_copy_are_reported(doctor, headgate, two_cards):
    said = findings(doctor(HEADGATE_TWIN_PEERS="sound"))
    assert "ok driver: 580.65.06, for CUDA up to 13.0" in said
    assert re.search(r"ok cuda:1: .* 23.7 GiB free .* 8.6, PCIe 4.0 x16, a BAR of 32.0 GiB", said)
    assert "ok cuda:0 + cuda:1: a real copy arrived intact over each of the 2 direct" in said
    assert "13.0, for sm_86, in " in headgate("--version", program=two_cards).stdout


def test_a_narrow_slot_is_told_from_a_card_that_saves_power(doctor):
    said = findings(doctor(nvmlDeviceGetCurrPcieLinkWidth="4"))
    assert "note cuda:0: it is idle and uses 4 of 16 lanes" in said
    assert "WARNING cuda:1: its link, PCIe 4.0 x4" in said


def test_a_copy_that_arrives_as_zeros_is_a_warning_which_fails_only_a_strict_run(doctor):
    done = doctor(HEADGATE_TWIN_PEERS="zeros")
    assert re.search("WARNING .*cuda:0 to cuda:1: the data arrived wrong.*iommu=pt", findings(done))
    assert (done.returncode, doctor("--strict", HEADGATE_TWIN_PEERS="zeros").returncode) == (0, 1)


@pytest.mark.parametrize("part", ["HEADGATE_TWIN_PEERS", "HEADGATE_TWIN_CARDS"])
def test_a_copy_or_a_driver_that_hangs_does_not_hang_it(headgate, two_cards, part):
    variables = {"HEADGATE_TWIN_CARDS": "2", part: "hang"}
    done = headgate("doctor", "--strict", "--timeout", "500ms", program=two_cards, **variables)
    assert done.returncode == 1 and re.search("did not (finish|answer)", findings(done))


def test_a_driver_that_awaits_a_restart_is_a_problem(doctor, real_model):
    done = doctor(real_model, HEADGATE_TWIN_CARDS="no-driver", nvmlInit_v2="-18")
    assert done.returncode == 1
    assert re.search("PROBLEM driver: .*different versions -> Restart", findings(done))
    assert doctor(real_model, "--cpu", HEADGATE_TWIN_CARDS="no-driver").returncode == 0


def test_memory_that_others_hold_is_told_from_memory_that_is_not_there(doctor, real_model, config):
    def on(*devices, **options):
        entry = engine("big", real_model, "tp-general", devices=devices, **options)
        return config(engines=[entry])

    card = {"HEADGATE_TWIN_DRY": "1"}
    assert "ok engine big: on cuda:0, cuda:1 it takes" in findings(
        doctor(*on("cuda:0", "cuda:1"), **card)
    )
    full = doctor(*on("cuda:0", "cuda:1"), **card, nvmlDeviceGetMemoryInfo=str(24 << 30))
    assert "WARNING engine big: it would fit if all memory were free" in findings(full)
    assert full.returncode == 0 and "direct copies were not tried" in findings(full)
    assert "PROBLEM engine big: there is no cuda:2" in findings(doctor(*on("cuda:2"), **card))
    small = doctor(*on("cuda:0", max_concurrency=1_000_000, context=8192), **card)
    assert re.search(
        "PROBLEM engine big: the model does not fit.* -> What would fit", findings(small)
    )


def test_host_caches_must_fit_together_unless_engines_take_turns(headgate, real_model, config):
    def examine(size, **options):
        engines = [engine(name, real_model, host_cache=size, **options) for name in "ab"]
        return findings(headgate("doctor", *config(engines=engines)))

    problem = "PROBLEM host cache: the engines' host caches take {} GB together.* -> Lower `host_"
    assert re.search(problem.format("8000.0"), examine("4000GB"))
    assert re.search(problem.format("4000.0"), examine("4000GB", exclusive=True))
    fitting = examine("1MB")
    assert "ok engine b" in fitting and "host cache:" not in fitting


def test_it_plans_as_serve_does_and_downloads_nothing(headgate, real_model, tmp_path):
    said = findings(headgate("doctor", real_model, "--cpu", "--context", 777))
    assert "tp-general on the CPU: 16 streams, a context of 777 tokens" in said
    with Provider() as hub:
        places = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": tmp_path}
        done = headgate("doctor", "some/model", "--cpu", **places)
    assert "-> run `headgate pull some/model`" in findings(done)
    assert (done.returncode, hub.surveys) == (1, [])


def test_a_bad_file_is_one_problem_among_the_findings(headgate, config):
    done = headgate("doctor", *config(lisen="127.0.0.1:1"))
    assert done.returncode == 1
    assert re.search("PROBLEM configuration: .*lisen.*\nok host", findings(done))


FLAGS = {"enable_cache_report": False, "disable_radix_cache": False, "allow_auto_truncate": True}
GAUGES = 'vllm:num_requests_running 0\nvllm:cache_config_info{enable_prefix_caching="%s"} 1\n'


@pytest.mark.parametrize(
    "pages, advice",
    [
        (
            {
                **SGLANG,
                "/server_info": {**FLAGS, "tool_call_parser": None, "reasoning_parser": "x"},
            },
            ["--enable-cache-report", "--tool-call-parser", "--allow-auto-truncate"],
        ),
        (SGLANG, []),
        ({**vllm(), "/metrics": GAUGES % "False"}, ["--enable-prefix-caching"]),
        ({**vllm(), "/metrics": GAUGES % "True"}, []),
        (vllm(), ["--disable-log-stats"]),
        (models("ninfer"), ["`context`", "it"]),
    ],
)
def test_a_servers_missing_flags_are_named(headgate, config, pages, advice):
    with Provider(pages=pages) as server:
        said = findings(headgate("doctor", *config(engines=[server.engine()])))
    assert re.findall(r"^WARNING server far: .* (\S+)$", said, re.M) == advice
    assert "ok server far" in said and server.requests == []


def test_an_upstream_that_is_absent_or_silent_is_a_problem(headgate, config):
    with Provider(pages={"/v1/models": lambda reply: reply.wait_for_hang_up()}) as silent:
        engines = [silent.engine("silent"), server_engine("absent", unused_port())]
        done = headgate("doctor", "--timeout", "500ms", *config(engines=engines))
    assert re.findall(r"PROBLEM server (\w+): .* -> ", findings(done)) == ["silent", "absent"]


@pytest.mark.parametrize("kind, header", [("openai", "Authorization"), ("anthropic", "x-api-key")])
def test_a_cloud_is_asked_only_for_its_models(headgate, config, tmp_path, kind, header):
    def guarded(page):
        def answer(reply):
            assert (kind == "anthropic") == ("anthropic-version" in reply.headers)
            sent = reply.headers.get(header, "")
            reply.plain(*((200, page) if sent.endswith("right-key") else (401, f"bad key {sent}")))

        return answer

    def ask(key, model):
        ca_file = str(tmp_path / "ca.pem")
        entry = sky.config(type=kind, upstream_model=model, key_env="SKY", ca_file=ca_file)
        file = config(cloud=[entry], policy={"budget": {"daily": 1}})
        return findings(headgate("doctor", *file, SKY=key))

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pages = {"/v1/models": guarded({"data": [{"id": "big"}]}), "/v1/models/an-alias": guarded({})}
    with Provider(authority.issue_cert("localhost"), pages) as sky:
        assert "takes the key, and has big" in ask("right-key", "big")
        assert "takes the key, and has an-alias" in ask("right-key", "an-alias")
        assert "WARNING cloud sky: it does not list bog" in ask("right-key", "bog")
        said = ask("wrong-key", "big")
        assert "refuses the key" in said and "wrong-key" not in said
        sky.pages["/v1/models"] = {"data": [{"id": "big"}]}
        assert "the key is untried" in ask("wrong-key", "big")
    assert sky.requests == []


def test_a_box_is_tried_without_being_taken_or_woken(build, headgate, config, real_model, tmp_path):
    with Box(build, tmp_path / "box", real_model) as box:
        entry = {**box.entry, "name": "attic", "key_env": "ATTIC"}

        def ask(key=box.key, **changes):
            return findings(headgate("doctor", *config(engines=[{**entry, **changes}]), ATTIC=key))

        with Gateway(build, tmp_path, {"engines": [entry]}, env={"ATTIC": box.key}) as gateway:
            gateway.wait_healthy()
            assert "ok box attic" in ask()
            assert "attic is paused" in headgate("pause").stdout
            box.wait_for_log("is unloaded")
        wait_until(lambda: box.log().count("has left") == box.log().count("has connected"))
        before = box.log().count("has connected")
        assert "ok box attic" in ask()
        assert "PROBLEM box attic: it refuses the key -> `key_env`" in ask("w" * 64)
        assert "PROBLEM box attic" in ask(fingerprint="0" * 64)
        assert box.log().count("has connected") == before
        assert box.log().count("is loading in process") == 1
