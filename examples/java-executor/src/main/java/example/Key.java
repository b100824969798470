package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.net.URLDecoder;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.MessageDigest;
import java.security.PublicKey;
import java.security.Signature;
import java.security.spec.X509EncodedKeySpec;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;

/** An executor's key: it verifies and opens grants, and signs outcomes, under one prefix. */
final class Key {
  private static final String KEY_HEADER = "supervisor-key";
  private static final String SIGNATURE_HEADER = "supervisor-signature";
  private static final String PROOF_HEADER = "supervisor-proof";
  // Java takes no raw Ed25519 key. These bytes before one make it X.509 (RFC 8410).
  private static final byte[] X509_START = HexFormat.of().parseHex("302a300506032b6570032100");

  final Seals seals;
  private final String name;
  private final String prefix;
  private final byte[] secret;
  private final List<String> tenants;
  private final List<String> names;
  private final Map<String, PublicKey> publicKeys = new HashMap<>();

  Key(JsonNode file, String prefix) throws GeneralSecurityException {
    this.name = file.path("name").asText();
    this.prefix = prefix;
    if (file.path("version").asInt() != 1 || !name.matches("executor(;[^;]+){4}")) {
      throw new IllegalArgumentException("not a version 1 executor key");
    }
    secret = decode(file.required("secret").asText());
    tenants = patterns(name.split(";")[1]);
    names = patterns(name.split(";")[2]);
    seals = new Seals(file.required("seals"), tenants, names, prefix);
    for (var entry : file.required("public_keys").properties()) {
      var encoded = new X509EncodedKeySpec(join(X509_START, decode(entry.getValue().asText())));
      publicKeys.put(entry.getKey(), KeyFactory.getInstance("Ed25519").generatePublic(encoded));
    }
  }

  boolean coversTenant(String tenant) {
    return firstMatch(tenants, tenant) >= 0;
  }

  /** The name of some tenant that the key covers. */
  String anyTenant() {
    return tenants.get(0).replace('*', '-');
  }

  boolean coversExecutor(String executor) {
    return firstMatch(names, executor) >= 0;
  }

  private static List<String> patterns(String listed) {
    return Arrays.stream(listed.split(",")).map(each -> URLDecoder.decode(each, UTF_8)).toList();
  }

  /** Its index, or -1. An executor's pattern is an exact name, or a prefix and a star. */
  static int firstMatch(List<String> patterns, String text) {
    for (int index = 0; index < patterns.size(); index++) {
      String pattern = patterns.get(index);
      String start = pattern.substring(0, pattern.length() - 1);
      if (pattern.endsWith("*") ? text.startsWith(start) : text.equals(pattern)) {
        return index;
      }
    }
    return -1;
  }

  boolean verifiesGrant(byte[] value, Headers headers) {
    PublicKey publicKey = publicKeys.get(text(headers.lastHeader(KEY_HEADER)));
    if (publicKey == null || value == null) {
      return false;
    }
    try {
      Signature verifier = Signature.getInstance("Ed25519");
      verifier.initVerify(publicKey);
      byte[] signed = signedBytes("approved", value);
      Header proof = headers.lastHeader(PROOF_HEADER);
      verifier.update(proof == null ? signed : batchOf(signed, decode(text(proof))));
      return verifier.verify(decode(text(headers.lastHeader(SIGNATURE_HEADER))));
    } catch (GeneralSecurityException | IllegalArgumentException malformed) {
      return false;
    }
  }

  /** What was signed for the grant's whole batch: the root that its proof leads to. */
  private static byte[] batchOf(byte[] signed, byte[] proof) throws GeneralSecurityException {
    if (proof.length == 0 || proof.length != 1 + 33 * proof[0]) {
      throw new GeneralSecurityException("the proof is not as long as it says");
    }
    MessageDigest sha256 = MessageDigest.getInstance("SHA-256");
    byte[] hash = sha256.digest(join(new byte[] {0}, signed));
    for (int at = 1; at < proof.length; at += 33) {
      byte[] other = Arrays.copyOfRange(proof, at + 1, at + 33);
      byte[] pair =
          switch (proof[at]) {
            case 'L' -> join(other, hash);
            case 'R' -> join(hash, other);
            default -> throw new GeneralSecurityException("a step of the proof has no side");
          };
      hash = sha256.digest(join(new byte[] {1}, pair));
    }
    return join("\0batch\0".getBytes(UTF_8), hash);
  }

  static byte[] hmac(byte[] secret, byte[]... pieces) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(secret, mac.getAlgorithm()));
    Arrays.stream(pieces).forEach(mac::update);
    return mac.doFinal();
  }

  void signOutcome(byte[] value, Headers headers) throws GeneralSecurityException {
    byte[] signature = hmac(secret, signedBytes("outcomes", value));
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
