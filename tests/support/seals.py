"""Opening every grant and reply, as only the keyring's holder can."""

import json

from supervisor_stream.protocol import headers, topics
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.keys import KeyName
from supervisor_stream.protocol.opening import open_grant
from supervisor_stream.protocol.records import Reply, SealedReply
from supervisor_stream.protocol.seals import unseal


class Opener:
    """With no keyring, it reads plain records."""

    def __init__(self, keyring=None, prefix=""):
        self._keyring, self._prefix, self._secrets = keyring, prefix, {}
        self._executor = keyring and keyring.issue("executor")

    @classmethod
    def like(cls, notary):
        return cls(notary._keyring, notary._prefix) if notary else cls()

    def note(self, signed):
        """Learn a worker's key from the headers of something that it sent."""
        name = dict(signed).get(headers.KEY) or b""
        if self._keyring and name.startswith(b"worker;") and name.count(b";") == 4:
            parsed = KeyName.parse(name.decode())
            if parsed.generation in self._keyring.generations:
                self._secrets[parsed.serial] = self._keyring.secret_of(name, parsed.generation)

    def grant(self, value):
        return open_grant(value, self._executor, self._prefix)

    def reply(self, value):
        """One that is sealed for nobody has only its outside."""
        return decoder(Reply).decode(self.plain(topics.REPLIES, value))

    def plain(self, topic, value):
        """The JSON of any record, as it would be with no seal."""
        if self._keyring is None or topic not in (topics.APPROVED, topics.REPLIES) or "sealed" not in json.loads(value):
            return value
        if topic == topics.APPROVED:
            return encode(self.grant(value))
        sealed = decoder(SealedReply).decode(value)
        if sealed.serial is None:
            return json.dumps(json.loads(value) | {"reason": "", "findings": [], "actions": [], "results": []}).encode()
        return unseal(self._secrets[sealed.serial], topics.REPLIES, self._prefix, sealed.sealed)
