package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.util.List;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Sends outcomes and joins, and learns the broker's time from its answers. Any thread may use it. */
final class Outcomes implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Outcomes.class);
  private static final int MAX_BYTES = 256 * 1024; // the protocol's limit on an input

  private final String name;
  private final String topic;
  private final Key key;
  private final KafkaProducer<byte[], byte[]> producer;
  private volatile long aheadMs;

  Outcomes(String name, String topic, Key key, Properties kafka) {
    this.name = name;
    this.topic = topic;
    this.key = key;
    producer = new KafkaProducer<>(kafka, new ByteArraySerializer(), new ByteArraySerializer());
  }

  /** The broker's time, once something has been sent. */
  long nowMs() {
    return System.nanoTime() / 1_000_000 + aheadMs;
  }

  void join(String group, List<Integer> partitions) {
    ObjectNode outcome = Json.MAPPER.createObjectNode().put("id", UUID.randomUUID().toString());
    outcome.put("tenant", key.anyTenant()).put("step", 0).put("status", "unknown");
    ObjectNode join = outcome.putObject("join").put("executor", name).put("group", group);
    partitions.forEach(join.putArray("partitions")::add);
    // All our joins have one key, and so one partition, which keeps their echoes in order.
    send(name, outcome, List.of());
  }

  void report(ObjectNode outcome, Iterable<Header> trace) {
    // Logged first, so that a person can `resolve` the step if the report is lost.
    LOG.info("{}", outcome.deepCopy().retain("tenant", "id", "step", "status"));
    // Kafka's default partitioner sends this key to the tenant's home.
    send(outcome.get("tenant").asText(), outcome, trace);
  }

  private void send(String recordKey, ObjectNode outcome, Iterable<Header> trace) {
    try {
      byte[] value = Json.MAPPER.writeValueAsBytes(outcome);
      if (value.length > MAX_BYTES) {
        outcome.remove("error");
        outcome.putObject("result").put("omitted", "The result was too large.");
        value = Json.MAPPER.writeValueAsBytes(outcome);
      }
      var record = new ProducerRecord<>(topic, recordKey.getBytes(UTF_8), value);
      key.signOutcome(value, record.headers());
      trace.forEach(record.headers()::add);
      // The topic has LogAppendTime. Without it, this would be our own machine's time.
      long stampedMs = producer.send(record).get().timestamp();
      aheadMs = stampedMs - System.nanoTime() / 1_000_000;
    } catch (ExecutionException | IOException | GeneralSecurityException | InterruptedException e) {
      throw new KafkaException("A record could not be sent to " + topic + ".", e);
    }
  }

  @Override
  public void close() {
    producer.close();
  }
}
