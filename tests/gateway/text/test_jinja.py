"""The template language against Jinja, as transformers sets it up."""

import random

import pytest
from gateway.text.codec_client import CodecError
from transformers.utils.chat_template_utils import render_jinja_template

VARIABLES = {
    "s": " aB c\u3000ß\n\n'é'\r\n中🦊 <x> ",
    "odd": "\"'\\\x00\x08\x0c\x1c\x7f\x85\xa0\xad\u2028\ue000\U000e0001",
    "n": 7,
    "reals": [0.1, 2.0, -0.0, 1e15, 1e16, 1.5e-5, 0.0001, 123456.789, 1e22],
    "l": [3, 1, 2],
    "words": ["b", "A", "a", "C"],
    "d": {"z": 1, "a": [True, None], "items": "x", "pop": 2, "": {}},
    "wide": {f"k{i * 7 % 40}": i for i in range(40)},
    "rows": [{"k": 2, "v": {"w": "x"}}, {"k": 1}, {"k": 2, "v": {"w": "y"}}],
    "huge": 2**64 - 1,
}

# Each line is a tuple.
EXPRESSIONS = r"""
reals, reals | tojson, huge, huge > n, huge is integer, 1_000, 1e3, 1.5E-7, reals[4] * 1e300, odd,
[odd, s, "it's"], odd | tojson, odd | tojson(ensure_ascii=true), s | tojson(true), d, (),
(1,), {1: 2, 1.0: 3, none: 4}, [nothing], nothing, {1: 2, true: 0, none: 1.5} | tojson,
d | tojson(indent=2), d | tojson(indent='\t', sort_keys=true), d | tojson(indent=0),
[[]] | tojson(indent=1), d | tojson(separators=(',', ':')),
'a' "b" '\x41\u00e9\U0001F98A\101\0\q\\', 7 // 2, -7 // 2, 7 % -3, -7.5 % 2, 7.5 // -2,
7 / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, true + 1,
1 + 2 * 3 ~ 4 if false else 1 ~ 2 * 3, -n | abs, not n in l, n not in l, 1 < 2 < 2,
3 >= 3 > 2, 0 or '' or [], 1 and 'x', 'a' if false, 1 if false else 2 if false else 3,
[1, 2] < [1, 3], (1,) == [1], 'ab' * 2, 2 * [1], 'a' * -1, l + l, (1,) + (2,), 'a' in s,
'z' in d, 1 in nothing, {'a': 1} == {'a': 1.0}, s[1], s[-1], s[99], s[-99], s[2:5], s[-6:],
s[:-3], s[::-1], s[8:2:-2], l[::-1], l[5:], l[-9:2], l.0, d.z, d['items'],
d.items is callable, d.pop is defined, d['pop'], d.nope, none.x, n[0], rows.0.v.w, wide.k7,
wide.k39, wide.k, wide.z, wide[1], 'k0' in wide, wide | first, dict(wide, k7='x') | tojson,
d.get('z'), d.get('q'), d.get('q', 5), d.keys() | list, d.values() | list, d.items() | list,
d.copy(), s.strip(), s.lstrip(), s.rstrip(' >'), s.strip(none), s.split(), s.split(' '),
s.split(none, 2), ''.split(','), s.rsplit(' ', 1), s.rsplit(none, 2), 'aaa'.rsplit('aa'),
s.splitlines(), odd.splitlines(true), s.count(' '), s.startswith(' a'),
s.endswith(('x', ' ')), s.find('中'), s.rfind(' '), s.find('q'), s.rfind(''), l.index(2),
s.replace(' ', '_', 2), s.replace('', '-'), s.removeprefix(' a'), s.removesuffix('q'),
'-'.join(words), l.count(1), s.upper(), s.lower(), s.title(), 'éA b'.capitalize(),
"o'neil-x (y" | title, s | capitalize, n | upper, '%s=%d %r%%' % ('a', 1, 'b'), '%s' % l,
'%s' | format(d), '{} {{{}}}'.format(1, 'a'), '{1}{0}{a}'.format(1, 2, a=l), s | length,
d | count, nothing | length, s | trim, none | trim, s | trim(' a'), n | replace(7, 8),
none | string, s | indent, s | indent(2, true), s | indent('>', blank=true),
'' | indent(first=true), 'a\n' | indent, nothing | default('x'), none | default('x'),
'' | d('x', true), nothing | default, nothing | items | list, '12' | int, ' -3 ' | int,
'4.7' | int, 'x' | int(9), 4.7 | int, none | int, '1e2' | float, n | float, 'x' | float,
2.5 | round, 2.675 | round(2), n | round, -1.5 | abs, l | sum,
rows | sum(attribute='k', start=1), l | first, l | last, s | last, [] | first,
l | reverse | list, s | reverse, 'ab' | list, d | list, l | join(', '), l | sort,
words | sort, words | sort(true), words | sort(case_sensitive=true),
rows | sort(attribute='k', reverse=true), d | dictsort,
{'a': 2, 'b': 1} | dictsort(by='value'), words | max, l | min, rows | max(attribute='k'),
[] | max, words | unique | list, rows | unique(attribute='k') | list,
rows | join('|', attribute='k'), l | map('string') | list,
rows | map(attribute='v', default=0) | list, words | map('replace', 'a', 'b') | list,
none | select | list, l | select('odd') | list, l | reject('>', 1) | list,
rows | selectattr('v') | map(attribute='v.w') | list,
rows | rejectattr('k', 'equalto', 2) | list, 'full' if [] | select else 'empty',
'full' if {}.items() else 'empty', ('<' + s | safe + '&') | string, ('"' | safe) ~ '<',
s | e | string ~ '', (s | e | e) ~ '', n is number, true is number, true is integer,
1.0 is float, 1 is true, false is boolean, n is divisibleby 7, nothing is iterable,
nothing is sequence, d is sequence, s is iterable, n is iterable, d is mapping, n is even,
none is none, n is not none, n is in l, n is eq(7), false is sameas false, 0 is sameas false,
d.keys() is sequence, range(3) | list, range(5, 0, -2) | list, range(2, 4) | length,
dict([('a', 1)], b=2), namespace({'a': 1}).a, strftime_now('%Y') | int > 2000, tools,
documents, {'a': {'b': 1}},
""".strip().splitlines()

TEMPLATES = [
    "{% set x = 1 %}{% for i in l %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if n %}{% set x = 1 %}{% endif %}{{ x }}{% set a, (b, c) = 1, 'xy' %}{{ a }}{{ c }}",
    "{% for i in l if i > 1 %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, "
    "loop.length, loop.first, loop['last'], loop.previtem, loop.nextitem }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for i in l if not ns.done %}{{ i }}"
    "{% set ns.done = i == 1 %}{% endfor %}",
    "{% for i in l %}{% for j in l %}{% if j == 1 %}{% continue %}{% elif j == i %}{% break %}"
    "{% endif %}{{ loop.index }}{% endfor %}{{ loop.index }};{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in l %}{% break %}{% else %}c{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}{% for c in 'é🦊' %}{{ c }}.{% endfor %}",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a }}{{ b }}{{ c }}{{ late }}{{ i }}{% endmacro %}"
    "{% set late = 1 %}{% for i in l %}{{ f(i) }}{{ f(c=2) | length }}{% endfor %}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(30) }}",
    "{% set t | trim | upper %} a{% set inner = 1 %}{{ n }} {% endset %}{{ t }}{{ inner }}",
    "{{ strftime_now('[%z%Z%%]') }}",
    "{% filter upper %}a{% endfilter %}{% generation %}b{{ n }}{% endgeneration %}",
    # Two values that grow from one must not see each other's ends.
    "{% set a = s ~ 'x' %}{% set b = a ~ 'y' %}{% set c = a ~ 'z' %}{{ a, b, c, b ~ b }}",
    "{% set a = l + [4] %}{% set b = a + [5] %}{% set c = a + [6] %}{{ a, b, c, b + [b] }}",
    "{% set ns = namespace() %}{% set ns.me = ns %}{{ ns.me.me == ns }}",
    "a\r\nb\rc{{ 'd\r\ne' }}{ {{ '}}' }} {#{{#}%}\n\n",
    *("{{ (" + line + ") | join('¦') }}" for line in EXPRESSIONS),
]


def render_with_jinja(template):
    return render_jinja_template([[]], chat_template=template, **VARIABLES)[0][0]


def render(codec, template):
    codec.load(template=template)
    return codec.chat("render", [], add_generation_prompt=False, **VARIABLES)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("template", TEMPLATES, ids=lambda template: ascii(template[:40]))
def test_the_language_behaves_as_jinja(codec, template):
    assert render(codec, template) == render_with_jinja(template)


def test_white_space_is_controlled_as_in_jinja(codec):
    rng = random.Random(1)
    gaps = ["", "", " ", "\t", "\n", "\n", "\r\n", "x", "\u3000", "\x0c"]

    def piece():
        opening, closing = rng.choices(["", "", "-", "+"], k=2)
        tags = [
            f"{{%{opening} set a = 1 {closing}%}}",
            f"{{#{opening} note {closing}#}}",
            f"{{{{{opening} n {closing.strip('+')}}}}}",
        ]
        return "".join([*rng.choices(gaps, k=2), rng.choice(tags), *rng.choices(gaps, k=2)])

    for _ in range(400):
        template = "".join(piece() for _ in range(3))
        assert render(codec, template) == render_with_jinja(template), ascii(template)


ATOMS = "s n l words d rows[0] nothing none true 0 2 -3 1.5 '' 'a' '7' [] (1,2)"
OPERATORS = "+ - * / // ~ == != < >= in and or"
FILTERS = "length trim tojson first last list sort int join lower max sum"
TESTS = "defined none string number mapping iterable sequence true"


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(ATOMS.split())
    a, b, c = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    operator = rng.choice([*OPERATORS.split(), "not in"])
    sign = rng.choice(["not ", "-"])
    start, stop = rng.choices(["", "1", "3", "-2", "9", "-99"], k=2)
    name = rng.choice(FILTERS.split())
    test = rng.choice(TESTS.split())
    return rng.choice(
        [
            f"{a} {operator} {b}",
            f"({a} {operator} {b})",
            f"({sign}{a})",
            f"({a} if {b} else {c})",
            f"({a})[{b}]",
            f"{rng.choice(['s', 'l'])}[{start}:{stop}:{rng.choice([1, -2])}]",
            f"{a} | {name}",
            f"({a} is {test})",
            f"[{a}, {b}]",
        ]
    )


def test_random_expressions_give_what_jinja_gives(codec):
    rng = random.Random(2)
    compared = 0
    for _ in range(1500):
        template = "{{ " + random_expression(rng, 3) + " }}"
        try:
            expected = render_with_jinja(template)
        except Exception:
            continue
        compared += 1
        assert render(codec, template) == expected, template
    assert compared > 600


@pytest.mark.parametrize(
    "expression",
    [
        "nothing.x",
        "nothing + 'a'",
        "'a' + 1",
        "'a' + none",
        "n < 'a'",
        "1 in s",
        "n | length",
        "1 // 0",
        "nothing | tojson",
        "l | items | list",
        "l.append(1)",
        "d.update({})",
        "s.split('')",
        "l[::0]",
        "range(100001)",
        "l | select | length",
        "s | trim(1, 2)",
        "'%s %s' % 1",
        "n()",
    ],
)
def test_what_fails_in_jinja_fails_here_with_its_line(codec, expression):
    template = "{% macro f() %}\n\n{{ " + expression + " }}{% endmacro %}\n{{ f() }}"
    with pytest.raises(Exception):  # noqa: B017 (Jinja lets Python's own errors through)
        render_with_jinja(template)
    with pytest.raises(CodecError, match="line 3: "):
        render(codec, template)
