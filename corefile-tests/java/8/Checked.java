import java.util.concurrent.atomic.AtomicInteger;

/** Computes the same thing again and again, through the JVM's own SIGSEGVs, and counts real-time signals. */
public class Checked {
    static final AtomicInteger ERRORS = new AtomicInteger();

    static native void countSignals();

    static native int signals();

    static long compute() {
        long sum = 0;
        for (int round = 0; round < 2000; round++) {
            int[] array = round % 3 == 0 ? null : new int[round % 17];
            try {
                sum = sum * 31 + array.length + (long) Math.sqrt(round);
            } catch (NullPointerException expected) {
                sum++;
            }
        }
        return sum;
    }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        countSignals();
        long expected = compute();
        Fixture.start("t-checker", () -> {
            for (;;) {
                if (compute() != expected) ERRORS.incrementAndGet();
                Thread.sleep(1);
            }
        });
        Fixture.serve(command -> command.equals("signals") ? signals() : ERRORS.get());
    }
}
