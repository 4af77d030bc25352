import java.lang.reflect.Method;
import java.util.concurrent.locks.LockSupport;

/** Threads for an agent or a debugger to watch. The test's agent traces those whose names say so. */
public class Watched {
    static volatile int steps;

    static void step() {
        steps++;
        steps++;
    }

    public static void main(String[] args) throws Throwable {
        Fixture.start("traced\u001b", Thread.State.TIMED_WAITING, Fixture::rest);
        Fixture.start("free", Thread.State.TIMED_WAITING, Fixture::rest);
        Fixture.serve(command -> {
            if (command.equals("step")) {
                Fixture.start("stepped", Watched::step);
            } else {
                Class<?> builder = Class.forName("java.lang.Thread$Builder");
                Object virtual = Thread.class.getMethod("ofVirtual").invoke(null);
                builder.getMethod("name", String.class).invoke(virtual, command);
                Method start = builder.getMethod("start", Runnable.class);
                Fixture.settle((Thread) start.invoke(virtual, (Runnable) LockSupport::park), Thread.State.WAITING);
            }
            return "";
        });
    }
}
