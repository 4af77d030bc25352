import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.function.BooleanSupplier;

/** The handshake with the test, and helpers that bring threads to a known state. */
final class Fixture {
    interface Task {
        void run() throws Throwable;
    }

    interface Commands {
        Object answer(String command) throws Throwable;
    }

    private Fixture() {}

    static Runnable unchecked(Task task) {
        return () -> {
            try {
                task.run();
            } catch (Throwable error) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        };
    }

    static Thread start(String name, Task task) {
        Thread thread = new Thread(null, unchecked(task), name, name.contains("deep") ? 64 << 20 : 0);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    /** Starts a thread and returns once it stays in the state. */
    static Thread start(String name, Thread.State state, Task task) throws InterruptedException {
        return settle(start(name, task), state);
    }

    static Thread settle(Thread thread, Thread.State state) throws InterruptedException {
        // A thread passes through these states for a moment while it loads classes or waits for the compiler.
        for (int inARow = 0; inARow < 5; Thread.sleep(1)) {
            inARow = thread.getState() == state ? inARow + 1 : 0;
        }
        return thread;
    }

    static void until(BooleanSupplier condition) throws InterruptedException {
        while (!condition.getAsBoolean()) {
            Thread.sleep(1);
        }
    }

    static void rest() throws InterruptedException {
        Thread.sleep(Long.MAX_VALUE);
    }

    /** Says that the program is ready, and answers each line of input until that ends. */
    static void serve(Commands commands) throws Throwable {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String command; (command = input.readLine()) != null; ) {
            Object answer = command.equals("ping") ? "" : commands.answer(command);
            System.out.println("done ".concat(String.valueOf(answer)));
        }
        Runtime.getRuntime().halt(0);
    }

    static void serve() throws Throwable {
        serve(command -> "");
    }
}
