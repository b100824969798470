package example;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.common.KafkaException;

/** The executor named `payments`. Its tools are stand-ins: put your own calls in their place. */
public final class Payments {
  // Under the 30 seconds that Kubernetes allows a pod by default.
  private static final int STOP_WAIT_S = 25;

  private Payments() {}

  static JsonNode refund(JsonNode args, String idempotencyKey) throws Tool.Failed {
    BigDecimal amount = args.path("amount").decimalValue(); // zero unless it is a number
    if (amount.signum() <= 0 || amount.stripTrailingZeros().scale() > 2) {
      throw new Tool.Failed("The amount must be a positive number of whole cents.");
    }
    System.out.println("refunded " + amount.toPlainString() + " to " + args.path("customer"));
    return Json.MAPPER.createObjectNode().put("refunded", amount).put("receipt", idempotencyKey);
  }

  static JsonNode sendEmail(JsonNode args, String idempotencyKey) {
    System.out.println("emailed " + args.required("to"));
    return Json.MAPPER.createObjectNode().put("sent", true);
  }

  /** The policy looks this up before it judges a refund. */
  static JsonNode getCustomer(JsonNode args, String idempotencyKey) {
    String id = args.required("id").asText();
    return Json.MAPPER.createObjectNode().put("id", id).put("closed", id.equals("c-0"));
  }

  static JsonNode listPayments(JsonNode args, String idempotencyKey) {
    var payments = Json.MAPPER.createArrayNode();
    for (int number = 0; number < args.required("limit").asInt(); number++) {
      payments.addObject().put("number", number).put("amount", new BigDecimal("49.90"));
    }
    return payments;
  }

  public static void main(String[] arguments) throws Exception {
    Map<String, Tool> tools =
        Map.of(
            "refund", Payments::refund,
            "send_email", Payments::sendEmail,
            "get_customer", Payments::getCustomer,
            "list_payments", Payments::listPayments);
    String prefix = System.getenv().getOrDefault("SUPERVISOR_PREFIX", "");
    Executor executor;
    try {
      executor = new Executor("payments", prefix, key(prefix), kafkaSettings(arguments), tools);
    } catch (IOException | IllegalArgumentException | KafkaException unusable) {
      Throwable cause = unusable.getCause() == null ? unusable : unusable.getCause();
      System.err.println("Cannot start: " + cause.getMessage());
      System.exit(2);
      return;
    }
    var stopped = new CountDownLatch(1);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(executor, stopped)));
    try {
      executor.serve();
    } finally {
      stopped.countDown();
    }
  }

  /** The JVM ends when its hooks return, so this waits for the action in hand to be reported. */
  private static void stop(Executor executor, CountDownLatch stopped) {
    executor.stop();
    try {
      if (!stopped.await(STOP_WAIT_S, TimeUnit.SECONDS)) {
        System.err.println("Gave up waiting. An action still under way becomes unknown.");
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private static Key key(String prefix) {
    String given = System.getenv().getOrDefault("SUPERVISOR_EXECUTOR_KEY", "").strip();
    try {
      String text = given.startsWith("{") ? given : Files.readString(Path.of(given));
      return new Key(Json.MAPPER.readTree(text), prefix);
    } catch (IOException | GeneralSecurityException | IllegalArgumentException unusable) {
      // The cause is left out, since its message could quote the secret.
      throw new IllegalArgumentException(
          "SUPERVISOR_EXECUTOR_KEY must hold the path or the text of an executor's key that has"
              + " `seals`. Make one with `supervisor-stream keys issue executor --names payments"
              + " --out payments.key`.");
    }
  }

  private static Properties kafkaSettings(String[] files) throws IOException {
    var settings = new Properties();
    settings.put(
        "bootstrap.servers", System.getenv().getOrDefault("SUPERVISOR_BROKER", "localhost:9092"));
    // Load balancers forget an idle connection without a word: Azure's after 240 s.
    settings.put("connections.max.idle.ms", "180000");
    for (String file : files) {
      if (!Files.isReadable(Path.of(file))) {
        throw new IOException("there is no readable file of Kafka properties at " + file);
      }
      try (var reader = Files.newBufferedReader(Path.of(file))) {
        settings.load(reader);
      }
    }
    return settings;
  }
}
