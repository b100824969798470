"""Watching what one partition commits, as an auditor with access to every topic could."""

import hashlib
import re
from collections import Counter

from supervisor_stream.core.replay import Rerun
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.signatures import verify_output
from tests.simulation.halts import is_glob
from tests.simulation.policies import SECRET, PolicyFile, compiled
from tests.simulation.results import read_json
from tests.simulation.stories import OPEN, Stories, time_ms
from tests.simulation.violation import require

_read_audit = decoder(AuditRecord).decode


class Observer:
    def __init__(self, partition, partitions, settings_by_text, public_keys, opener, reached):
        self.stories = Stories()
        self._partition, self._partitions = partition, partitions
        self._settings_by_text, self._public_keys, self._reached = settings_by_text, public_keys, reached
        self.audit, self._opener = [], opener
        self._handled = Counter()
        self._newest, self._outcomes_read = partition.file, 0

    def watch(self, outputs):
        """One transaction."""
        caused = []
        for output in outputs:
            if output.topic in topics.INPUTS:
                self._forwarded(output)
                continue
            may_have = not self._public_keys and output.topic in (topics.APPROVED, topics.REPLIES)
            leaked = not may_have and SECRET.encode() in output.value
            require(not leaked, "no sensitive value leaks", output.value)
            record = read_json(self._opener.plain(output.topic, output.value).decode())
            if output.topic == topics.AUDIT:
                self._link(record, output.value)
                self._follow(record, caused)
                caused = []
            elif "part_of" in record:
                self._reached["result sent in parts"] += 1
                self.stories.results.part_written(record | {"landed_on": output.partition})
            else:
                caused.append((output.topic, record | {"landed_on": output.partition}))
        require(not caused, "everything is audited", caused)
        self._note_parts(self._partition.offsets[topics.OUTCOMES])
        if self._public_keys:
            last_audit = [output for output in outputs if output.topic == topics.AUDIT][-1:]
            for output in last_audit + [output for output in outputs if output.topic == topics.APPROVED]:
                verify_output(self._public_keys, output.topic, "", output.value, output.headers)

    def check_policy(self):
        """After a commit, the newest file that any owner has had is in force. One from the future counts as new."""
        file = self._partition.file
        written_ms = min(file.written_ms, self._partition.engine.now_ms)
        if written_ms >= self._newest.written_ms:
            self._newest = PolicyFile(file.settings, written_ms)
        elif file.settings != self._newest.settings:
            self._reached["older policy file"] += 1
        require(self.stories.settings == self._newest.settings, "no policy is outdated", file, self._newest)

    def inspect_changelog(self):
        stored = self._partition.stored
        require(not any(SECRET.encode() in key + value for key, value in stored.items()), "no sensitive value leaks")
        budgets = [read_json(value.decode()) for key, value in stored.items() if key.startswith(b"budget\0")]
        self.stories.ledger.compare(budgets, self.stories.now_ms)

    def conclude(self):
        """Once every input is handled, and everything has had time to run out."""
        partition = self._partition
        for topic, log in partition.logs.items():
            for offset in range(len(log)):
                source = f"{topic}/{partition.number}/{offset}"
                require(self._handled[source] == 1, "everything is audited", source, self._handled[source], "times")
        left = [story for story in self.stories.by_name.values() if story.state in ("new", *OPEN)]
        require(not left, "everything ends", left)
        require(len(partition.stored) == 2, "state drains", list(partition.stored))  # the policy and the partition
        self._rerun()

    def _forwarded(self, output):
        self._reached["forwarded"] += 1
        origin = dict(output.headers)["supervisor-origin"].decode()
        require(output.value == self._logged(origin).value, "forwarded intact", output)
        if not is_glob(output.key.decode()):  # a copy for every partition is also handled where it landed
            self._handled[origin] += 1

    def _note_parts(self, end):
        """A part that is kept is the one input that leaves no record."""
        partition = self._partition
        for offset in range(self._outcomes_read, end):
            source = f"{topics.OUTCOMES}/{partition.number}/{offset}"
            if not self._handled[source] and b'"part":' in (value := self._logged(source).value or b""):
                require(not self._logged(source).forged, "forgeries change nothing", value)
                self._handled[source] += 1
                self.stories.results.part_read(read_json(value.decode()), partition.engine.now_ms)
        self._outcomes_read = max(end, self._outcomes_read)

    def _logged(self, source):
        topic, _, offset = source.split("/")
        return self._partition.logs[topic][int(offset)]

    def _link(self, record, value):
        previous = hashlib.sha256(self.audit[-1]).hexdigest() if self.audit else "0" * 64
        require((record["seq"], record["prev"]) == (len(self.audit), previous), "the chain is whole", record)
        self.audit.append(value)

    def _follow(self, record, caused):
        stories, sent = self.stories, None
        require(time_ms(record["at"]) >= stories.now_ms, "time never goes back", record)
        stories.now_ms = time_ms(record["at"])
        if record["kind"] == "policy":
            stories.change_policy(self._settings_by_text[record["input"]["text"]])
        elif record["kind"] == "note":
            stories.results.restored()
        if "source" in record:
            if record["source"].startswith(topics.OUTCOMES):
                self._note_parts(int(record["source"].rpartition("/")[2]))
            self._handled[record["source"]] += 1
            logged = self._logged(record["source"])
            require(record["kind"] == "invalid" or not logged.forged, "forgeries change nothing", record)
            if record["kind"] != "invalid":
                sent = read_json(logged.value.decode()) | {"written_ms": logged.written_ms}
                if "join" in sent:
                    self._join(record, sent, caused)
                    return
                home = topics.home_partition(sent["tenant"], self._partitions)
                require(is_glob(sent["tenant"]) or home == self._partition.number, "judged at home", record)
        self._count(record, sent, caused)
        stories.follow(record, sent, caused)

    def _join(self, record, sent, caused):
        self._reached["join echoed"] += 1
        join = sent["join"]
        expected = [(topics.APPROVED, n, join["executor"], join["group"]) for n in sorted(join["partitions"])]
        echoes = [(topic, echo["landed_on"], echo.get("joined"), echo.get("group")) for topic, echo in caused]
        require(echoes == expected and record["result"] == "ignored", "joins are echoed", record, echoes)

    def _count(self, record, sent, caused):
        kind = sent["type"] if record["kind"] == "command" else record["kind"]
        labels = [f"{kind} {'repeated' if record.get('repeated') else record['result']}"]
        labels += [f"rule {finding['rule']}" for finding in record.get("findings", []) + record.get("shadow", [])]
        for topic, output in caused:
            if topic == topics.REPLIES:
                labels.append(f"state {output['state']}")
                labels += [flag for flag in ("edited", "forgotten", "suggestion") if output.get(flag)]
            else:
                labels.append(f"{kind} to {topic}")
        story = self.stories.by_name.get((record.get("tenant"), record.get("id")))
        if kind == "outcome" and record["result"] == "applied" and story.state == "unknown":
            labels.append("late outcome")
        if kind == "proposal" and "no details are kept" in record.get("reason", ""):
            labels.append("ending told")
        for finding in record.get("findings", []):
            labels += [f"cap on {cap}" for cap in re.findall(r"`capacity\.(\w+)`", finding["reason"])]
        labels += [flag for flag in ("stands", "standing", "masked") if record.get(flag)]
        if record.get("look_ups"):
            labels.append(f"look-up after {kind}")
        if kind == "outcome" and record["result"] == "applied" and "parts" in sent:
            labels.append("parts damaged" if "rule input.invalid" in labels else "parts joined")
        if record.get("timers_waiting"):
            labels.append("timers waiting")
        self._reached.update(labels)

    def _rerun(self):
        """Up to the first restore, which writes a policy and a note, and may give up proposals that a rerun keeps."""
        rerun = Rerun(compiled)
        end = next((seq - 1 for seq, value in enumerate(self.audit) if b'"kind":"note"' in value), None)
        for value in self.audit[:end]:
            record = _read_audit(value)
            if record.kind == "policy" and b"bytes:" in value:
                return  # a rerun's entries are not quite the same size, so it meets that cap at another moment
            again = rerun.apply(record).records
            expected = [] if record.kind == "invalid" else [_decision(record)]
            require([_decision(each) for each in again] == expected, "history reruns alike", value, again)


def _decision(record):
    names = ("kind", "at", "id", "result", "reason", "verdict", "state", "step", "digest", "findings", "budgets")
    return [getattr(record, name) for name in (*names, "suggestion", "shadow")]
