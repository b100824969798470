package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.util.Arrays;
import java.util.List;
import javax.crypto.Cipher;
import javax.crypto.spec.GCMParameterSpec;
import javax.crypto.spec.SecretKeySpec;

/** Opens the grants that are sealed for an executor's key. */
final class Seals {
  private static final int SALT_BYTES = 16;
  private static final int NONCE_BYTES = 12;
  private static final int WRAP_BYTES = 40;

  private final JsonNode secrets;
  private final List<String> tenants;
  private final List<String> names;
  private final byte[] info;

  /** {@code secrets} is the key's `seals`, and the lists are the patterns in its name. */
  Seals(JsonNode secrets, List<String> tenants, List<String> names, String prefix) {
    this.secrets = secrets;
    this.tenants = tenants;
    this.names = names;
    this.info = ("approved\0" + prefix).getBytes(UTF_8);
  }

  /** The plain record inside a sealed one. */
  byte[] open(JsonNode outside) throws GeneralSecurityException, IOException {
    byte[] sealed = outside.required("sealed").binaryValue();
    // HKDF (RFC 5869): extract, and expand to one block. The JDK has it only from version 25.
    byte[] extracted = Key.hmac(Arrays.copyOf(sealed, SALT_BYTES), secretOf(outside));
    var aesKey = new SecretKeySpec(Key.hmac(extracted, info, new byte[] {1}), "AES");
    Cipher cipher = Cipher.getInstance("AES/GCM/NoPadding");
    cipher.init(Cipher.DECRYPT_MODE, aesKey, new GCMParameterSpec(128, sealed, SALT_BYTES, NONCE_BYTES));
    int start = SALT_BYTES + NONCE_BYTES;
    return cipher.doFinal(sealed, start, sealed.length - start);
  }

  private byte[] secretOf(JsonNode outside) throws GeneralSecurityException, IOException {
    String tenant = outside.required("tenant").asText();
    String executor = outside.required("executor").asText();
    int t = Key.firstMatch(tenants, tenant);
    int n = Key.firstMatch(names, executor);
    if (t < 0 || n < 0) {
      throw new GeneralSecurityException("the key does not cover this grant");
    }
    JsonNode ofGeneration = secrets.required(outside.required("generation").asText());
    byte[] secret = ofGeneration.required(n * tenants.size() + t).binaryValue();
    if (tenants.get(t).endsWith("*")) {
      for (byte next : tenant.substring(tenants.get(t).length() - 1).getBytes(UTF_8)) {
        secret = Key.hmac(secret, new byte[] {1, next});
      }
      secret = Key.hmac(secret, new byte[] {0});
    }
    secret = Key.hmac(secret, executor.getBytes(UTF_8));
    if (!names.get(n).endsWith("*")) {
      return secret;
    }
    int prefixLength = names.get(n).codePointCount(0, names.get(n).length() - 1);
    Cipher wrap = Cipher.getInstance("AES/KW/NoPadding");
    wrap.init(Cipher.DECRYPT_MODE, new SecretKeySpec(secret, "AES"));
    return wrap.doFinal(outside.required("wraps").binaryValue(), prefixLength * WRAP_BYTES, WRAP_BYTES);
  }
}
