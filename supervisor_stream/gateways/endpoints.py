"""The URL and the bearer token of a server that an executor calls."""

from pathlib import Path
from urllib.parse import urlsplit

from supervisor_stream.protocol.errors import SupervisorError, shown_secret_file
from supervisor_stream.protocol.text import decode_text


def check_url(url: str, option: str, token_option: str, *, has_token: bool) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise SupervisorError(f"{option} is not an HTTP URL.", fix="write it as http://127.0.0.1:8000/PATH")
    if parts.username is not None:
        raise SupervisorError(f"{option} holds a user name or password.", fix=f"use {token_option}")
    if has_token and parts.scheme == "http" and parts.hostname not in ("127.0.0.1", "localhost", "::1"):
        raise SupervisorError("The token would cross the network unencrypted.", fix="use an https:// URL")


def read_token(file: str) -> str:
    """Call it for each request, so that the token can be rotated."""
    try:
        token = decode_text(Path(file).read_bytes(), errors="replace").strip()
    except OSError as error:
        raise SupervisorError(f"The token {shown_secret_file(file)} cannot be read: {error.strerror}.") from None
    if not (token and token.isascii() and token.isprintable()):
        raise SupervisorError(f"{file} does not hold a token.", fix="put it there alone, on one line")
    return token
