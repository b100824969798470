import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topic settings one at a time, as a managed Kafka does. The topic's name selects further rules. */
public class TopicRules implements CreateTopicPolicy {
  public void validate(RequestMetadata topic) {
    Map<String, String> settings = topic.configs();
    if (topic.topic().startsWith("__")) return;
    if (settings.containsKey("unclean.leader.election.enable"))
      throw new PolicyViolationException("Config property 'unclean.leader.election.enable' cannot be set.");
    if (Long.parseLong(settings.getOrDefault("max.message.bytes", "0")) > 1_000_000)
      throw new PolicyViolationException("max.message.bytes must be at most 1000000.");
    if (topic.topic().startsWith("vague.") && settings.containsKey("message.timestamp.type"))
      throw new PolicyViolationException("Not allowed.");
    if (topic.topic().startsWith("basic.") && "compact".equals(settings.get("cleanup.policy")))
      throw new PolicyViolationException("cleanup.policy must be delete.");
  }

  public void configure(Map<String, ?> ignored) {}

  public void close() {}
}
