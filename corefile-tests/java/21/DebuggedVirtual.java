import java.util.concurrent.locks.LockSupport;

/** Virtual threads at rest: one off its carrier, and one that a class initialiser pins to its carrier. */
public class DebuggedVirtual {
    static final Object HELD = new StringBuilder("held");

    static class Pinning {
        static {
            synchronized (HELD) {
                park("pinned", 2);
            }
        }
    }

    static void park(String text, long number) {
        int[] array = {text.length()};
        while (true) {
            LockSupport.park();
        }
    }

    public static void main(String[] arguments) throws Throwable {
        Fixture.settle(Thread.ofVirtual().name("t-unmounted").start(() -> park("free", 1)), Thread.State.WAITING);
        Fixture.settle(Thread.ofVirtual().name("t-pinned").start(() -> new Pinning()), Thread.State.WAITING);
        Fixture.serve();
    }
}
