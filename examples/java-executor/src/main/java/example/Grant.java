package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.OffsetDateTime;
import java.util.zip.CRC32;

/** Permission to start one action before {@code expiresMs}. Only a look-up has a {@code fact}. */
record Grant(
    String id,
    String tenant,
    String run,
    int step,
    String executor,
    String action,
    JsonNode args,
    String idempotencyKey,
    long decidedMs,
    long expiresMs,
    long timeoutMs,
    boolean echoesJoins,
    boolean takesParts,
    String fact) {

  static Grant of(JsonNode json) {
    return new Grant(
        json.required("id").asText(),
        json.required("tenant").asText(),
        json.required("run").asText(),
        json.required("step").asInt(),
        json.required("executor").asText(),
        json.required("action").required("name").asText(),
        json.required("action").withObjectProperty("args"),
        json.required("idempotency_key").asText(),
        epochMs(json.required("decided_at")),
        epochMs(json.required("expires_at")),
        json.required("timeout_ms").asLong(),
        json.path("echoes_joins").asBoolean(),
        json.path("parts").asBoolean(),
        json.path("fact").textValue());
  }

  static long epochMs(JsonNode time) {
    return OffsetDateTime.parse(time.asText()).toInstant().toEpochMilli();
  }

  /** Where the processor put it. It comes from the value, since a record's key is not signed. */
  int partition(int partitionCount) {
    var crc = new CRC32();
    crc.update((tenant + "/" + run).getBytes(UTF_8));
    return (int) (crc.getValue() % partitionCount);
  }

  ObjectNode outcome(String status) {
    ObjectNode outcome = reference().put("status", status);
    return fact == null ? outcome : outcome.put("fact", fact);
  }

  /** What an outcome and its parts begin with. */
  ObjectNode reference() {
    return Json.MAPPER
        .createObjectNode()
        .put("id", id)
        .put("tenant", tenant)
        .put("step", step)
        .put("idempotency_key", idempotencyKey);
  }
}
