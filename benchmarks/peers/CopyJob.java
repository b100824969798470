import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** Copies every input to each output, exactly once. Arguments: BROKER STATE_DIRECTORY INPUT OUTPUT... */
public class CopyJob {
    public static void main(String[] args) {
        var settings = new Properties();
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, args[1]);
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, args[2] + "-copy");
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        // The default of 16 KiB would cost it throughput that the other contenders, with this size, do not lose.
        settings.put(StreamsConfig.producerPrefix("batch.size"), 512 * 1024);

        var builder = new StreamsBuilder();
        var inputs = builder.stream(args[2], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()));
        for (int i = 3; i < args.length; i++) {
            inputs.to(args[i], Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
        }
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.RUNNING) System.out.println("copying");
            if (state == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        streams.start();
    }
}
