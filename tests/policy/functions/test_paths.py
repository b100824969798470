import pytest

from supervisor_stream.policy.cel import CompileError, compile_expression
from supervisor_stream.policy.scope import ExpressionError


@pytest.mark.parametrize(
    ("arguments", "is_inside"),
    [
        (("/srv/app/../../etc/passwd", "/srv/app"), False),
        (("/srv/app-old/a", "/srv/app"), False),
        (("/srv/App/a", "/srv/app"), False),
        (("/srv/app", "/srv/app/"), True),
        (("//srv/./app/a/../..a", "/srv/app"), True),
        (("/../etc", "/"), True),
        (("a/b", "/srv/app", "/srv/app"), True),
        (("../a", ".", "/srv/app"), False),
        (("/etc/passwd", "/srv/app", "/srv/app"), False),
    ],
)
def test_v5_a_path_is_inside_only_once_it_is_resolved(call, arguments, is_inside):
    assert call("under", *arguments) is is_inside


@pytest.mark.parametrize(
    "arguments",
    [
        ("a", "/"),
        ("/a", "a"),
        ("a", "/", "b"),
        ("a", "/", None),
        ("~/a", "/", "/"),
        ("/a\\..", "/"),
        ("", "/", "/"),
        (7, "/"),
    ],
)
def test_a_path_that_cannot_be_placed_is_an_error(call, arguments):
    with pytest.raises(ExpressionError, match=r"under\(\)"):
        call("under", *arguments)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("under(args.p)", "takes 2 or 3 arguments"),
        ("under(args.p, '~/a')", "leading `~`"),
        ("under(args.p, '/', 'a')", "cwd"),
    ],
)
def test_a_wrong_constant_does_not_load(source, problem):
    with pytest.raises(CompileError, match=problem):
        compile_expression(source)
