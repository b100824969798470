import pytest

from supervisor_stream.policy.scope import ExpressionError


def shown(links):
    return [link["host"] + link["path"] + ("?" + link["query"] if link["query"] else "") for link in links]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("See https://a.test/x, or (HTTP://B.test/y?q=1). Then www.c.test!", "a.test/x b.test/y?q=1 www.c.test/"),
        ("https://a.test/wiki/Mercury_(planet) and https://a.test/it's", "a.test/wiki/Mercury_(planet) a.test/it's"),
        ("[https://a.test](https://b.test/x) ![i](//c.test/p.png?d=1 'T')", "a.test/ b.test/x c.test/p.png?d=1"),
        ("https://a.test/[x](https://b.test)", "a.test/ b.test/"),
        ("[a]: //a.test/x\n[b]:\n <https://b.test>", "b.test/ a.test/x"),
        (
            "<https://a.test|label> **https://b.test**, _www.c.test_ `ftp://d.test`",
            "a.test/ b.test/ www.c.test/ d.test/",
        ),
        ("https://a.test,https://b.test;www.c.test", "a.test/ b.test/ www.c.test/"),
        ('<a href="https://a.test/?a=1&amp;b=2&copy=3">x@y.test</a>', "a.test/?a=1&b=2&copy=3"),
        ("<img src=//a.test/p srcset='/x 1x, //b.test/q 2x'>", "a.test/p b.test/q"),
        ('<a href=" https&colon;/&#9;/a.test">', "a.test/"),
        ("https&#58;//a.test <p style='background: url(//b.test/x)'>", "a.test/ b.test/x"),
        ("https://a.test@b.test/ https://a.test/?next=https://c.test", "b.test/ a.test/?next=https://c.test"),
        ("请看https://a.test/x。谢谢，www.b.test，好", "a.test/x www.b.test/"),
        ('{"u":"https://a.test","e":"ana@b.test"}', "a.test/"),
        (["https://a.test", None, 7, {"b": "https://a.test/", "www.k.test": True}], "a.test/ www.k.test/"),
        ("ana@www.a.test, awww.so, [a](/b), [m](mailto:a@b.test), a.test, https:// or file:///a; a[i]: // why", ""),
    ],
)
def test_each_link_is_found_once(call, value, expected):
    assert shown(call("links", value)) == expected.split()


def test_a_link_is_as_url_gives_it(call):
    assert call("links", "at http://localhost:8080/a/../b?c.") == [call("url", "http://localhost:8080/b?c")]


@pytest.mark.parametrize(
    "text",
    [
        "https://a.test\\@b.test",
        "https://a.test)@b.test",
        "https://a.test).b.test",
        "https://a.test&sol;@b.test",
        "https://a.test。b.test",
        '<a href="https://a.test @b.test">',
        '<a href="https:b.test">',
        '<img src="\\\\b.test/a">',
        "[a](https\\://b.test)",
        "[a](javascript:go())",
        "http://0x7f.1/",
    ],
)
def test_a_link_that_readers_take_differently_is_an_error(call, text):
    with pytest.raises(ExpressionError, match=r"links\(\)"):
        call("links", text)
