import java.io.InputStream;
import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import java.nio.charset.StandardCharsets;

/** Redefines a class while a thread sleeps in one of its methods. It is its own agent. */
public class Redefined {
    static Instrumentation instrumentation;

    static class Old {
        static void sleep() throws InterruptedException {
            Fixture.rest();
        }
    }

    /** Its name is as long as the other's, so that its class file can be renamed in place. */
    static class New {
        static void sleep() throws InterruptedException {
            String.valueOf("another constant");
            Fixture.rest();
        }
    }

    /** A main class whose name no other test's JVM has. */
    public static class Unique extends Idle {}

    public static void premain(String options, Instrumentation given) {
        instrumentation = given;
    }

    public static void agentmain(String options) {
        System.out.println("agent ".concat(options));
    }

    public static void main(String[] args) throws Throwable {
        Fixture.start("t-before", Thread.State.TIMED_WAITING, () -> Old.sleep());
        byte[] bytes = new byte[1 << 14];
        try (InputStream input = Redefined.class.getResourceAsStream("Redefined$New.class")) {
            String renamed = new String(bytes, 0, input.read(bytes), StandardCharsets.ISO_8859_1).replace("New", "Old");
            instrumentation.redefineClasses(new ClassDefinition(Old.class, renamed.getBytes(StandardCharsets.ISO_8859_1)));
        }
        Fixture.start("t-after", Thread.State.TIMED_WAITING, () -> Old.sleep());
        Fixture.serve();
    }
}
