package example;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.security.GeneralSecurityException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.utils.Utils;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Checks this code against schemas/test-vectors.json. */
class VectorsTest {
  private static JsonNode vectors;

  @BeforeAll
  static void read() throws Exception {
    vectors = Json.MAPPER.readTree(new File(System.getProperty("vectors")));
  }

  @Test
  void outcomesAreSignedAsPublished() throws Exception {
    for (JsonNode vector : cases("inputs")) {
      Headers signed = new RecordHeaders();
      key(vector).signOutcome(bytes(vector.get("value")), signed);
      assertEquals(headers(vector), signed);
    }
  }

  @Test
  void onlyTheValidGrantsVerify() throws Exception {
    for (JsonNode vector : cases("grants")) {
      boolean verified = key(vector).verifiesGrant(bytes(vector.get("value")), headers(vector));
      assertEquals(vector.get("valid").asBoolean(), verified, vector.toString());
    }
  }

  @Test
  void aSealOpensOnlyForTheKeysThatCoverIt() throws Exception {
    JsonNode vector = cases("sealed_grant");
    for (JsonNode each : vector.get("keys")) {
      Seals seals = new Key(each.get("key"), vector.get("prefix").asText()).seals;
      if (each.get("opens").asBoolean()) {
        assertArrayEquals(bytes(vector.get("plain")), seals.open(vector.get("outside")));
      } else {
        assertThrows(GeneralSecurityException.class, () -> seals.open(vector.get("outside")));
      }
    }
  }

  @Test
  void kafkasOwnHashFindsEachTenantsHome() {
    for (JsonNode vector : cases("home_partitions")) {
      int hash = Utils.toPositive(Utils.murmur2(bytes(vector.get("tenant"))));
      assertEquals(vector.get("home").asInt(), hash % vector.get("partitions").asInt());
    }
  }

  private static JsonNode cases(String name) {
    assertFalse(vectors.path(name).isEmpty(), "no vectors under " + name);
    return vectors.get(name);
  }

  private static Key key(JsonNode vector) throws Exception {
    return new Key(vectors.get("key"), vector.get("prefix").asText());
  }

  private static Headers headers(JsonNode vector) {
    Headers headers = new RecordHeaders();
    vector.get("headers").properties().forEach(h -> headers.add(h.getKey(), bytes(h.getValue())));
    return headers;
  }

  private static byte[] bytes(JsonNode text) {
    return text.asText().getBytes(UTF_8);
  }
}
