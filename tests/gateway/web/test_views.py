"""What the page makes of numbers and strings that no gateway on a CPU would give it."""

import random
import re
from pathlib import Path

import pytest
from gateway.harness import Gateway
from gateway.web.dashboard import HOSTILE, ask, assert_fits, assert_only_own_markup, engine_card
from playwright.sync_api import expect
from soak.rig import child

CARD = {
    "device": "cuda:0",
    "name": "A card",
    "used_bytes": 21 << 30,
    "total_bytes": 24 << 30,
    "watts": 312.4,
    "limit_watts": 350,
    "celsius": 71,
    "utilization": 0.97,
}


@pytest.fixture(scope="module")
def gateway(build, tmp_path_factory):
    config = {"engines": [child("quick")]}
    with Gateway(build / "soak", tmp_path_factory.mktemp("g"), config) as gateway:
        ask(gateway.wait_healthy())
        yield gateway


@pytest.fixture
def status(gateway, context):
    """The gateway's own document, which the page then gets as the test has edited it."""
    status = gateway.status()
    context.route("**/status", lambda route: route.fulfill(json=status))
    return status


def run(page, module, function, argument=None):
    """Calls `function` with a module of the page and `argument`."""
    script = f"async (argument) => ({function})(await import('/{module}'), argument)"
    return page.evaluate(script, argument)


def test_a_card_shows_the_readings_that_it_has(gateway, status, visit):
    silent = dict.fromkeys(CARD) | {"device": "cuda:1", "celsius": 0}
    status["engines"][0]["cards"] = [CARD, silent]
    readings = engine_card(visit(gateway), "quick").locator(".meter", has_text="cuda:")
    expect(readings).to_have_text(
        ["cuda:021 GiB of 24 GiB97% busy · 312 of 350 W · 71 °C", "cuda:10 °C"]
    )


def test_every_string_of_the_status_stays_text(gateway, status, visit):
    def spoil(value):
        if isinstance(value, dict):
            return {name: spoil(member) for name, member in value.items()}
        if isinstance(value, list):
            return [spoil(item) for item in value]
        return HOSTILE if isinstance(value, str) else value

    status["engines"][0].update(cards=[CARD], failure="", hardware="")
    status["requests"][0].update(key="", kept_local="", error="")
    status["clouds"] = [{"name": "", "model": "", "available": False}]
    status["caller"]["name"] = ""
    status.update(spoil(status))
    status["requests"].append(status["requests"][0] | {"outcome": "failed"})
    page = visit(gateway)
    for part in ("#about", "#engines h3", "#engines .problem", "#cloud b", "#model", "tbody"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert_only_own_markup(page)


def test_a_point_lies_where_the_axes_say(gateway, status, visit):
    for name, (first, speed) in {"chat": (0.1, 20), "agent": (10, 80)}.items():
        # One sample, two minutes ago.
        later = [None] * (120 // status["history"]["step_seconds"])
        status["history"][name].update(
            first_token_seconds=[first, *later],
            worst_first_token_seconds=[first, *later],
            stream_rate=[speed, *later],
            tokens_per_second=[speed, *later],
        )
    page = visit(gateway)
    expect(page.locator("figure")).to_have_count(3)
    labels = [("100 ms", "10 s"), ("20", "80"), ("20", "80")]
    for figure, ticks in zip(page.locator("figure").all(), labels, strict=True):
        x = figure.locator("text", has_text="−2 min").get_attribute("x")
        for name, tick in zip(("chat", "agent"), ticks, strict=True):
            y = figure.locator("svg").get_by_text(tick, exact=True).get_attribute("y")
            path = figure.locator(f"[data-class={name}] :is(.dots, .line)").get_attribute("d")
            assert re.findall(r"M([\d.]+) ([\d.]+)", path) == [(x, y)]
    page.locator("text", has_text="−2 min").first.hover()
    expect(page.locator(".legend").first).to_contain_text("chat 100 msagent 10 sat ")
    for width in (320, 700, 1000, 1120, 1920):
        page.set_viewport_size({"width": width, "height": 800})
        assert_fits(page)


def test_an_axis_covers_any_values_with_a_few_round_ticks(gateway, visit):
    draw = random.Random(1)
    samples = [
        [10 ** draw.uniform(-3, draw.uniform(-2, 4)) for _ in range(draw.randrange(5))]
        for _ in range(500)
    ]
    samples += [[0], [1], [5], [1000], [0.001, 0.1, 10]]
    axes = """({ linearAxis, logAxis }, samples) => [linearAxis, logAxis].flatMap((make) =>
        samples.map((values) => [make(values).ticks, values.sort((a, b) => a - b)
            .map(make(values).place)]))"""
    for ticks, places in run(visit(gateway), "axis.js", axes, samples):
        assert 2 <= len(ticks) <= 8 and ticks == sorted(set(ticks))
        assert all(float(f"{tick:.2g}") == pytest.approx(tick) for tick in ticks)
        assert places == sorted(places) and all(0 <= place <= 1 for place in places)


def test_a_part_that_is_redrawn_equals_one_drawn_afresh_and_keeps_its_nodes(gateway, visit):
    draw = random.Random(2)

    def tree(depth):
        if depth == 0 or draw.random() < 0.3:
            return draw.choice(["", "a", "<b>", None])
        attributes = {"key": draw.choice("12"), "title": draw.choice(["x", "y", None])}
        children = [tree(depth - 1) for _ in range(draw.randrange(4))]
        return [draw.choice(["p", "p.a", "b"]), attributes, children]

    compare = """({ h, show }, rounds) => {
        const view = (t) => (Array.isArray(t) ? h(t[0], t[1], t[2].map(view)) : t);
        const part = document.createElement('div');
        const nodes = () => [...part.querySelectorAll('*')];
        return rounds.map((trees) => {
          const fresh = document.createElement('div');
          for (const target of [part, fresh]) show(target, trees.map(view));
          const before = nodes();
          show(part, trees.map(view));
          return part.isEqualNode(fresh) && nodes().every((node, i) => node === before[i]);
        });
    }"""
    rounds = [[tree(3) for _ in range(4)] for _ in range(200)]
    assert run(visit(gateway), "dom.js", compare, rounds) == [True] * 200


def test_a_number_never_rounds_up_into_the_wrong_unit(gateway, visit):
    durations = {
        0.0004: "<1 ms",
        0.9994: "999 ms",
        0.9996: "1 s",
        12.34: "12.3 s",
        3599: "1 h 0 min",
        7170: "2 h 0 min",
        200_000: "2 days",
    }
    words = run(visit(gateway), "format.js", "(f, all) => all.map(f.duration)", list(durations))
    assert words == list(durations.values())


def test_every_documented_reason_has_words(gateway, visit):
    def codes(page, heading):
        text = (Path(__file__).parents[3] / "docs" / page).read_text()
        table = text.partition(heading)[2].partition("\n\n")[0]
        return re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))

    routes = [*codes("routing.md", "| `x-headgate-reason` |"), "named", "queued"]
    holds = codes("policy.md", "| Reason | The request stays local")
    assert "prefix" in routes and "budget" in holds
    missing = """(words, [routes, holds]) => [
        ...routes.filter((code) => words.reasonInWords(code) === code),
        ...holds.filter((code) => words.holdInWords(code).endsWith(': ' + code))]"""
    assert run(visit(gateway), "reasons.js", missing, [routes, holds]) == []
