"""What promtool makes of a real gateway's metrics, of the alerts and of Grafana's queries."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from gateway.harness import samples

FILES = Path(__file__).parents[2] / "packaging/monitoring"
RULES = {
    rule["alert"]: rule
    for rule in yaml.safe_load((FILES / "alerts.yml").read_text())["groups"][0]["rules"]
}
DASHBOARD = json.loads((FILES / "grafana.json").read_text())
TARGET = {"job": "headgate", "instance": "home:8080"}

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run_unit_test(folder, series, **checks):
    """`series` are pairs of a selector and its values, a minute apart."""
    inputs = [{"series": selector, "values": values} for selector, values in series]
    test = {"interval": "1m", "input_series": inputs, **checks}
    file = folder / "test.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(FILES / "alerts.yml")], "tests": [test]}))
    promtool("test", "rules", file)


def selector(name, labels):
    pairs = (f"{label}={json.dumps(value)}" for label, value in (labels | TARGET).items())
    return f"{name}{{{','.join(pairs)}}}"


def yields(query, minute):
    return {
        "expr": f"count({query}) > bool 0",
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": "{}", "value": 1}],
    }


def test_the_metrics_keep_to_the_conventions(scrapes):
    for text in scrapes:
        promtool("check", "metrics", text=text)


def test_the_example_configuration_and_its_rules_are_valid():
    promtool("check", "config", FILES / "prometheus.yml")


def test_every_query_of_the_dashboard_finds_series_in_real_metrics(scrapes, tmp_path):
    before, after = ({selector(s.name, s.labels): s.value for s in samples(t)} for t in scrapes)
    series = [(key, f"{before.get(key, 0)} {value} {value}") for key, value in after.items()]
    queries = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", [])]
    for variable in DASHBOARD["templating"]["list"][1:]:
        matching, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f'label_replace({matching}, "x", "", "{label}", ".+")')
    chosen = {"instance": "home:8080", "engine": ".*", "__rate_interval": "5m", "__range": "1h"}
    checks = [yields(re.sub(r"\$(\w+)", lambda m: chosen[m[1]], query), 2) for query in queries]
    assert len(checks) > 30
    run_unit_test(tmp_path, series, promql_expr_test=checks)


def test_every_metric_is_documented(scrapes):
    manual = (FILES.parents[1] / "docs/metrics.md").read_text()
    documented = set(re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| `[^|]*", manual))))
    served = set(re.findall(r"# TYPE headgate_(\w+)", scrapes[1]))
    assert served - documented == set()
    assert set(RULES) - documented == set()


def one(name, values, **labels):
    return [(name, labels, values)]


def state(now):
    states = ("loading", "paused", "asleep", "down")
    rows = (one("engine_state", f"{int(s in now)}x40", engine="e", state=s) for s in states)
    return sum(rows, [])


def requests(failed):
    labels = {"engine": "e", "class": "chat", "reason": "class"}
    return [
        *one("requests_total", f"0+{failed}x40", outcome="failed", **labels),
        *one("requests_total", f"0+{100 - failed}x40", outcome="completed", **labels),
    ]


def times(name, target, within):
    """Of 100 requests a minute, so many meet the target."""
    labels = {"engine": "e", "class": "chat"}
    return [
        *one(f"{name}_target_seconds", f"{target}x40", **{"class": "chat"}),
        *one(f"{name}_seconds_bucket", f"0+{within}x40", le=str(target), **labels),
        *one(f"{name}_seconds_bucket", "0+100x40", le=str(2 * target), **labels),
        *one(f"{name}_seconds_bucket", "0+100x40", le="+Inf", **labels),
    ]


def spend(spent):
    return one("cloud_spend", f"{spent}x40", period="day") + one(
        "cloud_budget", "5x40", period="day"
    )


def heat(values):
    return one("gpu_temperature_celsius", values, engine="e", device="cuda:0")


# For each alert: 40 minutes that end in it, its summary and labels, and 40 that come close.
CASES = {
    "HeadgateUnreachable": (
        one("up", "0x40"),
        ("Prometheus cannot scrape home:8080", {}),
        one("up", "1x39 0"),
    ),
    "HeadgateEngineDown": (
        state({"down"}),
        ("The engine e is down", {"engine": "e", "state": "down"}),
        state({"loading", "paused", "asleep"}),
    ),
    "HeadgateEngineRestarting": (
        one("engine_restarts_total", "7x37 8 9 10", engine="e"),
        ("The engine e keeps restarting", {"engine": "e"}),
        one("engine_restarts_total", "7x38 8 9", engine="e"),
    ),
    "HeadgateRequestsFailing": (
        requests(failed=8),
        ("8% of the requests on e fail", {"engine": "e"}),
        requests(failed=4),
    ),
    "HeadgateTurningRequestsAway": (
        one("refused_total", "0+1x40", code="queue_full"),
        ("Requests are refused with queue_full", {"code": "queue_full"}),
        one("refused_total", "0+1x40", code="invalid_api_key"),
    ),
    "HeadgateFirstTokensSlow": (
        times("first_token", 5, within=90),
        ("First tokens for chat take 7.5s at p95", {"class": "chat"}),
        times("first_token", 5, within=96),
    ),
    "HeadgateStreamsSlow": (
        times("per_token", 0.05, within=0),
        ("A token for chat takes 75ms at the median", {"class": "chat"}),
        times("per_token", 0.05, within=51),
    ),
    "HeadgateBudgetNearlySpent": (
        spend(4),
        ("80% of this day's budget is spent", {"period": "day"}),
        spend(3.5),
    ),
    "HeadgateCardHot": (
        heat("88x40"),
        ("cuda:0 of e is at 88 °C", {"engine": "e", "device": "cuda:0"}),
        heat("80x35 90x4"),
    ),
}


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_in_trouble_and_not_short_of_it(alert, scrapes, tmp_path):
    trouble, (summary, labels), calm = CASES[alert]
    rule = RULES[alert]
    real = {(s.name, frozenset(s.labels)) for s in samples(scrapes[1])} | {("up", frozenset())}
    fired = {
        "exp_labels": labels | rule["labels"] | TARGET,
        "exp_annotations": rule["annotations"] | {"summary": summary},
    }
    for story, expected in ((trouble, [fired]), (calm, [])):
        series = []
        for short_name, own_labels, values in story:
            name = "up" if short_name == "up" else f"headgate_{short_name}"
            assert (name, frozenset(own_labels)) in real
            series.append((selector(name, own_labels), values))
        check = {"alertname": alert, "eval_time": "40m", "exp_alerts": expected}
        run_unit_test(tmp_path, series, alert_rule_test=[check])
