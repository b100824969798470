"""`sensitive` arguments: real in grants, encrypted in state, and a keyed hash everywhere else."""

import hmac
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.policy.model import ArgumentProblem, Policy
from supervisor_stream.protocol.codec import canonical, decoder, encode
from supervisor_stream.protocol.records import Action, Finding

_STAND_IN = re.compile(r"sensitive:[0-9a-f]{32}")
LOST = b"lost"
"""In place of the seal of an open proposal that a restore could not rebuild. Nothing more of it is granted."""
_read_values = decoder(list[dict[str, Any]]).decode


class SealBroken(Exception):
    """The stored values were encrypted under another keyring, or are `LOST`."""


def is_stand_in(value: Any) -> bool:
    return isinstance(value, str) and _STAND_IN.fullmatch(value) is not None


class Vault:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._hash_secret = hmac.digest(secret, b"hash", "sha256")
        self._nonce_secret = hmac.digest(secret, b"nonce", "sha256")
        self._box = SecretBox(hmac.digest(secret, b"box", "sha256"))

    def for_audit(self) -> "AuditVault":
        return AuditVault(self._secret)

    def stand_in(self, tenant: str, value: Any) -> str:
        return "sensitive:" + hmac.digest(self._hash_secret, canonical([tenant, value]), "sha256")[:16].hex()

    def stand_in_problems(self, names: list[str], step: int) -> list[ArgumentProblem]:
        """For sensitive arguments that came as stand-ins."""
        reason = "`{}` is the hash that stands in for a sensitive value. Send the value itself."
        return [ArgumentProblem(name, reason.format(name)) for name in names]

    def seal(self, values: list[dict[str, Any]]) -> bytes:
        plain = encode(values)
        # The core has no randomness. A nonce derived from the text repeats only when the text does.
        nonce = hmac.digest(self._nonce_secret, plain, "sha256")[: SecretBox.NONCE_SIZE]
        return bytes(self._box.encrypt(plain, nonce))

    def unseal(self, sealed: bytes) -> list[dict[str, Any]]:
        if sealed == LOST:
            raise SealBroken("the supervisor's state was restored, and this proposal could not be rebuilt")
        try:
            return _read_values(self._box.decrypt(sealed))
        except CryptoError:
            raise SealBroken("its sensitive arguments were encrypted under another keyring") from None


class AuditVault(Vault):
    """For inputs from audit, where the stand-ins are all that is left of the values."""

    findings: Sequence[Finding] = ()
    """What the input in hand met the first time. Only that check could say whether the values fitted."""

    def stand_in(self, tenant: str, value: Any) -> str:
        return str(value) if is_stand_in(value) else super().stand_in(tenant, value)

    def stand_in_problems(self, names: list[str], step: int) -> list[ArgumentProblem]:
        return [
            ArgumentProblem(finding.argument, finding.reason)
            for finding in self.findings
            if finding.step == step and finding.argument is not None and finding.argument in names
        ]


@dataclass(slots=True)
class Plan:
    real: list[Action]
    shown: list[Action]
    hidden: list[list[str]]
    """For each step, the arguments that differ between the two. Empty if none do."""

    def store(self, entry: ProposalEntry, vault: Vault) -> None:
        entry.actions, entry.hidden, entry.sealed = self.shown, self.hidden, None
        if self.hidden:
            steps = zip(self.real, self.hidden, strict=True)
            entry.sealed = vault.seal([{name: action.args[name] for name in names} for action, names in steps])


def hide(vault: Vault, tenant: str, actions: list[Action], hidden: Sequence[Sequence[str]]) -> list[Action]:
    if len(hidden) != len(actions):
        return actions
    return [
        Action(name=a.name, args={k: vault.stand_in(tenant, v) if k in names else v for k, v in a.args.items()})
        for a, names in zip(actions, hidden, strict=True)
    ]


def names_to_hide(policy: Policy, action: Action) -> set[str]:
    spec = policy.action(action.name)
    names = set(spec.sensitive)
    if names and spec.check_args:  # an undeclared argument may be the sensitive one, misspelt
        names.update(problem.argument for problem in spec.check_args(action.args) if problem.fix == "drop")
    return names


def with_defaults(policy: Policy, actions: list[Action]) -> list[Action]:
    """The same list if no argument's `default` is needed."""
    filled = actions
    for step, action in enumerate(actions):
        fill = policy.action(action.name).with_defaults
        if fill is not None and (args := fill(action.args)) is not action.args:
            filled = [*filled[:step], Action(name=action.name, args=args), *filled[step + 1 :]]
    return filled


def plan_of(
    policy: Policy, vault: Vault, tenant: str, actions: list[Action], once_hidden: Sequence[Sequence[str]] = ()
) -> Plan:
    """What an earlier policy hid stays hidden."""
    if not once_hidden:
        for action in actions:
            if policy.action(action.name).sensitive:
                break
        else:
            return Plan(actions, actions, [])
    hidden = []
    for step, action in enumerate(actions):
        names = names_to_hide(policy, action).union(once_hidden[step] if step < len(once_hidden) else ())
        hidden.append(sorted(name for name in names if action.args.get(name) is not None))
    if not any(hidden):
        return Plan(actions, actions, [])
    return Plan(actions, hide(vault, tenant, actions, hidden), hidden)


def stored_plan(policy: Policy, vault: Vault, entry: ProposalEntry) -> Plan:
    """An open proposal's plan. Raises `SealBroken`."""
    actions = entry.actions
    if entry.sealed:
        steps = zip(actions, vault.unseal(entry.sealed), strict=True)
        actions = [Action(name=action.name, args=action.args | values) for action, values in steps]
    return plan_of(policy, vault, entry.tenant, with_defaults(policy, actions), entry.hidden)
