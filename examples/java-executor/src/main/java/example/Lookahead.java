package example;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.function.LongSupplier;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A second reader of `approved`, which finds recalls and echoes however many grants wait. */
final class Lookahead implements AutoCloseable {
  // Nothing may start over a second after its recall.
  private static final long CURRENT_NS = Duration.ofMillis(800).toNanos();

  private final String name;
  private final Key key;
  private final Map<TopicPartition, PartitionState> states;
  private final LongSupplier nowMs;
  private final KafkaConsumer<byte[], byte[]> consumer;
  private final Map<TopicPartition, Long> currentAtNs = new HashMap<>();

  Lookahead(
      String name,
      Key key,
      Properties kafka,
      Map<TopicPartition, PartitionState> states,
      LongSupplier nowMs) {
    this.name = name;
    this.key = key;
    this.states = states;
    this.nowMs = nowMs;
    var reading = new Properties();
    reading.putAll(kafka);
    reading.keySet().removeIf(setting -> setting.toString().startsWith("group."));
    // One processor's open transaction would hide another's recall. An aborted one does no harm.
    reading.put("isolation.level", "read_uncommitted");
    reading.put("enable.auto.commit", "false");
    reading.put("allow.auto.create.topics", "false");
    reading.put("auto.offset.reset", "earliest");
    reading.put("fetch.max.wait.ms", "50"); // a question about the log's end waits behind a fetch
    var bytes = new ByteArrayDeserializer();
    consumer = new KafkaConsumer<>(reading, bytes, bytes);
  }

  /** Starts again on a partition whose state is new. */
  void follow(TopicPartition partition) {
    consumer.assign(states.keySet());
    consumer.seek(partition, states.get(partition).lookAheadFrom());
    currentAtNs.remove(partition);
  }

  /** Returns once the state has heard all that was written a second ago. */
  void catchUp(TopicPartition partition) {
    while (!currentAtNs.containsKey(partition)
        || System.nanoTime() - currentAtNs.get(partition) > CURRENT_NS) {
      long askedNs = System.nanoTime();
      long end = consumer.endOffsets(Set.of(partition)).get(partition);
      while (consumer.position(partition) < end) {
        consumer.poll(Duration.ofMillis(50)).forEach(this::hear);
      }
      currentAtNs.put(partition, askedNs);
    }
  }

  /** Reads what has arrived, so that the next grant finds little to catch up on. */
  void keepUp() {
    while (!states.isEmpty()) {
      var records = consumer.poll(Duration.ZERO);
      if (records.isEmpty()) {
        return;
      }
      records.forEach(this::hear);
    }
  }

  private void hear(ConsumerRecord<byte[], byte[]> record) {
    PartitionState state = states.get(new TopicPartition(record.topic(), record.partition()));
    JsonNode json;
    try {
      json = Json.MAPPER.readTree(record.value());
    } catch (IOException | IllegalArgumentException unreadable) {
      return; // the main reader logs it
    }
    if (state == null
        || !"".equals(json.path("executor").textValue())
        || !key.verifiesGrant(record.value(), record.headers())) {
      return;
    }
    if (json.has("recalled")) {
      state.hearRecall(json, nowMs.getAsLong());
    } else if (name.equals(json.path("joined").asText())
        && json.path("partition").asInt() == record.partition()) {
      state.hearEcho(json.path("group").asText());
    }
  }

  @Override
  public void close() {
    consumer.close();
  }
}
