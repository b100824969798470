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
    assert call("url", text) == {"scheme": scheme, "host": host, "path": path}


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
