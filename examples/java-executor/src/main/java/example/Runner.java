package example;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.common.header.Header;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Runs a grant's tool and reports what came of it. Any thread may use it. */
final class Runner {
  private static final Logger LOG = LoggerFactory.getLogger(Runner.class);

  private final Map<String, Tool> tools;
  private final Outcomes outcomes;
  private final AtomicInteger stuck = new AtomicInteger();

  Runner(Map<String, Tool> tools, Outcomes outcomes) {
    this.tools = tools;
    this.outcomes = outcomes;
  }

  /** How many tools are still running past their timeouts. */
  int stuck() {
    return stuck.get();
  }

  /** Returns by the grant's timeout. */
  void runInTime(Grant grant, Iterable<Header> trace) {
    var result = new CompletableFuture<ObjectNode>();
    var thread = new Thread(() -> result.complete(run(grant)), "tool");
    thread.setDaemon(true); // one that hangs must not keep the process alive
    thread.start();
    ObjectNode outcome =
        result.copy().completeOnTimeout(null, grant.timeoutMs(), TimeUnit.MILLISECONDS).join();
    if (outcome == null) {
      thread.interrupt();
      stuck.incrementAndGet();
      outcome = grant.outcome("unknown").put("error", "The tool was still running at its timeout.");
      result.thenAcceptAsync(
          late -> {
            stuck.decrementAndGet();
            outcomes.report(grant, late, trace);
          });
    }
    outcomes.report(grant, outcome, trace);
  }

  private ObjectNode run(Grant grant) {
    Tool tool = tools.get(grant.action());
    if (tool == null) {
      return grant.outcome("failed").put("error", "The executor has no tool for this action.");
    }
    try {
      JsonNode result = tool.run(grant.args(), grant.idempotencyKey());
      return grant.outcome("succeeded").set("result", result);
    } catch (Tool.Failed failed) {
      return grant.outcome("failed").put("error", failed.getMessage());
    } catch (Exception | Error doubt) {
      // Its message is left out, since it may quote a sensitive argument.
      String error = "The tool threw " + doubt.getClass().getName() + ".";
      LOG.error("{} {}", error, List.of(doubt.getStackTrace()));
      return grant.outcome("unknown").put("error", error);
    }
  }
}
