"""Results on their way through parts and masks: what an executor sent is what each reply gives."""

import hashlib
import json
from base64 import b64decode
from collections import defaultdict
from decimal import Decimal

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.simulation.policies import MINUTE_MS, SECRET
from tests.simulation.violation import require

read_json = json.JSONDecoder(parse_float=Decimal).decode
_PARTS_WAIT_MS = 10 * MINUTE_MS


class Results:
    def __init__(self):
        self._waiting = defaultdict(dict)
        """By idempotency key and number: each part from an executor, and when it was read."""
        self._written = defaultdict(dict)
        self._sent = {}
        """By tenant, id and step: the result that a reply must give."""

    def part_read(self, part, now_ms):
        self._waiting[part["idempotency_key"]][part["part"]] = b64decode(part["data"]), now_ms

    def part_written(self, part):
        self._written[part["landed_on"], part["part_of"]][part["part"]] = b64decode(part["data"])

    def restored(self):
        """Audit has neither the waiting parts nor secrets."""
        self._waiting.clear()
        self._sent = {step: result for step, result in self._sent.items() if SECRET not in repr(result)}

    def forget(self, story):
        self._sent = {step: result for step, result in self._sent.items() if step[:2] != (story.tenant, story.id)}

    def receive(self, story, record, sent, now_ms):
        """Returns the result, or None if it is lost."""
        result, step = sent["result"], (story.tenant, story.id, sent["step"])
        found = self._waiting.pop(story.idempotency_key, {})
        self._sent.pop(step, None)
        if "parts" in sent:
            pieces = [found.get(number, (b"", 0)) for number in range(sent["parts"]["count"])]
            whole = b"".join(data for data, _ in pieces)
            adds_up = hashlib.sha256(whole).hexdigest() == sent["parts"]["sha256"]
            if any(finding["rule"] == "input.invalid" for finding in record.get("findings", ())):
                overdue = any(read_ms + _PARTS_WAIT_MS <= now_ms for _, read_ms in pieces)
                require(not adds_up or overdue, "results arrive whole", "its parts were all there", record)
                return None
            require(adds_up, "damaged parts are noticed", record)
            result = read_json(whole.decode())
        if sent["status"] == "succeeded" and result != "\0":
            self._sent[step] = result
        return result

    def compare(self, reply):
        for given in reply["results"]:
            if (step := (reply["tenant"], reply["id"], given["step"])) in self._sent:
                result = self._joined(given["parts"]) if "parts" in given else given.get("result")
                require(result == self._sent[step], "results arrive whole", step, result)

    def _joined(self, where):
        found = self._written[where["partition"], where["name"]]
        require(len(found) == where["count"], "results arrive whole", "parts are missing from", where)
        pieces = [found[number] for number in range(where["count"])]
        if "key" in where:
            pieces = [AESGCM(b64decode(where["key"])).decrypt(n.to_bytes(12), p, None) for n, p in enumerate(pieces)]
        return read_json(b"".join(pieces).decode())["result"]
