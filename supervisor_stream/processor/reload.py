"""The policy and the keyring: followed as their files change, keeping the last good one of each."""

import asyncio
import logging
import os
from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from supervisor_stream.core.engine import Engine
from supervisor_stream.core.vault import Vault
from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.policy import Policy, load_policy, parse_policy
from supervisor_stream.processor.checkpoint import Revocations
from supervisor_stream.processor.telemetry import Telemetry
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.service.background import off_loop
from supervisor_stream.service.files import WatchedFile, Written

log = logging.getLogger(__name__)


@lru_cache(maxsize=2)
def _compile_stored(text: str) -> Policy:
    return parse_policy(text, "the stored policy")


class Policies:
    def __init__(self, path: str, telemetry: Telemetry, clock: BrokerClock, *, hides_secrets: bool) -> None:
        self.version = 0
        """Grows when there is a new policy, or a new error, to `offer`."""
        self.error: SupervisorError | None = None
        """Why the file, as it now is, does not load."""
        self.looked = asyncio.Event()
        """Set once the file has been read, or found open for writing."""
        self._read = asyncio.Event()
        self._file = WatchedFile(path)
        self._telemetry, self._clock = telemetry, clock
        self._hides_secrets = hides_secrets
        self._good: tuple[Policy, Written] | None = None
        self._reported: set[bool] = {True}
        self._compiling = asyncio.Lock()

    async def follow(self, on_change: Callable[[], bool]) -> None:
        """`on_change` wakes the open partitions, and says whether there are any."""
        while True:
            result, written = await self._file.next(self._load, self._on_open)
            first = not self.looked.is_set()
            self._reported = {True} if first else set()
            if isinstance(result, SupervisorError):
                self.error = result
                self.version += 1
                on_change()
                # At a start it is told only once there proves to be a stored policy to go on with.
                if not first:
                    self._report(result)
            else:
                self._adopt(result, written)
                if not on_change():
                    self._report(None)
            self.looked.set()
            self._read.set()

    @property
    def has_policy(self) -> bool:
        return self._good is not None

    async def require_file(self) -> None:
        """For a partition that has no stored policy. Waits for the file's writer, and raises if it does not load."""
        await self._read.wait()
        if self._good is None and self.error is not None:
            raise self.error

    def report_error(self) -> None:
        if self.error is not None:
            self._report(self.error)

    def offer(self, engine: Engine, partition: int) -> bool:
        """Load the file's last good policy. False if there is none, or the partition refuses it and keeps its own."""
        stored = engine.stored_policy
        # A stored policy with no time may be newer than the last good one, and nothing else would tell.
        if self._good is None or (self.error is not None and stored is not None and not stored.written_ms):
            self._store(engine, self.error)
            return False
        policy, written = self._good
        try:
            engine.load(policy, self._clock.now_ms(), written.at_ms(self._clock))
        except SupervisorError as refusal:
            if stored is None:
                raise
            self._report(refusal, partition)
            self._store(engine, self.error or refusal)
            return False
        self._store(engine, self.error)
        if self.error is None:
            self._report(None)
        return True

    async def load_first(self, engine: Engine, partition: int) -> None:
        """Give an engine the file's policy, else its stored one. Raises if there is neither."""
        stored = engine.stored_policy
        if stored is None:
            await self.require_file()
        if self.offer(engine, partition):
            return
        assert stored is not None
        async with self._compiling:
            policy = await off_loop(lambda: _compile_stored(stored.text))
        engine.load(policy, self._clock.now_ms())

    def _store(self, engine: Engine, problem: SupervisorError | None) -> None:
        engine.note_not_loaded(str(problem) if problem else None, self._clock.now_ms())

    def _on_open(self) -> None:
        log.warning(
            "The policy file is open for writing, and is loaded once it is closed", extra={"file": self._file.path}
        )
        self._telemetry.reload_waits("policy")
        self.looked.set()

    def _load(self) -> Policy:
        try:
            return load_policy(self._file.path)
        except SupervisorError:
            raise
        except Exception as error:  # a bug that an edit brings out must not stop every processor at once
            raise SupervisorError(f"{self._file.path} could not be compiled ({type(error).__name__}).") from None

    def _adopt(self, policy: Policy, written: Written) -> None:
        self._good, self.error = (policy, written), None
        self.version += 1
        if not self._hides_secrets and _has_sensitive_arguments(policy):
            log.warning(
                "With no keyring, `sensitive` arguments are hidden with a key that anyone knows; pass --keyring"
            )

    def _report(self, problem: SupervisorError | None, partition: int | None = None) -> None:
        """Once for each change of the file, however many partitions agree. A refusal has the last word."""
        ok = problem is None
        if ok in self._reported or False in self._reported:
            return
        self._reported.add(ok)
        self._telemetry.reloaded("policy", ok)
        if problem is not None:
            details = {"file": self._file.path, "cause": str(problem), "partition": partition}
            log.error("The policy file was not loaded; the last good policy stays in force", extra=details)
        elif self._good is not None:
            log.info("The policy was reloaded", extra={"file": self._file.path, "policy": self._good[0].hash})


def _has_sensitive_arguments(policy: Policy) -> bool:
    if "sensitive" not in policy.text:
        return False
    # A compiled policy answers for one action at a time, and does not list them.
    try:
        actions = YAML(typ="base").load(policy.text).get("actions") or ()
    except YAMLError:
        return True
    return any(policy.action(name).sensitive for name in actions)


class Keys:
    def __init__(self, source: str | None, prefix: str, telemetry: Telemetry, clock: BrokerClock) -> None:
        """`source` is the keyring's path, or its text."""
        self.version = 0
        """Grows when there is a new keyring to `offer`."""
        self.vault = Vault(b"")
        self._source = source
        self._file = WatchedFile(source) if source and os.path.isfile(source) else None
        self._prefix, self._telemetry, self._clock = prefix, telemetry, clock
        self._good: tuple[Keyring, Written, Notary] | None = None
        self._waited = False

    async def load_first(self) -> None:
        """Raises if the keyring does not load: unlike the policy, it has no stored copy."""
        if not self._source:
            return
        result: Keyring | SupervisorError
        if self._file is None:
            result, written = await off_loop(self._load), Written(None, None)
        else:
            result, written = await self._file.next(self._load, self._on_open)
        if isinstance(result, SupervisorError):
            raise result
        self.vault = Vault(result.state_secret)
        self._good = result, written, Notary(result, self._prefix)
        if self._waited:
            self._telemetry.reloaded("keyring", True)

    async def follow(self, on_change: Callable[[], object]) -> None:
        while self._file is not None:
            result, written = await self._file.next(self._load, self._on_open)
            if isinstance(result, SupervisorError):
                self._telemetry.reloaded("keyring", False)
                log.error("The keyring was not loaded; the last good one stays in force", extra={"cause": str(result)})
                continue
            self._good = result, written, Notary(result, self._prefix)
            self.version += 1
            on_change()
            self._telemetry.reloaded("keyring", True)
            log.info("The keyring was reloaded", extra={"generations": sorted(result.generations)})

    def offer(self, stored: Revocations | None, partition: int) -> tuple[Notary | None, Revocations | None]:
        """A partition's notary, and what it is to store. An older file lets no key back in."""
        if self._good is None:
            return None, stored
        keyring, written, notary = self._good
        ours = Revocations(written.at_ms(self._clock), keyring.revoked, min(keyring.generations))
        if stored is None or ours.written_ms >= stored.written_ms:
            return notary, ours
        # The signing generation has to stay, or nothing could be signed.
        oldest = min(stored.oldest_generation, keyring.signing)
        generations = {number: secret for number, secret in keyring.generations.items() if number >= oldest}
        stricter = replace(keyring, revoked=keyring.revoked | stored.revoked, generations=generations)
        if stricter != keyring:
            self._telemetry.reloaded("keyring", False)
            log.error("The keyring is older than the partition's; revoked keys stay so", extra={"partition": partition})
        return Notary(stricter, self._prefix), replace(stored, revoked=stricter.revoked)

    def _on_open(self) -> None:
        log.warning("The keyring is open for writing, and is loaded once it is closed")
        self._telemetry.reload_waits("keyring")
        self._waited = True

    def _load(self) -> Keyring:
        assert self._source
        keyring = Keyring.load(self._source)
        if self._good is not None and keyring.state_secret != self._good[0].state_secret:
            raise SupervisorError(
                "It is another keyring: its state secret differs, so stored proposals could not be read.",
                fix="put the old file back, and change it with `supervisor-stream keys`",
            )
        return keyring
