package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.HexFormat;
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
  private static final int MAX_PLAIN_BYTES = 256 * 1024;
  private static final int MAX_RESULT_BYTES = 16 * 1024 * 1024;
  private static final int PART_BYTES = 448 * 1024;
  private static final int SHORTENED_CHARACTERS = 16 * 1024;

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

  void report(Grant grant, ObjectNode outcome, Iterable<Header> trace) {
    // Logged first, so that a person can `resolve` the step if the report is lost.
    LOG.info("{}", outcome.deepCopy().retain("tenant", "id", "step", "fact", "status"));
    if (outcome.hasNonNull("error")) {
      outcome.put("error", beginning(outcome.get("error").asText()));
    }
    if (outcome.has("result") && bytes(outcome).length > MAX_PLAIN_BYTES) {
      byte[] result = bytes(outcome.remove("result"));
      int limit = grant.takesParts() ? MAX_RESULT_BYTES : MAX_PLAIN_BYTES;
      if (grant.takesParts() && result.length <= limit) {
        sendParts(grant, result, outcome.putObject("parts"), trace);
      } else {
        String note = "The result was left out, because it is over the limit of " + limit + " bytes.";
        String start = beginning(new String(result, UTF_8));
        outcome.putObject("result").put("omitted", note).put("beginning", start);
      }
    }
    // Kafka's default partitioner sends this key to the tenant's home.
    send(grant.tenant(), outcome, trace);
  }

  private void sendParts(Grant grant, byte[] result, ObjectNode summary, Iterable<Header> trace) {
    int count = 0;
    for (int at = 0; at < result.length; at += PART_BYTES) {
      byte[] data = Arrays.copyOfRange(result, at, Math.min(at + PART_BYTES, result.length));
      send(grant.tenant(), grant.reference().put("part", count++).put("data", data), trace);
    }
    try {
      String sha256 = HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(result));
      summary.put("count", count).put("size_bytes", result.length).put("sha256", sha256);
    } catch (GeneralSecurityException e) {
      throw new IllegalStateException(e);
    }
  }

  /** It never ends in half a character, which the processor would refuse. */
  private static String beginning(String text) {
    int[] characters = text.codePoints().limit(SHORTENED_CHARACTERS).toArray();
    return new String(characters, 0, characters.length);
  }

  private static byte[] bytes(JsonNode json) {
    return json.toString().getBytes(UTF_8);
  }

  private void send(String recordKey, ObjectNode json, Iterable<Header> trace) {
    try {
      byte[] value = bytes(json);
      var record = new ProducerRecord<>(topic, recordKey.getBytes(UTF_8), value);
      key.signOutcome(value, record.headers());
      trace.forEach(record.headers()::add);
      // The topic has LogAppendTime. Without it, this would be our own machine's time.
      long stampedMs = producer.send(record).get().timestamp();
      aheadMs = stampedMs - System.nanoTime() / 1_000_000;
    } catch (ExecutionException | GeneralSecurityException | InterruptedException e) {
      throw new KafkaException("A record could not be sent to " + topic + ".", e);
    }
  }

  @Override
  public void close() {
    producer.close();
  }
}
