"""The one error that is shown to people as a message, never as a traceback, and keeping secrets out of it.

A secret may be put where a path or another setting belongs.
Our own secrets, and a few common kinds, have a form that gives them away. Any other can only be guessed at: by
looking random, or by being no path in a setting that is one slip away from holding the secret itself.
"""

import os
import re

HIDDEN = "(not shown: it may be a secret)"

_KNOWN_FORMS = re.compile(
    r"""
      [{,"'](?:state_)?(?:secret|generations)\\*["']?:[\s\\"'{]*[\w+/]\S*    # a key or keyring, however quoted
    | (?:eyJ2ZXJzaW9uIj|ewogICJ2ZXJzaW9u)[\w+/=-]*                           # the same in base64
    | \b(?:sst_|whsec_)[\w.+/=-]{20,}                                        # a console token; a webhook's secret
    | \beyJ[\w-]{8,2000}\.eyJ[\w.-]+                                         # a JSON web token
    | BEGIN[A-Z ]{1,20}PRIVATE\ KEY[^\0]*
    | (?<=://)[^\s/:@]*:[^\s/]+(?=@)                                         # a password in a URL
    | (?<=hooks\.slack\.com/)[\w/]+
    """,
    re.VERBOSE,
)
_TOKEN = re.compile(r"[A-Za-z0-9+/=_-]{16,}")
_DIGIT_BESIDE_LETTER = re.compile(r"(?=[0-9][A-Za-z]|[A-Za-z][0-9])")
# A folder, an extension, or a word that is too short to be anyone's password.
_PLAINLY_A_PATH = re.compile(r"(?:/|~/|\.\.?/)[\w .@/-]*|[a-z_.-]+/[\w./-]*|[\w./-]+\.[a-z]{3,8}|[a-z]{1,7}")


def holds_secret(text: str) -> bool:
    """Whether it has a known form of secret in it. No name, id or path does."""
    return _KNOWN_FORMS.search(text) is not None


def may_be_secret(text: str) -> bool:
    """Also true of random text that names no file. An id may well be that."""
    bare = "".join(text.split()).strip("'\"")
    return holds_secret(text) or bool(_TOKEN.fullmatch(bare) and _is_random(bare) and not _in_a_folder(text))


def shown(setting: object) -> str:
    """A path or other setting, for a message."""
    return HIDDEN if may_be_secret(str(setting)) else str(setting)


def shown_secret_file(path: object) -> str:
    """The path of a password's or a token's file, for a message. Either may look like anything."""
    return shown(path) if _PLAINLY_A_PATH.fullmatch(str(path)) or _in_a_folder(str(path)) else HIDDEN


def without_secrets(message: str) -> str:
    """For a message of our own, which keeps its ids unless it is found to quote a secret."""
    return without_random_text(message) if holds_secret(message) else message


def without_random_text(message: str) -> str:
    """For a message that may quote anything."""
    return _TOKEN.sub(lambda found: HIDDEN if _is_random(found[0]) else found[0], _KNOWN_FORMS.sub(HIDDEN, message))


def _is_random(token: str) -> bool:
    """Base64 has as many capitals as small letters, and hex a digit beside a letter at every other place."""
    capitals, letters = sum(map(str.isupper, token)), sum(map(str.isalpha, token))
    return 0.25 * letters < capitals < 0.85 * letters or len(_DIGIT_BESIDE_LETTER.findall(token)) >= len(token) / 5


def _in_a_folder(path: str) -> bool:
    folder = os.path.dirname(path).rstrip("/")
    return os.path.exists(path) or os.path.isdir(folder)


class SupervisorError(Exception):
    """Something the user can put right. The message names the cause; `fix` says what to do."""

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        self.message = without_secrets(message)
        self.fix = fix and without_secrets(fix)
        super().__init__(self.message)

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.fix}" if self.fix else self.message
