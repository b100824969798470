package example;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Runs look-ups as they come, with a reader of its own, so that none waits behind an action.
 *
 * <p>A look-up has no effect, so it needs no commit or join, and may run again after a restart.
 */
final class LookUps implements AutoCloseable {
  private static final int AT_ONCE = 8;
  private static final Duration POLL = Duration.ofMillis(100);

  private record Assignment(Set<TopicPartition> all, Map<TopicPartition, Long> starts) {}

  private final GrantReader grants;
  private final Runner runner;
  private final Outcomes outcomes;
  private final Queue<Assignment> assignments = new ConcurrentLinkedQueue<>();
  private final Map<TopicPartition, PartitionState> states = new HashMap<>();
  private final Lookahead lookahead;
  private final Semaphore slots = new Semaphore(AT_ONCE);
  private final CompletableFuture<Void> reading;
  private volatile boolean stopping;

  LookUps(
      String name, Key key, Properties kafka, GrantReader grants, Runner runner, Outcomes outcomes) {
    this.grants = grants;
    this.runner = runner;
    this.outcomes = outcomes;
    lookahead = new Lookahead(name, key, kafka, states, outcomes::nowMs);
    var settings = new Properties();
    settings.putAll(kafka);
    settings.keySet().removeIf(setting -> setting.toString().startsWith("group."));
    settings.put("isolation.level", "read_committed");
    settings.put("enable.auto.commit", "false");
    settings.put("allow.auto.create.topics", "false");
    settings.put("auto.offset.reset", "earliest");
    reading = CompletableFuture.runAsync(() -> read(settings), work -> new Thread(work, "look-ups").start());
  }

  /** From now on it reads {@code all}, and those in {@code starts} from there. */
  void follow(Set<TopicPartition> all, Map<TopicPartition, Long> starts) {
    assignments.add(new Assignment(Set.copyOf(all), starts));
  }

  /** Throws what has ended the reader, if anything has. */
  void check() {
    reading.getNow(null);
  }

  private void read(Properties settings) {
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes); lookahead) {
      while (!stopping) {
        for (Assignment next; (next = assignments.poll()) != null; ) {
          consumer.assign(next.all);
          states.keySet().retainAll(next.all);
          for (var start : next.starts.entrySet()) {
            states.put(start.getKey(), new PartitionState(start.getValue()));
            consumer.seek(start.getKey(), start.getValue());
            lookahead.follow(start.getKey());
          }
        }
        if (consumer.assignment().isEmpty()) {
          Thread.sleep(POLL.toMillis());
        } else {
          consumer.poll(POLL).forEach(this::handle);
          lookahead.keepUp();
        }
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private void handle(ConsumerRecord<byte[], byte[]> record) {
    Grant grant;
    try {
      grant = grants.read(record, outside -> outside.has("fact"));
    } catch (GrantReader.Refused refused) {
      return; // the main reader logs it
    }
    var partition = new TopicPartition(record.topic(), record.partition());
    // The processor has given up on one that has expired, so that needs no report.
    if (grant == null || !isLive(grant) || !states.get(partition).firstSight(grant, record.offset())) {
      return;
    }
    slots.acquireUninterruptibly();
    lookahead.catchUp(partition);
    PartitionState.Recall recall = states.get(partition).recallOf(grant);
    Iterable<Header> trace = record.headers().headers("traceparent");
    new Thread(() -> answer(grant, recall, trace), "look-up").start();
  }

  private void answer(Grant grant, PartitionState.Recall recall, Iterable<Header> trace) {
    try {
      if (recall != null) {
        outcomes.report(grant, grant.outcome("expired").put("error", recall.reason()), trace);
      } else if (isLive(grant)) {
        runner.runInTime(grant, trace);
      }
    } finally {
      slots.release();
    }
  }

  private boolean isLive(Grant grant) {
    return outcomes.nowMs() < grant.expiresMs();
  }

  /** Answers those that it has started. */
  @Override
  public void close() {
    stopping = true;
    reading.exceptionally(alreadyThrown -> null).join();
    try {
      slots.tryAcquire(AT_ONCE, 10, TimeUnit.SECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
