import pytest

from supervisor_stream.policy.scope import ExpressionError


@pytest.mark.parametrize(
    ("text", "scheme", "host", "path"),
    [
        ("HTTPS://Example.COM.:8443/A/b?q=/../x#y", "https", "example.com", "/A/b"),
        (" www.example.com\n", "", "www.example.com", "/"),
        ("example.com:8080/a", "", "example.com", "/a"),
        ("//example.com/a", "", "example.com", "/a"),
        ("https://example.com:pw@other.test/", "https", "other.test", "/"),
        ("https://other.test#@example.com", "https", "other.test", "/"),
        ("other.test/?next=https://example.com", "", "other.test", "/"),
        ("https://example.com/public/./../admin/x/..", "https", "example.com", "/admin/"),
        ("https://example.com/%61dmin/a%2fb%20c", "https", "example.com", "/admin/a%2Fb%20c"),
        ("https://example.com//admin", "https", "example.com", "/admin"),
        ("https://bücher.test", "https", "xn--bcher-kva.test", "/"),
        ("http://192.0.2.1./", "http", "192.0.2.1", "/"),
        ("http://[2001:DB8:0::1]:80", "http", "2001:db8::1", "/"),
        ("http://[::ffff:c000:201]", "http", "192.0.2.1", "/"),
    ],
)
def test_a_url_has_one_spelling(call, text, scheme, host, path):
    assert call("url", text).items() >= {"scheme": scheme, "host": host, "path": path}.items()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "/just/a/path",
        "not a url",
        "file:///etc/hosts",
        "javascript:1",
        "mailto:ana@example.com",
        "https:example.com",
        "https:///example.com",
        "https://example.com\\@other.test",
        "https://a@example.com@other.test",
        "https://example.com other.test",
        "https://exam\tple.com",
        "https://example%2ecom",
        "https://example\u3002com",
        "https://example.com:99999",
        "https://example.com:80:90",
        "http://3221225985",
        "http://0xc0.0.2.1",
        "http://192.0.02.1",
        "http://192.513",
        "http://[2001:db8::1%25eth0]",
        "http://[2001:db8::1",
        "https://example.com/public/%2e%2e/admin",
        "https://example.com/public/..%2fadmin",
        "https://example.com/public/%252e%252e%252fadmin",
        "https://example.com/public/..;/admin",
        "https://example.com/public//../admin",
        None,
    ],
)
def test_what_clients_could_read_differently_is_an_error(call, text):
    with pytest.raises(ExpressionError, match=r"url\(\)"):
        call("url", text)


def test_an_error_does_not_repeat_a_password(call):
    with pytest.raises(ExpressionError) as error:
        call("url", "https://ana:hunter2@example.com:x")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "port", "query"),
    [
        ("https://example.com/a?b=1&c#d", 443, "b=1&c"),
        ("HTTP://example.com:/#?a", 80, ""),
        ("https://example.com:08443?", 8443, ""),
        ("example.com:22", 22, ""),
        ("example.com", None, ""),
    ],
)
def test_v7_the_port_and_the_query(call, text, port, query):
    found = call("url", text)
    assert (found["port"], found["query"]) == (port, query)


def test_v7_private_hosts(call):
    private = (
        "127.0.0.2 10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 [::] [::1] [fe80::1] [fd00::1] "
        "[::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::10.0.0.1] [2002:7f00:1::] LOCALHOST. a.localhost "
        "db.internal wiki a.local"
    )
    public = "example.com internal.example.com localhost.example.com 172.32.0.1 [2600::1] [64:ff9b::172.32.0.1]"
    hosts = f"{private} {public}".split()
    assert [host for host in hosts if call("url", f"http://{host}/")["private"]] == private.split()
