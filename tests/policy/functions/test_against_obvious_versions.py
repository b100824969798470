"""`mentions`, `under`, `shell` and `links` on seeded random input, against slow versions that are plainly right."""

import posixpath
import re
import shutil
import subprocess
from contextlib import suppress
from html.parser import HTMLParser
from random import Random
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from supervisor_stream.policy.scope import ExpressionError


def joined(random, pieces, most):
    return "".join(random.choices(pieces, k=random.randint(1, most)))


def is_a_word_of(text, value):
    words = [word.lstrip("(\"'[<").rstrip(")\"']>.,;:!?") for word in text.split()]
    return value.lower() in map(str.lower, words) if "@" in value or value.endswith(".com") else value in words


def test_mentions_finds_a_value_exactly_where_it_is_a_whole_word(call):
    random, hits = Random(1), 0
    for _ in range(3_000):
        value = random.choice(["anna@example.com", "example.com", "Alice", "12345", "/srv/app", "GB29NWBK6016"])
        words = [
            random.choice(["", "", "(", '"', "<", "['"])
            + random.choice(["", "", "", "jo", "x.", "x-", "x_", "7", "x/", "x@", "é"])
            + random.choice([value, value, value.upper(), value[:-1], "other"])
            + random.choice(["", "", "", "m", ".x", "-x", "_x", "7", "/x", "@x.test", "é"])
            + random.choice(["", "", ".", ",", ")", '".', ">", "']?!"])
            for _ in range(random.randint(1, 3))
        ]
        text = random.choice(" \n\t").join(words)
        hits += (expected := is_a_word_of(text, value))
        assert call("mentions", text, value) is expected, (text, value)
    assert hits > 200


def is_reached_by_climbing(path, directory):
    def resolved(text):
        return posixpath.normpath("/" + text.lstrip("/"))

    path, directory = resolved(path), resolved(directory)
    while path not in (directory, "/"):
        path = posixpath.dirname(path)
    return path == directory


def test_under_agrees_with_posixpath(call):
    random, pieces, inside = Random(2), ["a", "b", "a", "/", "/", "/", ".", "..", "../", "-"], 0
    for _ in range(5_000):
        path, directory, cwd = joined(random, pieces, 8), joined(random, pieces, 3), "/" + joined(random, pieces, 4)
        whole_path, whole_directory = posixpath.join(cwd, path), posixpath.join(cwd, directory)
        inside += (expected := is_reached_by_climbing(whole_path, whole_directory))
        assert call("under", path, directory, cwd) is call("under", whole_path, whole_directory) is expected, (
            path,
            directory,
            cwd,
        )
    assert 500 < inside < 4_500


class Destinations(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.found = []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.found += [value for name, value in attributes if name in ("href", "src") and value]


def test_links_gives_exactly_the_urls_that_were_put_in_a_text(call):
    random = Random(3)
    forms = ["{}", "{}.", "({})", "<{}>", '"{}",', "'{}'", "**{}**", "[a]({})", "![a]({} 'b')", '<a href="{}">b</a>']
    paths = ["", "/", "/a", "/a_(b)", "/a.html?b=1&c=2", ":8080/a#b"]
    for _ in range(500):
        starts = random.choices(["https://", "HTTP://www.", "www."], k=random.randint(1, 4))
        urls = [f"{start}h{n}.test{random.choice(paths)}" for n, start in enumerate(starts)]
        text = "".join(random.choice(forms).format(url) + random.choice([" ", "\n", " and so. "]) for url in urls)
        assert call("links", text) == [call("url", url) for url in urls], text


def test_links_misses_no_host_that_rendered_markdown_leads_to(call):
    random, markdown, compared = Random(4), MarkdownIt(), 0
    frames = ["[a](%)", "![a](<%>)", "[a]\n\n[a]: %", "<%>", '<a href="%">', "<img src='%'>", "<img src=%>"]
    noise = [*"()[]<>'\"\\/@. \n*", "&#47;", "&amp;", "https://", "c.test", "](", " src=", *[""] * 30]
    for _ in range(2_500):
        parts = [random.choice(["https:", "", "http&#58;"]), "/", "/", "a", ".test", "/x"]
        url = "".join(random.choice(noise) + part for part in parts)
        text = joined(random, noise, 3) + random.choice(frames).replace("%", url) + joined(random, noise, 3)
        with suppress(ExpressionError, ValueError):
            found = {link["host"] for link in call("links", text)}
            hosts = {urlsplit(each.strip()).hostname for each in Destinations(markdown.render(text)).found} - {None}
            compared += len(hosts)
            assert {host.rstrip(".") for host in hosts if re.fullmatch(r"\w[\w.]*", host)} <= found, text
    assert compared > 100


# No program can be found, so bash only logs each one that it would have run. The names hold no slash or builtin.
LOGGING_BASH = r"""
PATH=/nonexistent FUNCNEST=2
command_not_found_handle() { local IFS=$'\1'; printf '%s\0' "$CASE"$'\1'"$*" >&9; }
while IFS= read -r -d '' TEXT; do
    CASE=$((CASE + 1))
    (eval "$TEXT"; wait) </dev/null >/dev/null 2>&1
    for FILE in *; do [[ -e $FILE ]] && printf '%s\0' "$CASE"$'\1>' >&9 && break; done
    [[ -e $FILE ]] && cd "$(command -p mktemp -d -p "$HOME")"
done 9>&1
"""
LINES = [
    *("@ && @", "@; @", "@ | @", "@\n@", "(@)", "{ @; }", "c1 $(@)", 'c2 "$(@)"', "c3 `@`", "c1 <(@)", "c2 ${v:-$(@)}"),
    *("if @; then @; fi", "case q in q) @;; esac", "for v in q; do @; done", "c3 <<E\nq $(@)\nE\n@", "c1 <<'E'\n@\nE"),
    *("c2 '@'", 'c3 "@"', "c1 # @", "@ > f", "@ 2>&1 q", "v=q @", "time @", "[[ q == $(@) ]]"),
]
NOISE = [*" \n\t\\'\"`$#(){};&|<>!=-E*\r", "\\\n", "$(", "${v", "c4", "<<", " c5 "]


def line(random, depth):
    if not depth:
        return random.choice(["c1", "c2 q", "c3 'q r' s\\ t"])
    first, *rest = random.choice(LINES).split("@")
    return first + "".join(line(random, random.randrange(depth)) + part for part in rest)


def compare_with_bash(call, folder, seed, count):
    random, read = Random(seed), {}
    for _ in range(count):
        text = line(random, 3)
        for _ in range(random.randrange(4)):
            place = random.randint(0, len(text))
            text = text[:place] + random.choice(NOISE) + text[place + random.randrange(2) :]
        with suppress(ExpressionError):
            read[text] = call("shell", text)["commands"]
    (work := folder / "work").mkdir()
    given = "".join(f"{text}\0" for text in read).encode()
    bash = [shutil.which("bash"), "-c", LOGGING_BASH]
    log = subprocess.run(
        bash, input=given, cwd=work, env={"HOME": str(folder)}, capture_output=True, check=False
    ).stdout
    cases, missed = list(read.items()), []
    ran = [entry.split("\1") for entry in log.decode().split("\0")[:-1]]
    for number, name, *args in ran:
        text, commands = cases[int(number) - 1]
        named = [command for command in commands if command["name"] == name]
        if not any(name == ">" or not command["literal"] or command["args"] == args for command in named):
            missed.append((text, name, args))
    return len(ran), missed


@pytest.mark.skipif(shutil.which("bash") is None, reason="bash is not installed")
def test_shell_lists_whatever_bash_runs_or_writes(call, tmp_path):
    ran, missed = compare_with_bash(call, tmp_path, seed=5, count=600)
    assert ran > 400
    assert missed == []
