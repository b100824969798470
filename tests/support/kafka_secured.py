"""A locked-down broker: TLS, SCRAM, PLAIN, client certificates and the standard authorizer.

With the `secured_kafka` fixture, a deployment that has exactly the generated ACLs is one call:

    roles = secured_kafka.deploy(executors=["payments"])
    roles["processor"], roles["worker"], roles["executor:payments"], roles["console"], roles["admin"]  # Connections
"""

import dataclasses
import itertools
import secrets
from pathlib import Path

from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from supervisor_stream.kafka.admin import connect, read_acls
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.cluster.acls import ROLES, apply_acls, needed_by_all, parse_holders
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import HOST, LocalKafka, free_port
from tests.support.kafka import run, wait_until
from tests.support.kafka_certificates import Authority

SESSION_MS = 2_000
_SCRAM = {"SCRAM-SHA-256": ScramMechanism.SCRAM_SHA_256, "SCRAM-SHA-512": ScramMechanism.SCRAM_SHA_512}


class SecuredKafka:
    """`broker` takes SASL over TLS and `mtls_broker` takes certificates. `root` is a super user's connection.

    `lapsing_broker` takes unsigned OAuth tokens and SCRAM, and ends each sign-in after `SESSION_MS`.

    PLAIN users must be given at the start, as `{name: password}`; SCRAM users can be added at any time.
    """

    def __init__(self, directory, *, plain_users=None, properties=None):
        self.directory = Path(directory)
        self.authority = Authority(self.directory / "certificates")
        self.plain_users = {"root": secrets.token_hex(8), "plain": secrets.token_hex(8), **(plain_users or {})}
        self.node = LocalKafka(self.directory / "kafka")
        self.broker = self.node.broker
        self.mtls_broker = f"{HOST}:{free_port()}"
        self.lapsing_broker = f"{HOST}:{free_port()}"
        self.node.properties = self._properties() | (properties or {})
        self.root = self.as_plain_user("root")
        self._deployments = itertools.count(1)

    def __enter__(self):
        self.node.start()
        return self

    def __exit__(self, *_):
        self.node.kill()

    def as_plain_user(self, name, prefix=""):
        password = self.plain_users[name]
        return self._connection(prefix, sasl_mechanism="PLAIN", username=name, password=password)

    def as_certificate(self, name, prefix=""):
        """A connection as `User:CN=name`."""
        cert_file, key_file = self.authority.issue(name)
        return dataclasses.replace(
            self._connection(prefix, cert_file=cert_file, key_file=key_file), broker=self.mtls_broker
        )

    def add_users(self, names, prefix="", mechanism="SCRAM-SHA-512"):
        """Create SCRAM users with no rights, and return a connection for each."""
        connections, changes = [], []
        for name in names:
            file = self.directory / f"{name}.password"
            file.write_text((password := secrets.token_hex(8)) + "\n")
            changes.append(
                UserScramCredentialUpsertion(name, ScramCredentialInfo(_SCRAM[mechanism], 4096), password.encode())
            )
            connections.append(
                self._connection(prefix, sasl_mechanism=mechanism, username=name, password_file=str(file))
            )
        admin = connect(self.root)
        for future in admin.alter_user_scram_credentials(changes).values():
            future.result()
        wait_until(lambda: _can_sign_in(connections[-1]), what="the new users to be known")
        return connections

    def grant(self, acls):
        """Add ACLs, and wait until the broker goes by them."""
        apply_acls(self.root, acls)
        wait_until(lambda: set(acls) <= set(read_acls(self.root)), what="the ACLs to take effect")

    def deploy(self, prefix=None, *, partitions=4, executors=("default",), create=True):
        """Users with exactly the generated ACLs, and topics created by the admin role. Returns role -> Connection."""
        prefix = f"s{next(self._deployments)}." if prefix is None else prefix
        names = Connection(self.broker, prefix).names
        roles = [role for role in ROLES if role != "executor"] + [f"executor:{name}" for name in executors]
        holders = parse_holders(roles, names)
        connections = dict(zip(roles, self.add_users([holder.user for holder in holders], prefix), strict=True))
        self.grant(needed_by_all(holders, names, partitions))
        if create:
            create_topics(connections["admin"], partitions)
        return connections

    def _connection(self, prefix, **settings):
        return Connection(self.broker, prefix, ca_file=self.authority.ca_file, **settings)

    def _properties(self):
        keystore = self.directory / "keystore.pem"
        keystore.write_text("".join(Path(file).read_text() for file in self.authority.issue("broker")))
        listeners = f"CLIENT://{self.broker},MTLS://{self.mtls_broker},LAPSING://{self.lapsing_broker}"
        users = " ".join(f'user_{name}="{password}"' for name, password in self.plain_users.items())
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        return {
            "listeners": f"{listeners},CONTROLLER://{HOST}:{self.node.controller_port}",
            "advertised.listeners": listeners,
            # The node talks to itself with its own certificate, so no listener lets anyone in unnamed.
            "listener.security.protocol.map": "CLIENT:SASL_SSL,MTLS:SSL,LAPSING:SASL_SSL,CONTROLLER:SSL",
            "inter.broker.listener.name": "MTLS",
            "ssl.client.auth": "required",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.ca_file,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN",
            "listener.name.client.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.client.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.client.plain.sasl.jaas.config": (
                f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
            ),
            "listener.name.lapsing.sasl.enabled.mechanisms": "OAUTHBEARER,SCRAM-SHA-512",
            "listener.name.lapsing.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.lapsing.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
            ),
            "listener.name.lapsing.oauthbearer.connections.max.reauth.ms": SESSION_MS,
            "listener.name.lapsing.scram-sha-512.connections.max.reauth.ms": SESSION_MS,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:root;User:CN=broker",
        }


def _can_sign_in(connection):
    try:
        run(connection.check())
    except SupervisorError:
        return False
    return True
