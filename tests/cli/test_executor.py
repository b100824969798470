"""What `executor` refuses at its start."""

import pytest


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--to 127.0.0.1:8000", "--to is not an HTTP URL"),
        ("--to http://127.0.0.1:99999", "--to is not an HTTP URL"),
        ("--to http://me@127.0.0.1", "use --service-token"),
        ("--to http://service.invalid --service-token shop.token", "would cross the network unencrypted"),
        ("--to http://127.0.0.1:1 --service-token missing.token", "missing.token cannot be read"),
    ],
)
def test_a_bad_setting_is_named_before_anything_starts(cli, options, cause):
    status, output = cli("executor", "--name", "shop", "--unsigned", "--broker", "127.0.0.1:1", *options.split())
    assert (status, cause in output) == (2, True), output
