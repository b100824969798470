package example;

import com.fasterxml.jackson.core.JsonProcessingException;
import java.time.Instant;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.slf4j.LoggerFactory;

/**
 * What we know of one partition of `approved`: which grants may have started before.
 *
 * <p>It is all rebuilt from the mark that goes with each commit, and by reading recent grants again.
 */
final class Lane {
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

  private record Seen(long offset, long decidedMs, long expiresMs) {}

  private final Mark start;
  private final Map<String, Seen> recent = new LinkedHashMap<>();
  private long forgottenMs;

  Lane(OffsetAndMetadata committed, long logStart, long logEnd) {
    long nowMs = Instant.now().toEpochMilli();
    Mark mark = committed == null ? null : read(committed);
    if (committed == null) {
      // A new group and a deleted one look the same, and a new one must run what waits for it.
      start = new Mark(FORMAT, logStart, logStart, 0, logEnd, logEnd == 0 ? 0 : nowMs);
    } else if (mark == null || mark.offset > logEnd) {
      LoggerFactory.getLogger(Lane.class).warn("An offset was reset: earlier grants will not run.");
      start = new Mark(FORMAT, logEnd, logEnd, nowMs, 0, 0);
    } else if (mark.recent < logStart) { // retention has removed grants that we would look for
      start = new Mark(FORMAT, mark.offset, logStart, mark.forgottenMs, mark.doubt, nowMs);
    } else {
      start = mark;
    }
    forgottenMs = start.forgottenMs;
  }

  long readFrom() {
    return start.recent;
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
    return new OffsetAndMetadata(offset, Json.MAPPER.valueToTree(mark).toString());
  }

  private static Mark read(OffsetAndMetadata committed) {
    try {
      Mark mark = Json.MAPPER.readValue(committed.metadata(), Mark.class);
      boolean ours = mark != null && FORMAT.equals(mark.format) && mark.offset == committed.offset();
      return ours ? mark : null;
    } catch (JsonProcessingException somebodyElses) {
      return null;
    }
  }
}
