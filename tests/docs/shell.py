"""Splits the shell text of a page into commands."""

import itertools
import re
import shlex

SEPARATORS = {"|", "&&", "||", ";", "&"}
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
REDIRECTION = re.compile(r"\d?(>>?|<)")


def lines(text):
    """The words of each line. A backslash or an open quote continues a line."""
    pending = ""
    for line in text.replace("\\\n", " ").splitlines(keepends=True):
        pending += line
        try:
            yield shlex.split(pending, comments=True)
        except ValueError:
            continue
        pending = ""


def bare(words):
    """Without the variables, `sudo` or `systemd-run` before it, and the redirections after it."""
    words = list(itertools.dropwhile(ASSIGNMENT.match, words))
    if words[:1] == ["sudo"]:
        return bare(words[3:] if words[1:2] == ["-u"] else words[1:])
    if words[:1] == ["systemd-run"]:
        return list(itertools.dropwhile(lambda word: word.startswith("-"), words[1:]))
    return list(itertools.takewhile(lambda word: not REDIRECTION.match(word), words))


def commands(text):
    for substituted in re.findall(r"\$\(([^()]*)\)", text):
        yield from commands(substituted)
    for line in lines(re.sub(r"\$\([^()]*\)", "VALUE", text)):
        for between, words in itertools.groupby(line, SEPARATORS.__contains__):
            if not between and (command := bare(words)):
                yield command


def typed(transcript):
    """What follows each prompt in a terminal's transcript."""
    return "".join(re.findall(r"^\$ ((?:.*\\\n)*.*\n)", transcript, re.M))


def spellings(words):
    """A synopsis with its [optional] parts present, once for each choice of an `a|b`."""
    plain = [word.strip("[]").removesuffix("...") for word in words]
    return map(list, itertools.product(*[word.split("|") for word in plain if word]))
