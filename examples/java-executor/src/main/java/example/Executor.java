package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs each genuine grant at most once, one at a time.
 *
 * <p>What must stay true: a tool starts only after its grant's offset is known to be committed.
 */
final class Executor implements ConsumerRebalanceListener {
  private static final Logger LOG = LoggerFactory.getLogger(Executor.class);
  private static final int MAX_OUTCOME_BYTES = 256 * 1024; // the protocol's limit on an input
  private static final long CHECKPOINT_MS = 1_000;

  private final String name;
  private final String approved;
  private final String outcomes;
  private final Key key;
  private final Map<String, Tool> tools;
  private final KafkaConsumer<byte[], byte[]> consumer;
  private final KafkaProducer<byte[], byte[]> producer;
  private final Map<TopicPartition, Lane> lanes = new HashMap<>();
  private int partitionCount;
  private volatile boolean stopping;

  Executor(String name, String prefix, Key key, Properties kafka, Map<String, Tool> tools) {
    if (!key.coversExecutor(name)) {
      throw new IllegalArgumentException("the key may not report for the executor " + name);
    }
    this.name = name;
    this.approved = prefix + "approved";
    this.outcomes = prefix + "outcomes";
    this.key = key;
    this.tools = tools;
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
    partitionCount = consumer.partitionsFor(approved).size();
    if (partitionCount == 0) {
      throw new IllegalArgumentException(
          "there is no topic " + approved + ". Check SUPERVISOR_PREFIX, or create the topics.");
    }
    producer = new KafkaProducer<>(kafka, new ByteArraySerializer(), new ByteArraySerializer());
  }

  /** Serves until {@link #stop}. A failure of Kafka that outlasts the client's retries ends it. */
  void serve() throws IOException, GeneralSecurityException, InterruptedException {
    try (consumer; producer) {
      consumer.subscribe(List.of(approved), this);
      long checkpointAtMs = 0;
      while (!stopping) {
        for (var record : consumer.poll(Duration.ofMillis(200))) {
          handle(record);
        }
        // Without this, records that we skip would look like lag.
        if (stopping || System.currentTimeMillis() >= checkpointAtMs) {
          commit(lanes.keySet());
          checkpointAtMs = System.currentTimeMillis() + CHECKPOINT_MS;
        }
      }
    }
    LOG.info("Stopped.");
  }

  void stop() {
    stopping = true;
  }

  private void handle(ConsumerRecord<byte[], byte[]> record)
      throws IOException, GeneralSecurityException, InterruptedException {
    var partition = new TopicPartition(record.topic(), record.partition());
    Lane lane = lanes.get(partition);
    Grant grant;
    try {
      grant = Grant.parse(record.value());
    } catch (IOException | RuntimeException unreadable) {
      refuse(record, lane, "it is not a grant");
      return;
    }
    if (!grant.executor().equals(name)) {
      return;
    }
    if (!key.verifiesGrant(record.value(), record.headers())) {
      refuse(record, lane, "its signature is missing or wrong");
    } else if (grant.partition(partitionCount) != record.partition()) {
      refuse(record, lane, "it is not on its run's partition");
    } else if (!key.coversTenant(grant.tenant())) {
      refuse(record, lane, "our key may not report for its tenant");
    } else if (!lane.firstSight(grant, record.offset())) {
      refuse(record, lane, "it may be a copy");
    } else if (!lane.inherited(record.offset()) && commit(Set.of(partition))) {
      if (System.currentTimeMillis() < grant.expiresMs()) {
        report(run(grant), record);
      } else if (lane.doubts(grant, record.offset())) {
        refuse(record, lane, "it has expired, and may have run before");
      } else {
        report(grant.outcome("expired"), record);
      }
    }
  }

  private static void refuse(ConsumerRecord<?, ?> record, Lane lane, String cause) {
    if (!lane.inherited(record.offset())) {
      LOG.error("Refused {}/{}/{}: {}.", record.topic(), record.partition(), record.offset(), cause);
    }
  }

  /** Commits all that has been polled. False if the group is changing hands. */
  private boolean commit(Set<TopicPartition> partitions) {
    var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
    partitions.forEach(each -> offsets.put(each, lanes.get(each).commit(consumer.position(each))));
    try {
      consumer.commitSync(offsets);
      return true;
    } catch (CommitFailedException | RebalanceInProgressException rebalancing) {
      // We may keep these partitions, so go back to what the broker has, and meet the grant again.
      open(offsets.keySet());
      return false;
    }
  }

  private ObjectNode run(Grant grant) {
    Tool tool = tools.get(grant.action());
    if (tool == null) {
      return grant.outcome("failed").put("error", "The executor has no tool for this action.");
    }
    try {
      JsonNode result = tool.run(grant.args(), grant.idempotencyKey());
      return grant.outcome("succeeded").set("result", result);
    } catch (Tool.Failed failed) {
      return grant.outcome("failed").put("error", failed.getMessage());
    } catch (Exception doubt) {
      // Its message is left out, since it may quote a sensitive argument.
      String error = "The tool threw " + doubt.getClass().getName() + ".";
      LOG.error("{} {}", error, List.of(doubt.getStackTrace()));
      return grant.outcome("unknown").put("error", error);
    }
  }

  private void report(ObjectNode outcome, ConsumerRecord<byte[], byte[]> grant)
      throws IOException, GeneralSecurityException, InterruptedException {
    byte[] value = Json.MAPPER.writeValueAsBytes(outcome);
    if (value.length > MAX_OUTCOME_BYTES) {
      outcome.remove("error");
      outcome.putObject("result").put("omitted", "The result was too large.");
      value = Json.MAPPER.writeValueAsBytes(outcome);
    }
    // Kafka's default partitioner sends this key to the tenant's home.
    byte[] tenant = outcome.get("tenant").asText().getBytes(UTF_8);
    var record = new ProducerRecord<>(outcomes, tenant, value);
    key.signOutcome(value, record.headers());
    grant.headers().headers("traceparent").forEach(record.headers()::add);
    // Logged first, so that a person can `resolve` the step if the report is lost.
    LOG.info("{}", outcome.retain("tenant", "id", "step", "status"));
    try {
      producer.send(record).get();
    } catch (ExecutionException lost) {
      throw new KafkaException("The last outcome could not be reported.", lost.getCause());
    }
  }

  private void open(Collection<TopicPartition> partitions) {
    var committed = consumer.committed(Set.copyOf(partitions));
    var starts = consumer.beginningOffsets(partitions);
    var ends = consumer.endOffsets(partitions);
    for (TopicPartition each : partitions) {
      var lane = new Lane(committed.get(each), starts.get(each), ends.get(each));
      lanes.put(each, lane);
      consumer.seek(each, lane.readFrom());
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    partitionCount = consumer.partitionsFor(approved).size();
    open(partitions);
    LOG.info("Ready, with {} of {} partitions.", lanes.size(), partitionCount);
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    lanes.keySet().removeAll(partitions);
  }
}
