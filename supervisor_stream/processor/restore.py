"""A partition's state as read from the changelog, and the checks that nothing is missing. It needs no Faust."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from supervisor_stream.core.packing import Packer, is_finished_proposal
from supervisor_stream.processor.checkpoint import BARRIER_KEY, CHECKPOINT_KEY, IMPORTING, Checkpoint
from supervisor_stream.processor.metadata import TopicFacts
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import Names

_ACCEPT = "stop every processor and run `supervisor-stream state accept-loss`, which is recorded on audit"
_STATE_FIX = f"import a backup with `supervisor-stream state import`; to go on without what is missing, {_ACCEPT}"
_INPUT_FIX = f"the missing records, which may include halts and outcomes, cannot be judged; to go on, {_ACCEPT}"


class Loss(SupervisorError):
    """Records that the state depends on are gone. Only a person may decide to go on."""


@dataclass(slots=True)
class Restored:
    """Changelog records, folded."""

    data: dict[bytes, bytes] = field(default_factory=dict)
    """The core's entries."""
    raw_checkpoint: bytes | None = None
    offset: int = -1
    """Of the last record applied."""
    packer: Packer | None = None

    @classmethod
    def packing(cls) -> Self:
        """For an engine that `packs`, so that a restore takes no more memory than the state does."""
        data: dict[bytes, bytes] = {}
        return cls(data, packer=Packer(data))

    def apply(self, records: Iterable[Any], barrier: int) -> None:
        data, packer = self.data, self.packer
        for record in records:
            self.offset = record.offset
            if record.offset >= barrier:
                return
            key, value = record.key, record.value
            if key == CHECKPOINT_KEY:
                self.raw_checkpoint = value
            elif value is None:
                data.pop(key, None)
            elif key != BARRIER_KEY:
                data[key] = value
                if packer is not None and key and is_finished_proposal(key, value):
                    packer.offer(key, value)

    @property
    def checkpoint(self) -> Checkpoint | None:
        return None if self.raw_checkpoint is None else Checkpoint.decode(self.raw_checkpoint)


@dataclass(frozen=True, slots=True)
class PastProgress:
    """What other places remember of a partition. Read before the fence, it cannot be ahead of the restore."""

    audit_end: int
    group_offsets: Mapping[str, tuple[int, str]]
    """By input: the offset, and the lineage of the checkpoint that it was copied from."""


def check_partition_counts(names: Names, facts: Mapping[str, TopicFacts], expected: int) -> None:
    """With unequal counts, one number's topics would go to different processors, which would fence each other."""
    changed = [
        f"`{names.topic(t)}` has {found.partitions}" for t, found in facts.items() if found.partitions != expected
    ]
    if changed:
        raise SupervisorError(
            f"The state was built for {expected} partitions, but {', '.join(changed)}, "
            "so tenants would lose their budgets.",
            fix="move the state to a new prefix with `state export` and `state import`",
        )


def check_state(names: Names, partition: int, checkpoint: Checkpoint | None, keys: int, history: PastProgress) -> None:
    def lost(what: str) -> Loss:
        return Loss(
            f"Partition {partition} of `{names.topic(topics.CHANGELOG)}` {what}. It was truncated or created again, "
            "so budgets, halts and open escalations may be missing.",
            fix=_STATE_FIX,
        )

    if checkpoint is None:
        # A partition's first checkpoint is committed alone, before it writes anywhere else.
        if keys:
            raise lost(f"has {keys:,} entries but no checkpoint")
        if history.audit_end:
            raise lost(f"is empty, but `{names.topic(topics.AUDIT)}` shows that it has been in use")
        if any(lineage for _, lineage in history.group_offsets.values()):
            raise lost(f"is empty, but the offsets of the group `{names.processor_group}` show that it has been in use")
        return
    if checkpoint.keys == IMPORTING:
        raise Loss(
            f"Partition {partition} of `{names.topic(topics.CHANGELOG)}` holds a change that was never finished.",
            fix="run the `supervisor-stream state` command that was interrupted again; `import` now needs --replace",
        )
    if keys != checkpoint.keys:
        raise lost(f"has {keys:,} entries where its checkpoint counted {checkpoint.keys:,}")
    for topic, (offset, lineage) in history.group_offsets.items():
        if lineage == checkpoint.lineage and offset > checkpoint.offsets[topic]:
            raise lost(
                f"ends at offset {checkpoint.offsets[topic]} of `{names.topic(topic)}`, which was judged up to {offset}"
            )


def check_inputs(
    names: Names,
    partition: int,
    checkpoint: Checkpoint,
    facts: Mapping[str, TopicFacts],
    starts: Mapping[str, int],
    ends: Mapping[str, int],
) -> None:
    for topic, offset in checkpoint.offsets.items():
        if checkpoint.topic_ids.get(topic, facts[topic].id) != facts[topic].id:
            what = "belongs to a topic that was deleted and created again"
        elif offset < starts[topic]:
            what = f"was truncated: offsets {offset} to {starts[topic] - 1} were deleted before they were judged"
        elif offset > ends[topic]:
            what = f"was truncated: it ends at offset {ends[topic]}, but was judged up to {offset}"
        else:
            continue
        raise Loss(f"Partition {partition} of `{names.topic(topic)}` {what}.", fix=_INPUT_FIX)
