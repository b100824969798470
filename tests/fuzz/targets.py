"""Every target, by name."""

from tests.fuzz import functions, inputs, policies, secrets, wire

TARGETS = {
    "codec": wire.CODEC,
    "signatures": wire.SIGNATURES,
    "seals": secrets.SEALS,
    "masks": secrets.MASKS,
    "parts": secrets.PARTS,
    "proposals": inputs.PROPOSALS,
    "commands": inputs.COMMANDS,
    "outcomes": inputs.OUTCOMES,
    "policy": policies.POLICY,
    "cel": policies.CEL,
    "times": policies.TIMES,
    "sql": functions.SQL,
    "emails": functions.EMAILS,
    "pii": functions.PII,
    "url": functions.URL,
    "mentions": functions.MENTIONS,
    "under": functions.UNDER,
    "shell": functions.SHELL,
    "links": functions.LINKS,
    "json": functions.JSON,
}
