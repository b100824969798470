package example;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.util.function.Predicate;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Tells our own genuine grants from the other records on `approved`. Any thread may use it. */
final class GrantReader {
  /** The record must not be run or reported. The message says why. */
  static final class Refused extends Exception {
    private static final long serialVersionUID = 1;

    Refused(String cause) {
      super(cause);
    }
  }

  private final String name;
  private final Key key;
  volatile int partitionCount;

  GrantReader(String name, Key key) {
    this.name = name;
    this.key = key;
  }

  /** Null for another's grant, a recall, an echo, or one whose outside is not {@code wanted}. */
  Grant read(ConsumerRecord<byte[], byte[]> record, Predicate<JsonNode> wanted) throws Refused {
    try {
      JsonNode json = Json.MAPPER.readTree(record.value());
      if (!json.required("executor").asText().equals(name) || !wanted.test(json)) {
        return null;
      }
      if (!key.verifiesGrant(record.value(), record.headers())) {
        throw new Refused("its signature is missing or wrong");
      }
      if (!key.coversTenant(json.required("tenant").asText())) {
        throw new Refused("our key may not report for its tenant");
      }
      Grant grant = Grant.of(json.has("sealed") ? opened(json) : json);
      if (grant.partition(partitionCount) != record.partition()) {
        throw new Refused("it is not on its run's partition");
      }
      return grant;
    } catch (IOException | RuntimeException unreadable) {
      throw new Refused("it is not a grant");
    }
  }

  private JsonNode opened(JsonNode outside) throws Refused {
    try {
      return Json.MAPPER.readTree(key.seals.open(outside));
    } catch (GeneralSecurityException | IOException | RuntimeException broken) {
      throw new Refused("its seal does not open");
    }
  }
}
