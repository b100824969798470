package example;

import com.fasterxml.jackson.databind.JsonNode;

/** One action. Returning means `succeeded`; any exception but {@link Failed} means `unknown`. */
@FunctionalInterface
interface Tool {
  JsonNode run(JsonNode args, String idempotencyKey) throws Exception;

  /** The action certainly had no effect. This releases its cost, so never throw it on a timeout. */
  final class Failed extends Exception {
    private static final long serialVersionUID = 1;

    Failed(String reason) {
      super(reason);
    }
  }
}
