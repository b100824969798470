package example;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.slf4j.LoggerFactory;

/**
 * What we know of one partition of `approved`: which grants may have started, or are recalled.
 *
 * <p>It is all rebuilt from the mark that goes with each commit, and by reading recent grants again.
 */
final class PartitionState {
  private static final String FORMAT = "java-executor/1";
  private static final int MAX_RECENT = 50_000;
  // Grants from different processors may be this far out of order and not be mistaken for copies.
  private static final long DISORDER_MS = 60_000;

  /**
   * @param offset repeats the committed offset, so that somebody else's commit is recognised
   * @param recent where to read from to learn the grants whose copies must be recognised
   * @param forgottenMs a grant decided by then may be a copy of one from before `recent`
   * @param doubt a grant before this offset, or decided by `doubtMs`, may have run unknown to us
   */
  record Mark(String format, long offset, long recent, long forgottenMs, long doubt, long doubtMs) {}

  /** Whether the consumer group had an earlier life, which could have started what we doubt. */
  enum Past { UNASKED, ASKING, NONE, SOME }

  /**
   * The second line of a commit's metadata.
   *
   * @param group a random name for this life of the consumer group
   */
  record Life(String group, Past past) {}

  record Recall(String reason, long expiresMs) {}

  private record Seen(long offset, long decidedMs, long expiresMs) {}

  private final Mark start;
  private final Map<String, Seen> recent = new LinkedHashMap<>();
  private final Map<String, Recall> recalls = new HashMap<>();
  private long forgottenMs;
  private Life life;
  private boolean echoed;
  private long joinedMs;

  PartitionState(OffsetAndMetadata committed, long logStart, long logEnd, long nowMs) {
    Mark mark = committed == null ? null : read(committed);
    life = new Life(UUID.randomUUID().toString(), committed == null ? Past.ASKING : Past.UNASKED);
    if (mark != null && committed.metadata().contains("\n")) {
      life = read(committed.metadata().split("\n", 2)[1], Life.class);
    }
    if (committed == null) {
      // A new group and a deleted one look the same here. Only echoes tell them apart.
      start = new Mark(FORMAT, logStart, logStart, 0, logEnd, logEnd == 0 ? 0 : nowMs);
    } else if (mark == null || mark.offset > logEnd) {
      LoggerFactory.getLogger(PartitionState.class)
          .warn("An offset was reset: earlier grants will not run.");
      start = new Mark(FORMAT, logEnd, logEnd, nowMs, 0, 0);
    } else if (mark.recent < logStart) { // retention has removed grants that we would look for
      start = new Mark(FORMAT, mark.offset, logStart, mark.forgottenMs, mark.doubt, nowMs);
    } else {
      start = mark;
    }
    forgottenMs = start.forgottenMs;
  }

  /** For a reader that commits nothing, and only needs to know copies and recalls from there on. */
  PartitionState(long offset) {
    start = new Mark(FORMAT, offset, offset, 0, 0, 0);
    life = new Life("", Past.UNASKED);
  }

  long readFrom() {
    return start.recent;
  }

  /** A recall follows its grants, but an earlier life's echo may be anywhere. */
  long lookAheadFrom() {
    return life.past == Past.ASKING && start.offset < start.doubt ? 0 : start.offset;
  }

  String group() {
    return life.group;
  }

  /** An echo must outlast the grants that it speaks for, and a processor may have missed a join. */
  boolean needsJoin(Grant grant, long nowMs) {
    return nowMs - joinedMs >= (grant.echoesJoins() && !echoed ? 5_000 : 600_000);
  }

  void joined(long nowMs) {
    joinedMs = nowMs;
  }

  /** Echoes must come in the log's order: the first tells whether there was a life before ours. */
  void hearEcho(String group) {
    echoed |= group.equals(life.group);
    if (life.past == Past.ASKING) {
      life = new Life(life.group, echoed ? Past.NONE : Past.SOME);
    }
  }

  void hearRecall(JsonNode json, long nowMs) {
    var recall = new Recall(json.path("reason").asText(), Grant.epochMs(json.path("expires_at")));
    json.path("recalled").forEach(key -> recalls.put(key.asText(), recall));
    recalls.values().removeIf(each -> each.expiresMs + DISORDER_MS < nowMs);
  }

  /** Null unless the grant is recalled. */
  Recall recallOf(Grant grant) {
    return recalls.get(grant.idempotencyKey());
  }

  /** What the echoes say of an earlier life that could have started the record at this offset. */
  Past past(long offset) {
    return offset < start.doubt ? life.past : Past.UNASKED;
  }

  /** Whether an earlier owner dealt with this record, so that we read it only to remember it. */
  boolean inherited(long offset) {
    return offset < start.offset;
  }

  /** Remembers a grant. False if it may be a copy, whose signature is as good as the original's. */
  boolean firstSight(Grant grant, long offset) {
    if (grant.decidedMs() <= forgottenMs || recent.containsKey(grant.idempotencyKey())) {
      return false;
    }
    for (var oldest = recent.values().iterator(); oldest.hasNext(); ) {
      Seen seen = oldest.next();
      if (recent.size() < MAX_RECENT && seen.expiresMs + DISORDER_MS > grant.decidedMs()) {
        break;
      }
      forgottenMs = Math.max(forgottenMs, seen.decidedMs);
      oldest.remove();
    }
    recent.put(grant.idempotencyKey(), new Seen(offset, grant.decidedMs(), grant.expiresMs()));
    return true;
  }

  boolean doubts(Grant grant, long offset) {
    return offset < start.doubt || grant.decidedMs() <= start.doubtMs;
  }

  /** The commit that says "nothing before this position may start again". */
  OffsetAndMetadata commit(long position) {
    long offset = Math.max(position, start.offset);
    long from = recent.isEmpty() ? position : recent.values().iterator().next().offset;
    var mark = new Mark(FORMAT, offset, from, forgottenMs, start.doubt, start.doubtMs);
    String metadata = Json.MAPPER.valueToTree(mark).toString();
    return new OffsetAndMetadata(offset, metadata + "\n" + Json.MAPPER.valueToTree(life));
  }

  private static Mark read(OffsetAndMetadata committed) {
    Mark mark = read(committed.metadata(), Mark.class);
    boolean ours = mark != null && FORMAT.equals(mark.format) && mark.offset == committed.offset();
    return ours ? mark : null;
  }

  private static <T> T read(String text, Class<T> type) {
    try {
      return Json.MAPPER.readValue(text, type);
    } catch (JsonProcessingException somebodyElses) {
      return null;
    }
  }
}
