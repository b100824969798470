"""Secrets, which `pii` calls `api_key`. Most prefixes and lengths are facts from the rules of gitleaks.

The patterns read compact JSON as it is, escapes and all, so their union is an exact prefilter for a whole record.
A find never holds a bare quote or half an escape. Each family is searched by itself: in one pattern, a long
near miss of one family would be read again after each find of another, and time would not be linear.
"""

import re
from collections.abc import Callable, Iterator

from supervisor_stream.policy.functions.pii.shapes import Span, Spend, shape, spans

# Least lengths are often below the issuer's, since a key that was cut short still gives much away.
_ISSUED = (
    # Models
    r"sk-(?:ant|proj|svcacct|admin|or|lf|None)-[\w-]{20,}",  # Anthropic, OpenAI, OpenRouter, Langfuse
    r"sk-[[:alnum:]]{20,}",
    r"(?:gsk_|xai-|pplx-|hf_|api_org_|r8_|csk-|tvly-(?:dev-|prod-)?)[[:alnum:]]{30,}",
    r"(?:nvapi-|pcsk_|lsv2_(?:pt|sk)_)[\w-]{32,}",  # NVIDIA, Pinecone, LangSmith
    r"(?:ABSK|bedrock-api-key-)[[:alnum:]+/]{60,}=*",
    # Clouds and hosts
    r"(?:AKIA|ASIA|ABIA|ACCA|A3T[A-Z0-9])[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35,}|ya29\.(?:\w\.)?[\w-]{30,}|GOCSPX-[\w-]{20,}|1//0[\w-]{40,}",  # Google
    r"[\w~.]{3}\dQ~[\w~.-]{31,34}",  # Microsoft Entra
    r"LTAI[[:alnum:]]{20}\b|AQVN[\w-]{35,}|do[opr]_v1_[[:xdigit:]]{64}",  # Alibaba, Yandex, DigitalOcean
    r"(?:HRKU-|fo1_|tk-us-|sha256~)[\w-]{36,}",  # Heroku, Fly.io, Scalingo, OpenShift
    r"(?:fm[12][ar]?_|ops_eyJ|glc_|eyJrIjoi)[[:alnum:]+/]{32,}=*",  # Fly.io, 1Password, Grafana
    r"v1\.0-[[:xdigit:]]{24}-[[:xdigit:]]{32,}",  # Cloudflare
    r"dapi[[:xdigit:]]{32}(?:-\d)?|pscale_(?:tkn|oauth|pw)_[\w=-]{32,}",  # Databricks, PlanetScale
    r"sb_secret_[\w-]{20,}|(?:sbp_|pul-)[[:xdigit:]]{40}",  # Supabase, Pulumi
    # Secret stores
    r"hv[sbr]\.[\w-]{24,}|[[:alnum:]]{14}\.atlasv1\.[\w=-]{60,}",  # Vault, Terraform
    r"dp\.(?:pt|ct|sa|st(?:\.[\w-]{1,35})?)\.[[:alnum:]]{40,}|AGE-SECRET-KEY-1[A-Z0-9]{58}",  # Doppler, age
    r"A3-[A-Z0-9]{6}-[A-Z0-9]{6}-?[A-Z0-9]{5}(?:-[A-Z0-9]{5}){3}",  # 1Password
    # Code and packages
    r"(?:gh[pousr]|npm|pnu|lin_api|ntn|rdme|rubygems|CLOJARS|sntryu|sq[upa])_[[:alnum:]]{30,}|github_pat_\w{22,}",
    r"(?:gl(?:pat|dt|rt|ft|ptt|cbt|imt|oas|soat|ffct|agent)-|GR1348941)[\w-]{20,}(?:(?:\.\w\w)?\.[a-z0-9]{9}\b)?",
    r"(?:pypi-AgE|dckr_[po]at_|ATATT3|ATCTT3)[\w=-]{20,}",  # PyPI, Docker, Atlassian
    r"(?:AKCp|cmVmd)[[:alnum:]]{59,}|sgp_(?:[[:alnum:]]{5,16}_)?[[:xdigit:]]{40}",  # Artifactory, Sourcegraph
    r"[ps]at\.[\w-]{22}\.[[:alnum:]]{24}\.[[:alnum:]]{20}|API-[A-Z0-9]{26}\b",  # Harness, Octopus
    r"PMAK-[[:xdigit:]]{24}-[[:xdigit:]]{34}|(?:ico|p8e)-[[:alnum:]]{32}\b",  # Postman, Infracost, Adobe
    # Monitoring
    r"glsa_\w{41}|sntrys_eyJ[\w+/=]{40,}|NR(?:AK|II)-[[:alnum:]-]{27,}|dt0c01\.[[:alnum:]]{24}\.[[:alnum:]]{64}",
    # Payments and shops
    r"[sr]k_(?:live|test|prod)_[[:alnum:]]{10,}|whsec_[[:alnum:]+/]{16,}=*",  # Stripe, Standard Webhooks
    r"shp(?:at|ca|pa|ss)_[[:xdigit:]]{32}|sq0(?:atp|csp)-[\w-]{22,}|FLWSECK(?:_TEST)?-[[:alnum:]]{12,}(?:-X)?",
    r"(?:duffel|shippo)_(?:live|test)_[\w=-]{40,}|EZ[AT]K[[:alnum:]]{54}",
    r"access-(?:sandbox|development|production)-[[:xdigit:]-]{36}",  # Plaid
    # Messages and documents
    r"(?:xoxe\.)?(?:xox[abeoprs]|xapp)-\d[[:alnum:]-]{10,}",
    r"hooks\.slack\.com\\*/(?:services|workflows|triggers)(?:\\*/\w{8,40}){2}(?:\\*/\w{16,})+",
    r"discord(?:app)?\.com/api/webhooks/\d{17,20}/[\w-]{60,}|[MNO][\w-]{23,25}\.[GXY][\w-]{5}\.[\w-]{27,}",
    r"webhook\.office\.com/webhookb2/[\w@-]{73}/IncomingWebhook/[\w/-]{69,}",
    r"(?:bot)?\d{8,10}:AA[\w-]{33}|SK[[:xdigit:]]{32}\b|EAA[MC][[:alnum:]]{100,}",  # Telegram, Twilio, Facebook
    r"SG\.[\w-]{22}\.[\w-]{20,}|xkeysib-[[:alnum:]-]{64,}|[[:xdigit:]]{32}-us\d\d?\b",  # SendGrid, Brevo, Mailchimp
    r"pat[[:alnum:]]{14}\.[[:xdigit:]]{64}|(?:tfp_|fio-u-|figd_|dnkey-)[\w=-]{40,}|sl\.(?:u\.)?[\w=-]{130,}",
    r"[[:alnum:]]{6}_[[:alnum:]]{29}_mmk|sm_[aps]at_[[:alnum:]]{16}|s-s4t2(?:ud|af)-[[:xdigit:]]{64}",
)

# A key does not start inside a word, but an escape, a terminal colour or a percent code may end in a letter.
_START = r"(?:[^[:alnum:]]|\\(?:[nrtbf]|u[[:xdigit:]]{4}|x[[:xdigit:]]{2})|\[[\d;]*m|%(?:25)?[[:xdigit:]]{2})"
_QUOTE = r"""(?:\\*["']|%22)?"""
_IS = rf"{_QUOTE} *(?:[:=]|:=|=>|%3[AD]|\\+u003d) *{_QUOTE}"
_SPACE = r"(?: +|%20|\+)"
_TOKEN = r"[\w+/~-](?:[\w+/~.-]|%2[BFbf]){14,}[\w+/~-](?:=|%3[Dd])*"
_PARAMETER = r"(?:[?&]|&amp;|%3F|%26|\\u0026)"

_SECRET_NAME = (
    r"(?i:api[_ -]?(?:key|token)|(?:access|auth|refresh|session|security|bot|private|bearer)[_ -]?token"
    r"|secret(?:[_ -]?key)?|(?:access|account|private|subscription|license)[_-]?key|passw(?:or)?d)|[A-Z]_TOKEN"
)
# A backslash may be in a password, unless it is more likely to start a line break.
_BACKSLASH = r'\\\\[^nrt"\\ ]'
_URL_PASSWORD = (
    rf""":(?:\\*/){{2}}[^ "\\/:?#\[]*:((?:[^ "\\/]|{_BACKSLASH})+|[A-Za-z+][\w+/=]*)@[\w\[$%{{/(]"""
    r"|%3A%2F%2F[\w.-]*%3A((?:[\w.~!*-]|%25)+)%40"
    r"""|\bcurl (?:[^"\\]|\\.){0,80}?(?:-u|--user)[ =](?:'|\\")?[\w.@-]+:([^ "'\\]+)"""
)
_PASSWORD_IS = r"(?i:password|pwd)="
_SETTING_PASSWORD = (
    rf"""{_PARAMETER}{_PASSWORD_IS}([^ "'\\&#]+)"""
    rf"""|(?:\w; ?|\b(?:host|dbname|user|port)=[\w.-]+ +|\bPG|\bMYSQL_){_PASSWORD_IS}"""
    rf"""(?:(?:'|\\")([^"'\\]+)(?:'|\\")|\{{([^"\\{{}};]*;[^"\\{{}}]*)\}}|((?:[^ "'\\;]|{_BACKSLASH})+))"""
    rf"""|"{_PASSWORD_IS}([^ "'\\;]+);"""
)

_LINE_BREAK = r'(?: |\\+[nrt]|",")+'
_PRIVATE_KEY = (
    r"((?:-----)?BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r'(?:(?:-?(?:[^"\\-]|\\.|","))*-+END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----'
    # A block that was cut short ends with its base64.
    rf"|(?:{_LINE_BREAK}(?:(?:Proc-Type|DEK-Info): [\w,-]+|[[:alnum:]+/=]{{16,}}))*))"
)
_NEXT_STRING = re.compile(rb'(?<!\\)","')

_PLACEHOLDER = re.compile(
    rb"\$(?:[{(].*|[A-Z_]+|[a-z_]+|\d)|\{[^;]*|<.*|\[.*\]|%(?:s|\(.*|\w+%)|[*xX.#?]+"
    rb"|(?i:(?:your|my|db)?[_-]?(?:pass(?:word|wd)?|pwd?)|redacted|none|null)[,)]*"
)
_WORDS = re.compile(
    rb"(?:(?:[A-Z]?[a-z]{2,20}|[A-Z]{2,20}|[a-z]|)\d{0,4}(?:[_./+-]|\Z))++|(?:[A-Z]?[a-z]{3,}+\d{0,3}+)++"
)
_IDENTIFIER = re.compile(rb"0x[0-9a-fA-F]+|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|.*\.[a-z]{2,4}")
_ATTRIBUTE = re.compile(rb"[a-z][a-z_]+\d{0,2}\.(?:[a-z][a-z_]+\.[A-Za-z_][\w.]*|[a-z]\d{0,3}[a-z_]{3,})")
_CAMEL_WORD = re.compile(rb"[A-Z][a-z]{3,}")
_NAME_IN_AN_ARN = re.compile(rb":\d{12}:secret:\Z")
_DIGIT = re.compile(rb"\d")
_CASE_CHANGE = re.compile(rb"[a-z][A-Z]")


def _is_filled_in(text: bytes) -> bool:
    return not _PLACEHOLDER.fullmatch(text)


def _is_random(text: bytes) -> bool:
    """As opposed to a name, a path or a number, which code also puts after `secret =`."""
    start = text[:200]
    mixed = _DIGIT.search(start) or len(_CASE_CHANGE.findall(start)) > len(start) // 6
    words = _CAMEL_WORD.findall(start)
    is_camel_case = start.isalnum() and len(words) > 3 and sum(map(len, words)) > len(start) * 2 // 3
    return bool(mixed) and not (
        is_camel_case or start.isdigit() or _WORDS.fullmatch(start) or _ATTRIBUTE.fullmatch(start)
    )


def _is_random_and_no_identifier(text: bytes) -> bool:
    return _is_random(text) and not _IDENTIFIER.fullmatch(text)


_FAMILIES: dict[str, Callable[[bytes], bool]] = {
    rf"{_START}({'|'.join(_ISSUED)})": bool,
    # A JSON Web Token, encrypted or signed.
    rf"{_START}(eyJ[\w-]{{8,}}\.(?:eyJ[\w-]*|[\w-]*\.[\w-]{{16}}\.[\w-]+)\.[\w-]{{8,}})": bool,
    _PRIVATE_KEY: bool,
    _URL_PASSWORD: _is_filled_in,
    _SETTING_PASSWORD: _is_filled_in,
    rf"(?i:authorization){_IS}(?i:basic){_SPACE}([[:alnum:]+/]{{8,}}=*)": _is_filled_in,
    rf"(?:(?i:bearer){_SPACE}|(?i:authorization){_IS}(?:[A-Za-z]{{3,6}} )?|(?:{_SECRET_NAME}){_IS})({_TOKEN})": (
        _is_random
    ),
    # These names are also given to what is no secret.
    rf"(?:[^\w-](?i:token){_IS}|{_PARAMETER}(?i:key|sig|(?:x-amz-|x-goog-)?signature)(?:=|%3D))({_TOKEN})": (
        _is_random_and_no_identifier
    ),
}
_SHAPES = [(shape(pattern), accepts) for pattern, accepts in _FAMILIES.items()]
_ANY = shape("|".join(_FAMILIES), groups=False)


def may_hold_key(raw_json: bytes) -> bool:
    """False only if `find_keys` finds nothing in any part of the value that `codec.encode` wrote as `raw_json`."""
    return _ANY.search(raw_json) is not None


def key_spans(raw_json: bytes, spend: Spend) -> Iterator[Span]:
    if not may_hold_key(raw_json):
        return
    for compiled, accepts in _SHAPES:
        for start, end in spans(compiled, raw_json, spend):
            if accepts(raw_json[start:end]) and not _NAME_IN_AN_ARN.search(raw_json, max(0, start - 21), start):
                # A private key may come as a list of its lines.
                for gap in _NEXT_STRING.finditer(raw_json, start, end):
                    if start < gap.start():
                        yield start, gap.start()
                    start = gap.end()
                yield start, end
