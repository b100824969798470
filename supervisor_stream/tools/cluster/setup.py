"""From a bare Kafka to all that the chart and the fleet need.

Every step first looks whether it has been taken, and a secret is on disk before anything else learns of it. So a run
that stops anywhere can be repeated, and no key or password is ever replaced.
"""

import asyncio
import os
import secrets
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, cast

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from supervisor_stream.kafka.admin import Admin, newest_versions, read_acls
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable, KafkaFailure
from supervisor_stream.policy import Policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key, KeyName, Keyring, Role
from supervisor_stream.tools.cluster.acls import Holder, apply_acls, as_iam_policy, needed_by_all, parse_holders
from supervisor_stream.tools.cluster.checks import check_abilities
from supervisor_stream.tools.cluster.layout import KEY_ROLES, Layout, slug
from supervisor_stream.tools.cluster.rotation import why_reissue
from supervisor_stream.tools.cluster.topics import create_topics, partitions_to_expect

_DAY_MS = 86_400_000
_NEW_USER_TIMEOUT_S = 30


class Step(NamedTuple):
    state: Literal["made", "kept", "needed", "warning"]
    """What is `needed` only a person can supply."""
    what: str


@dataclass(kw_only=True)
class Setup:
    layout: Layout
    image: str
    policy: Policy
    roles: Sequence[str] = ()
    tenants: tuple[str, ...] = ("*",)
    agents: tuple[str, ...] = ("*",)
    partitions: int | None = None
    replicas: int | None = None
    audit_retention_ms: int | None = None
    leave_out: Sequence[str] = ()
    cluster_arn: str = ""
    dry_run: bool = False
    holders: list[Holder] = field(init=False)
    """Once it has run, with the users that the broker takes them for."""

    def run(self) -> Iterator[Step]:
        layout, connection = self.layout, self.layout.admin
        self.holders = self._holders()
        self._check_directory()
        for finding in check_abilities(newest_versions(connection)):
            if finding.level == "problem":
                raise SupervisorError(finding.message, fix=finding.fix)
        admin, partitions = Admin(connection), partitions_to_expect(connection, self.partitions)
        iam = {
            layout.folder(holder) / "iam-policy.json": as_iam_policy(
                holder, connection.names, partitions, self.cluster_arn
            )
            for holder in (self.holders if layout.auth == "aws-msk-iam" else ())
        }

        yield from self._keys(admin, partitions)
        if connection.ca_file:
            yield self._write(layout.directory / "ca.crt", Path(connection.ca_file).read_text())
        yield from self._topics(admin, partitions)
        if layout.auth == "none":
            yield Step("warning", "Nobody signs in to Kafka, so no ACL keeps workers from the other topics.")
        elif iam:
            yield from (self._write(path, policy) for path, policy in iam.items())
            yield Step("warning", "Give each ServiceAccount an IAM role that has its iam-policy.json, and no more.")
        elif not (yield from self._users(admin)):
            return
        else:
            yield self._acls(partitions)
        yield from self._generated(partitions)

    def _holders(self) -> list[Holder]:
        layout, policy = self.layout, self.policy
        executors = {policy.action(name).executor for name in policy.action_names}
        executors |= set() if policy.default == "block" else {"default"}
        usual = ["processor", "console", "worker", *(f"executor:{name}" for name in sorted(executors))]
        usual += ["admin"] if layout.auth.startswith(("scram", "aws")) else []
        named = [Holder.parse(text, layout.admin.names).title for text in self.roles]
        holders = parse_holders([*(role for role in usual if role not in named), *self.roles], layout.admin.names)
        slugs = [slug(holder) for holder in holders]
        if twice := next((name for name in slugs if slugs.count(name) > 1), None):
            raise SupervisorError(
                f"Two roles would share the folder {twice}.",
                fix="name each role once; `keys issue` and `acls --apply` add further users",
            )
        return holders

    def _check_directory(self) -> None:
        layout = self.layout
        if layout.auth == "oauth" and not layout.admin.oauth_token_url:
            raise SupervisorError(
                "The roles need a token server, and this command was given none.",
                fix="sign in with SUPERVISOR_KAFKA_OAUTH_TOKEN_URL and a client's credentials",
            )
        if not layout.values.exists():
            return
        try:
            same = YAML(typ="safe", pure=True).load(layout.values)["kafka"]["prefix"] == layout.admin.prefix
            ours = "supervisor-stream setup" in layout.values.read_text()
        except (OSError, ValueError, YAMLError, LookupError, TypeError):
            same = ours = False
        if not (same and ours):
            raise SupervisorError(
                f"{layout.values} was not written by this command for the prefix {layout.admin.prefix!r}.",
                fix="check the prefix, or give each deployment a directory of its own with --out",
            )

    def _keys(self, admin: Admin, partitions: int) -> Iterator[Step]:
        layout, changelog = self.layout, self.layout.admin.names.topic(topics.CHANGELOG)
        kept = layout.keyring.exists()
        if not kept and admin.find_topic(changelog) and admin.holds_records(changelog, partitions):
            raise SupervisorError(
                f"This deployment has been in use, and there is no {layout.keyring}. A new one would void every key.",
                fix="copy its keyring there, or name the directory of the first run with --out",
            )
        keyring = Keyring.load(layout.keyring) if kept else Keyring.create()
        # Before anything is written, since a pattern may be refused.
        fresh = {holder: self._issue(keyring, holder) for holder in self.holders if holder.role in KEY_ROLES}
        yield self._write(layout.directory / ".gitignore", "*\n!.gitignore\n!values.yaml\n")
        yield self._write_once(layout.keyring, encode(keyring).decode() + "\n")
        for holder, key in fresh.items():
            yield (step := self._write_once(file := layout.key(holder), encode(key).decode() + "\n"))
            if step.state == "kept":
                yield from self._doubts(file, Key.load(cast(Role, holder.role), file), key, keyring)

    def _issue(self, keyring: Keyring, holder: Holder) -> Key:
        if holder.executor:
            return keyring.issue("executor", tenants=self.tenants, names=(holder.executor,))
        if holder.role == "worker":
            return keyring.issue("worker", tenants=self.tenants, names=self.agents)
        return keyring.issue(cast(Role, holder.role))

    def _doubts(self, file: Path, kept: Key, asked: Key, keyring: Keyring) -> Iterator[Step]:
        old, new, cure = KeyName.parse(kept.name), KeyName.parse(asked.name), "To replace it, delete it and run again."
        if flaw := why_reissue(kept, keyring):
            yield Step("warning", f"{file} {flaw}. {cure}")
        elif (old.tenants, old.names, old.generation) != (new.tenants, new.names, new.generation):
            yield Step("warning", f"{file} is `{kept.name}`, and a new one would be `{asked.name}`. {cure}")

    def _topics(self, admin: Admin, partitions: int) -> Iterator[Step]:
        connection = self.layout.admin
        missing = sum(admin.find_topic(connection.names.topic(topic)) is None for topic in topics.ALL)
        if not self.dry_run:
            report = create_topics(
                connection,
                partitions,
                replicas=self.replicas,
                audit_retention_ms=self.audit_retention_ms if missing else None,
                settings={topics.REPLIES: {"retention.ms": str(self.policy.retention_ms + _DAY_MS)}},
                leave_out=self.leave_out,
            )
            yield from (Step("warning", warning) for warning in report.warnings)
        yield Step("made" if missing else "kept", f"{missing or len(topics.ALL)} topics of {partitions} partition(s)")

    def _users(self, admin: Admin) -> Generator[Step, None, bool]:
        """Returns whether every role can sign in."""
        layout, complete = self.layout, True
        named = {Holder.parse(text, layout.admin.names).title for text in self.roles if "=" in text}
        for number, holder in enumerate(self.holders):
            absent = [file for file in layout.required(holder) if not file.exists()]
            unknown = layout.auth.startswith("scram") and (absent or not _signs_in(self._connection(holder)))
            if unknown and not admin.has_scram_user(name := layout.sign_in_name(holder)):
                self.holders[number] = replace(holder, user=name)
                yield from self._new_user(admin, holder, name)
                continue
            if absent:
                complete = False
                yield Step("needed", f"{' and '.join(map(str, absent))}, for {layout.sign_in_name(holder)}")
                continue
            asyncio.run((connection := self._connection(holder)).check())
            if holder.title not in named:
                self.holders[number] = holder = replace(holder, user=connection.principal.removeprefix("User:"))
            yield Step("kept", f"the Kafka user {holder.user}")
        # Only now is it known who they are.
        parse_holders([f"{holder.title}={holder.user}" for holder in self.holders], layout.admin.names)
        if own := [h.title for h in self.holders if h.role != "admin" and h.principal == layout.admin.principal]:
            raise SupervisorError(
                f"The {own[0]} would sign in as {layout.admin.principal}, who administers the cluster.",
                fix="give it credentials of its own",
            )
        return complete

    def _new_user(self, admin: Admin, holder: Holder, name: str) -> Iterator[Step]:
        yield self._write_once(self.layout.credentials(holder)[0], secrets.token_urlsafe(32) + "\n")
        if not self.dry_run:
            connection = self._connection(holder)
            admin.create_scram_user(name, str(connection.sasl_mechanism), str(connection.read_password()))
            deadline = time.monotonic() + _NEW_USER_TIMEOUT_S
            while not _signs_in(connection) and time.monotonic() < deadline:
                time.sleep(0.1)
            asyncio.run(connection.check())
        yield Step("made", f"the Kafka user {name}")

    def _connection(self, holder: Holder) -> Connection:
        # A dry run has not copied the CA.
        return replace(self.layout.connection(holder), ca_file=self.layout.admin.ca_file)

    def _acls(self, partitions: int) -> Step:
        connection = self.layout.admin
        needed = needed_by_all(self.holders, connection.names, partitions)
        added = set(needed) - set(read_acls(connection) or ()) if self.dry_run else apply_acls(connection, needed)
        return Step("made" if added else "kept", f"{len(added or needed)} ACLs")

    def _generated(self, partitions: int) -> Iterator[Step]:
        layout = self.layout
        for holder in self.holders:
            yield self._write(layout.folder(holder) / "env", layout.variables(holder))
            if holder.role in ("processor", "console", "worker", "executor"):
                file = layout.directory / "kubernetes" / f"{slug(holder)}.yaml"
                try:
                    yield self._write(file, layout.manifests(holder))
                except FileNotFoundError:
                    assert self.dry_run, "only a dry run lacks what it has said that it would make"
                    yield Step("made", str(file))
        yield self._write(layout.values, layout.chart_values(self.holders, self.image, partitions))

    def _write_once(self, file: Path, text: str) -> Step:
        return Step("kept", str(file)) if file.exists() else self._write(file, text)

    def _write(self, file: Path, text: str) -> Step:
        """Readable by its owner alone, and whole or not at all."""
        try:
            if file.exists() and file.read_bytes() == text.encode():
                return Step("kept", str(file))
            if not self.dry_run:
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                draft = file.with_name(f".{file.name}.draft")
                with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as writing:
                    writing.write(text.encode())
                    writing.flush()
                    os.fsync(writing.fileno())
                draft.replace(file)
        except OSError as error:
            raise SupervisorError(f"Cannot write {file}: {error.strerror}.") from None
        return Step("made", str(file))


def _signs_in(connection: Connection) -> bool:
    try:
        asyncio.run(connection.check())
    except BrokerUnreachable:
        raise
    except KafkaFailure:
        return False
    return True
