"""The policy and the keyring: followed as their files change, keeping the last good one of each."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from supervisor_stream.core.engine import Engine
from supervisor_stream.core.sensitive import Vault
from supervisor_stream.policy import Policy, load_policy, parse_policy
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.runtime.background import off_loop
from supervisor_stream.telemetry import Telemetry

log = logging.getLogger(__name__)

_POLL_S = 0.5
# More than any policy that loads, so that a wrong path cannot fill the memory.
_MAX_FILE_BYTES = 8 * 1024 * 1024


class WatchedFile:
    """Compares content, which sees every way of replacing a file, a ConfigMap's swap of symlinks too."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._loaded = self.read()

    def read(self) -> bytes | None:
        # A pipe, as in `--policy <(...)`, can be read only once, and that is the loader's turn.
        if not os.path.isfile(self.path):
            return None
        try:
            with open(self.path, "rb") as file:
                return file.read(_MAX_FILE_BYTES)
        except OSError:
            return None

    def _holds(self, content: bytes | None) -> bool:
        return self.read() == content

    async def follow(self, reload: Callable[[Callable[[], bool]], Awaitable[bool]]) -> None:
        """Half a policy may well load, so a change counts only once it has stood still for a whole interval.

        `reload` is given a test that the file is still the same, and returns False if that failed.
        """
        seen = self._loaded
        while True:
            await asyncio.sleep(_POLL_S)
            before, seen = seen, await off_loop(self.read)
            if seen == before != self._loaded and await reload(partial(self._holds, seen)):
                self._loaded = seen


@lru_cache(maxsize=2)
def _compile_stored(text: str) -> Policy:
    return parse_policy(text, "the stored policy")


class Policies:
    def __init__(self, path: str, telemetry: Telemetry, *, hides_secrets: bool) -> None:
        self.version = 0
        """Grows when there is a new policy to `offer`."""
        self.error: SupervisorError | None = None
        """Why the file, as it now is, does not load."""
        self._file = WatchedFile(path)
        self._telemetry = telemetry
        self._hides_secrets = hides_secrets
        self._policy: Policy | None = None
        self._reported: set[bool] = {True}
        self._compiling = asyncio.Lock()
        if isinstance(result := self._load(), SupervisorError):
            self.error = result
        else:
            self._adopt(result)

    async def follow(self, on_change: Callable[[], bool]) -> None:
        """`on_change` wakes the open partitions, and says whether there are any."""

        async def reload(unchanged: Callable[[], bool]) -> bool:
            result = await off_loop(self._load)
            if not await off_loop(unchanged):
                return False
            self._reported = set()
            if isinstance(result, SupervisorError):
                self.error = result
                self._report(result)
            else:
                self._adopt(result)
                if not on_change():
                    self._report(None)
            return True

        if self.error is not None:
            self._report(self.error)
        await self._file.follow(reload)

    def offer(self, engine: Engine, partition: int, now_ms: int) -> SupervisorError | None:
        """Load the file's last good policy, or return why the partition refuses it and keeps its own."""
        if self._policy is None or (self.error is not None and engine.stored_policy is not None):
            return self.error
        try:
            engine.load(self._policy, now_ms)
        except SupervisorError as refusal:
            self._report(refusal, partition)
            return refusal
        if self.error is None:
            self._report(None)
        return None

    async def load_first(self, engine: Engine, partition: int, clock: Callable[[], int]) -> None:
        """Give an engine the file's policy, else its stored one. Raises if there is neither."""
        problem = self.offer(engine, partition, clock())
        if problem is None:
            return
        stored = engine.stored_policy
        if stored is None:
            raise problem
        self._report(problem, partition)
        async with self._compiling:
            policy = await off_loop(lambda: _compile_stored(stored.text))
        engine.load(policy, clock())

    def _load(self) -> Policy | SupervisorError:
        try:
            return load_policy(self._file.path)
        except SupervisorError as error:
            return error
        except Exception as error:  # a bug that an edit brings out must not stop every processor at once
            return SupervisorError(f"{self._file.path} could not be compiled ({type(error).__name__}).")

    def _adopt(self, policy: Policy) -> None:
        self._policy, self.error = policy, None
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
        elif self._policy is not None:
            log.info("The policy was reloaded", extra={"file": self._file.path, "policy": self._policy.hash})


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
    def __init__(self, source: str | None, prefix: str, telemetry: Telemetry, *, unsigned: bool) -> None:
        """`source` is the keyring's path, or its text."""
        self._file = WatchedFile(source or "")
        self._prefix, self._telemetry = prefix, telemetry
        self._keyring = Keyring.load(source) if source else None
        self.vault = Vault(self._keyring.state_secret if self._keyring else b"")
        self.notary = Notary(self._keyring, prefix) if self._keyring and not unsigned else None

    async def follow(self) -> None:
        if self.notary is not None and os.path.isfile(self._file.path):
            await self._file.follow(self._reload)

    async def _reload(self, unchanged: Callable[[], bool]) -> bool:
        assert self._keyring is not None
        try:
            keyring = await off_loop(lambda: Keyring.load(self._file.path))
            if keyring.state_secret != self._keyring.state_secret:
                raise SupervisorError(
                    "It is another keyring: its state secret differs, so stored proposals could not be read.",
                    fix="put the old file back, and change it with `supervisor-stream keys`",
                )
        except SupervisorError as error:
            self._telemetry.reloaded("keyring", False)
            log.error("The keyring was not loaded; the last good one stays in force", extra={"cause": str(error)})
            return True
        if not await off_loop(unchanged):
            return False
        self._keyring, self.notary = keyring, Notary(keyring, self._prefix)
        self._telemetry.reloaded("keyring", True)
        log.info("The keyring was reloaded", extra={"generations": sorted(keyring.generations)})
        return True
