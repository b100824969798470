import pytest

from supervisor_stream.policy.functions import FUNCTIONS
from supervisor_stream.policy.scope import MAX_STEPS, ExpressionError


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("git status && rm -rf x", "git rm"),
        ("ls $(curl example.com)", "ls curl"),
        ("a; b & c || d | e |& f\ng", "a b c d e f g"),
        ("(a; { b; }) && ! c", "a b c"),
        ("if a; then b; elif c; then d; else e; fi; while f; do g; done", "a b c d e f g"),
        ("case $(a) in x|$(b)) c;; *) d;; esac", "a b c d"),
        ("ls() { rm x; }; function f { cp; }; ls", "rm cp ls"),
        ('ls "$(a "$(b)")" <(c) `d \\`e\\`` `f`', "ls a b c d e f"),
        ("ls ${x:-`rm a`} ${y:-$(cp)}", "ls rm cp"),
        ("cat <<E | wc\n`rm x` $(cp y)\nE\nls", "cat wc rm cp ls"),
        ("git commit -m \"$(cat <<'EOF'\nDon't `rm` $(it)\nEOF\n)\"", "git cat"),
        ("cat <<< $(rm x)", "cat rm"),
        ("r\\\nm x; \\rm x; 'r'\"m\" x", "rm rm rm"),
        ("time -p rm x", "time rm"),
        ("[ -f a ] && [[ $(a) < b ]]", "[ [[ a"),
        ("ls '$(rm x)' \"\\$(rm x)\" a\\;rm a#b # ; rm x", "ls"),
        ("ls $((1 + (2 * 3))) ${x} ${#x} ${x:1:2} ${x%.*} é {\U0010ffff", "ls"),
        ("ls > a >> b &> c >| d >& e 2> f", "ls > > > > > >"),
        ("{ ls; } > a; > b; [ a > c ]; ls < /dev/tcp/example.com/80", "ls > > [ > ls >"),
        ("ls > /dev/null 2>&1 >&2 3>&- < a", "ls"),
        ("PATH=/tmp ls; A=$(rm x); export B=1; ls ${C:=1}", "= ls = rm export = ls ="),
        ("for PATH in /tmp; do ls; done; for f in a b; do ls $f; done", "= ls ls"),
        ("  # nothing\n", ""),
    ],
)
def test_v6_every_command_is_seen(call, text, names):
    assert [command["name"] for command in call("shell", text)["commands"]] == names.split()


def test_arguments_are_as_the_command_gets_them_or_else_as_written(call):
    assert call("shell", 'A=1 git \'a b\' > out "c"\\ d HEAD@{1} 2>&1 {}; ls "$HOME"/*.py')["commands"] == [
        {"name": "=", "args": ["A", "1"], "literal": True},
        {"name": "git", "args": ["a b", "c d", "HEAD@{1}", "{}"], "literal": True},
        {"name": ">", "args": ["out"], "literal": True},
        {"name": "ls", "args": ["$HOME/*.py"], "literal": False},
    ]


@pytest.mark.parametrize("text", ["$x a", "$(a) b", "`a`", '"$x"', "r? x", "/bin/r[m]", "{rm,x}", "~/a", "$'\\x72m'"])
def test_a_name_that_is_not_literal_is_an_error(call, text):
    with pytest.raises(ExpressionError, match=r"name is not literal|syntax error"):
        call("shell", "ls;\n" + text)


@pytest.mark.parametrize(
    "text",
    [
        *("ls 'a", "ls $(a", "ls &&", "if ls; then", "ls )", "cat <<E\na", "ls\0; rm x", "coproc rm x"),
        # Bash runs `rm` for each of these.
        "ls 'a[$(rm x)]'; ls $((_))",
        "ls 'a[$(rm x)]'; ls ${a[_]} ",
        "ls 'a[$(rm x)]'; ls ${!_}",
        "ls '$(rm x)'; ls ${_@P}",
        "ls \"${x:-'$(rm a)'}\"",
        'ls "$\\\n(rm x)"',
        "ls \\ #$(rm x)",
        "ls\n\\rm x",
        "ls ${PWD#$(rm x)}",
        "ls >& '$(rm x)'",
        "2\\\n>&1 rm x",
        "ls {PATH}>/dev/null",
    ],
)
def test_what_does_not_parse_or_hides_a_command_is_an_error(call, text):
    with pytest.raises(ExpressionError, match=r"shell\(\) cannot read this: line [12]"):
        call("shell", text)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("ls " * 50_000, "131,072"),
        ("ls $(" * 20 + "ls" + ")" * 20, "16 levels"),
        ("a|" * 10_000, "200,000 steps"),
        ("cat <<E\n$(" * 200, "1000 bytes"),
    ],
    ids=len,
)
def test_too_much_is_refused_by_the_name_of_a_limit(call, text, limit):
    with pytest.raises(ExpressionError, match=f"limit of {limit}"):
        call("shell", text)


def test_a_long_script_and_a_large_file_fit(new_scope):
    for text in ("git add a.py && git commit -m 'Fix it'\n" * 500, "cat > a <<'E'\n" + "print('a', b)\n" * 5_000 + "E"):
        scope = new_scope()
        assert FUNCTIONS["shell"].call(scope, text)["commands"]
        assert scope.steps_left > MAX_STEPS // 10


@pytest.mark.parametrize("path", ["/srv/app/$X", "/srv/app/{..,a}/b", "/srv/app/.*/b", "/srv/app/$(cat a)"])
def test_under_does_not_vouch_for_an_argument_that_the_shell_would_expand(new_scope, path):
    scope = new_scope()
    (argument,) = FUNCTIONS["shell"].call(scope, f"cat {path}")["commands"][0]["args"]
    with pytest.raises(ExpressionError, match="the shell would expand it"):
        FUNCTIONS["under"].call(scope, argument, "/srv/app")
