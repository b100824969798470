package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.net.URLDecoder;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.PublicKey;
import java.security.Signature;
import java.security.spec.X509EncodedKeySpec;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import java.util.regex.Pattern;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;

/** An executor's key: it verifies grants and signs outcomes, under one prefix. */
final class Key {
  private static final String KEY_HEADER = "supervisor-key";
  private static final String SIGNATURE_HEADER = "supervisor-signature";
  // Java takes no raw Ed25519 key. These bytes before one make it X.509 (RFC 8410).
  private static final byte[] X509_START = HexFormat.of().parseHex("302a300506032b6570032100");

  private final String name;
  private final String prefix;
  private final SecretKeySpec secret;
  private final Map<String, PublicKey> publicKeys = new HashMap<>();

  Key(JsonNode file, String prefix) throws GeneralSecurityException {
    this.name = file.path("name").asText();
    this.prefix = prefix;
    if (file.path("version").asInt() != 1 || !name.matches("executor(;[^;]+){4}")) {
      throw new IllegalArgumentException("not a version 1 executor key");
    }
    secret = new SecretKeySpec(decode(file.required("secret").asText()), "HmacSHA256");
    for (var entry : file.required("public_keys").properties()) {
      var encoded = new X509EncodedKeySpec(join(X509_START, decode(entry.getValue().asText())));
      publicKeys.put(entry.getKey(), KeyFactory.getInstance("Ed25519").generatePublic(encoded));
    }
  }

  boolean coversTenant(String tenant) {
    return covers(name.split(";")[1], tenant);
  }

  /** The name of some tenant that the key covers. */
  String anyTenant() {
    return URLDecoder.decode(name.split(";")[1].split(",")[0], UTF_8).replace('*', '-');
  }

  boolean coversExecutor(String executor) {
    return covers(name.split(";")[2], executor);
  }

  private static boolean covers(String patterns, String text) {
    return Arrays.stream(patterns.split(","))
        .map(pattern -> Pattern.quote(URLDecoder.decode(pattern, UTF_8)).replace("*", "\\E.*\\Q"))
        .anyMatch(regex -> text.matches("(?s)" + regex));
  }

  boolean verifiesGrant(byte[] value, Headers headers) {
    PublicKey publicKey = publicKeys.get(text(headers.lastHeader(KEY_HEADER)));
    if (publicKey == null || value == null) {
      return false;
    }
    try {
      Signature verifier = Signature.getInstance("Ed25519");
      verifier.initVerify(publicKey);
      verifier.update(signedBytes("approved", value));
      return verifier.verify(decode(text(headers.lastHeader(SIGNATURE_HEADER))));
    } catch (GeneralSecurityException | IllegalArgumentException malformed) {
      return false;
    }
  }

  void signOutcome(byte[] value, Headers headers) throws GeneralSecurityException {
    Mac mac = Mac.getInstance(secret.getAlgorithm());
    mac.init(secret);
    byte[] signature = mac.doFinal(signedBytes("outcomes", value));
    headers.add(KEY_HEADER, name.getBytes(UTF_8));
    headers.add(SIGNATURE_HEADER, Base64.getEncoder().encode(signature));
  }

  private byte[] signedBytes(String topic, byte[] value) {
    return join((topic + '\0' + prefix + '\0').getBytes(UTF_8), value);
  }

  private static byte[] join(byte[] first, byte[] second) {
    return ByteBuffer.allocate(first.length + second.length).put(first).put(second).array();
  }

  private static byte[] decode(String base64) {
    return Base64.getDecoder().decode(base64);
  }

  private static String text(Header header) {
    return header == null || header.value() == null ? "" : new String(header.value(), UTF_8);
  }
}
