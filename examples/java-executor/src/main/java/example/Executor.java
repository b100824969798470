package example;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs each genuine grant at most once, one at a time. {@link LookUps} runs the look-ups.
 *
 * <p>What must stay true: a tool starts only after its grant's offset is known to be committed, this
 * life of the group has sent its join, and reading ahead has found no recall.
 */
final class Executor implements ConsumerRebalanceListener {
  private static final Logger LOG = LoggerFactory.getLogger(Executor.class);
  private static final int MAX_STUCK = 4;
  private static final long CHECKPOINT_NS = 1_000_000_000;

  private final String approved;
  private final GrantReader grants;
  private final KafkaConsumer<byte[], byte[]> consumer;
  private final Outcomes outcomes;
  private final Lookahead lookahead;
  private final Runner runner;
  private final LookUps lookUps;
  private final Map<TopicPartition, PartitionState> states = new HashMap<>();
  private volatile boolean stopping;

  Executor(String name, String prefix, Key key, Properties kafka, Map<String, Tool> tools) {
    if (!key.coversExecutor(name)) {
      throw new IllegalArgumentException("the key may not report for the executor " + name);
    }
    this.approved = prefix + "approved";
    grants = new GrantReader(name, key);
    var reading = new Properties();
    reading.put("session.timeout.ms", "10000");
    reading.putAll(kafka);
    // These come last, so that no file of settings can weaken them.
    reading.put("group.id", prefix + name);
    reading.put("isolation.level", "read_committed");
    reading.put("enable.auto.commit", "false");
    reading.put("allow.auto.create.topics", "false");
    reading.put("auto.offset.reset", "earliest");
    reading.put("max.poll.records", "1");
    var bytes = new ByteArrayDeserializer();
    consumer = new KafkaConsumer<>(reading, bytes, bytes);
    if (consumer.partitionsFor(approved).isEmpty()) {
      throw new IllegalArgumentException(
          "there is no topic " + approved + ". Check SUPERVISOR_PREFIX, or create the topics.");
    }
    outcomes = new Outcomes(name, prefix + "outcomes", key, kafka);
    lookahead = new Lookahead(name, key, kafka, states, outcomes::nowMs);
    runner = new Runner(tools, outcomes);
    lookUps = new LookUps(name, key, kafka, grants, runner, outcomes);
  }

  /** Serves until {@link #stop}. A failure of Kafka that outlasts the client's retries ends it. */
  void serve() {
    try (consumer; outcomes; lookahead; lookUps) {
      outcomes.join("clock", List.of()); // this has no effect, but its answer carries the time
      consumer.subscribe(List.of(approved), this);
      long checkpointAtNs = System.nanoTime();
      while (!stopping) {
        consumer.poll(Duration.ofMillis(200)).forEach(this::handle);
        // Without this, records that we skip would look like lag.
        if (stopping || System.nanoTime() - checkpointAtNs >= 0) {
          commit(states.keySet());
          lookahead.keepUp();
          consumer.resume(consumer.paused());
          checkpointAtNs = System.nanoTime() + CHECKPOINT_NS;
        }
        lookUps.check();
        if (runner.stuck() >= MAX_STUCK) {
          throw new IllegalStateException(MAX_STUCK + " tools are stuck past their timeouts.");
        }
      }
    }
    LOG.info("Stopped.");
  }

  void stop() {
    stopping = true;
  }

  private void handle(ConsumerRecord<byte[], byte[]> record) {
    var partition = new TopicPartition(record.topic(), record.partition());
    PartitionState state = states.get(partition);
    Grant grant;
    try {
      grant = grants.read(record, outside -> true);
    } catch (GrantReader.Refused refused) {
      refuse(record, state, refused.getMessage());
      return;
    }
    if (grant == null) {
      return;
    } else if (grant.fact() != null) {
      state.firstSight(grant, record.offset()); // so that the partition's next owner reads it again
    } else if (!state.inherited(record.offset()) && !prepare(grant, partition, record.offset())) {
      return;
    } else if (!state.firstSight(grant, record.offset())) {
      refuse(record, state, "it may be a copy");
    } else if (!state.inherited(record.offset()) && commit(Set.of(partition))) {
      lookahead.catchUp(partition);
      settle(grant, state, record);
    }
  }

  /** Joins if that is due. False if the grant cannot be decided yet, and will be met again. */
  private boolean prepare(Grant grant, TopicPartition partition, long offset) {
    PartitionState state = states.get(partition);
    if (state.needsJoin(grant, outcomes.nowMs())) {
      // The name is committed first, or a crash would make this life look like an earlier one.
      consumer.seek(partition, offset);
      if (commit(Set.of(partition))) {
        outcomes.join(state.group(), List.of(partition.partition()));
        state.joined(outcomes.nowMs());
      }
      return false;
    }
    lookahead.catchUp(partition);
    boolean live = outcomes.nowMs() < grant.expiresMs();
    if (live && grant.echoesJoins() && state.past(offset) == PartitionState.Past.ASKING) {
      consumer.seek(partition, offset);
      consumer.pause(Set.of(partition)); // until the next checkpoint
      return false;
    }
    return true;
  }

  /** Runs a grant that we have taken, or reports why not. */
  private void settle(Grant grant, PartitionState state, ConsumerRecord<byte[], byte[]> record) {
    Iterable<Header> trace = record.headers().headers("traceparent");
    boolean doubtful = state.doubts(grant, record.offset());
    PartitionState.Past past = state.past(record.offset());
    PartitionState.Recall recall = state.recallOf(grant);
    if (outcomes.nowMs() >= grant.expiresMs()) {
      if (doubtful) {
        refuse(record, state, "it has expired, and may have run before");
      } else {
        outcomes.report(grant, grant.outcome("expired"), trace);
      }
    } else if (past == PartitionState.Past.SOME) {
      String error = "The executor's consumer group was deleted, so it may have started before.";
      outcomes.report(grant, grant.outcome("unknown").put("error", error), trace);
    } else if (recall != null) {
      boolean certain = !doubtful || (past == PartitionState.Past.NONE && grant.echoesJoins());
      ObjectNode outcome = grant.outcome(certain ? "expired" : "unknown");
      outcomes.report(grant, outcome.put("error", recall.reason()), trace);
    } else {
      runner.runInTime(grant, trace);
    }
  }

  private static void refuse(ConsumerRecord<?, ?> record, PartitionState state, String cause) {
    if (!state.inherited(record.offset())) {
      LOG.error("Refused {}/{}/{}: {}.", record.topic(), record.partition(), record.offset(), cause);
    }
  }

  /** Commits all that has been polled. False if the group is changing hands. */
  private boolean commit(Set<TopicPartition> partitions) {
    var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
    partitions.forEach(each -> offsets.put(each, states.get(each).commit(consumer.position(each))));
    try {
      consumer.commitSync(offsets);
      return true;
    } catch (CommitFailedException | RebalanceInProgressException rebalancing) {
      // We may keep these partitions, so go back to what the broker has, and meet the grant again.
      open(offsets.keySet());
      return false;
    }
  }

  private void open(Collection<TopicPartition> partitions) {
    var committed = consumer.committed(Set.copyOf(partitions));
    var starts = consumer.beginningOffsets(partitions);
    var ends = consumer.endOffsets(partitions);
    var readFrom = new HashMap<TopicPartition, Long>();
    for (TopicPartition each : partitions) {
      var state =
          new PartitionState(committed.get(each), starts.get(each), ends.get(each), outcomes.nowMs());
      states.put(each, state);
      consumer.seek(each, state.readFrom());
      lookahead.follow(each);
      readFrom.put(each, state.readFrom());
    }
    lookUps.follow(states.keySet(), readFrom);
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    grants.partitionCount = consumer.partitionsFor(approved).size();
    open(partitions);
    LOG.info("Ready, with {} of {} partitions.", states.size(), grants.partitionCount);
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    states.keySet().removeAll(partitions);
    lookUps.follow(states.keySet(), Map.of());
  }
}
