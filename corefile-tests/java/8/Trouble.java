import static java.lang.Thread.State.BLOCKED;
import static java.lang.Thread.State.TIMED_WAITING;
import static java.lang.Thread.State.WAITING;

import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/** Each command gets the JVM into one kind of trouble. */
public class Trouble {
    static final List<Object> KEPT = new ArrayList<>();
    static final CountDownLatch INITIALIZING = new CountDownLatch(2);
    static volatile long total;
    static volatile Object sink;

    static class Leaked {
        final long[] payload = new long[100];
    }

    static class Left {
        static {
            meet(INITIALIZING);
            Right.touch();
        }

        static void touch() {}
    }

    static class Right {
        static {
            meet(INITIALIZING);
            Left.touch();
        }

        static void touch() {}
    }

    static class Finalizable {
        @Override
        @SuppressWarnings({"deprecation", "removal"})
        protected void finalize() throws InterruptedException {
            Fixture.rest();
        }
    }

    static native void crash();

    static native void scatter();

    static native void resetQuit();

    static native void sleepUninterruptibly(int seconds);

    static void meet(CountDownLatch latch) {
        latch.countDown();
        Fixture.unchecked(latch::await).run();
    }

    static void holding(Object lock, Fixture.Task task) throws Throwable {
        if (lock instanceof Lock) {
            ((Lock) lock).lock();
            task.run();
        } else {
            synchronized (lock) {
                task.run();
            }
        }
    }

    static void cross(Object first, Object second, CountDownLatch taken) throws Throwable {
        holding(first, () -> {
            meet(taken);
            holding(second, () -> {});
        });
    }

    static void deadlock(String name, Object... locks) throws InterruptedException {
        CountDownLatch taken = new CountDownLatch(locks.length);
        List<Thread> threads = new ArrayList<>();
        for (int index = 0; index < locks.length; index++) {
            Object first = locks[index];
            Object second = locks[(index + 1) % locks.length];
            threads.add(Fixture.start(name + index, () -> cross(first, second, taken)));
        }
        taken.await();
        for (int index = 0; index < locks.length; index++) {
            Object second = locks[(index + 1) % locks.length];
            Fixture.until(() -> !(second instanceof Lock) || ((ReentrantLock) second).hasQueuedThreads());
            Fixture.settle(threads.get(index), second instanceof Lock ? WAITING : BLOCKED);
        }
    }

    static long countedLoop(int rounds) {
        long sum = 0;
        for (int outer = 0; outer < rounds; outer++) {
            for (int inner = 0; inner < rounds; inner++) {
                sum = sum * 31 + (inner ^ outer);
            }
        }
        return sum;
    }

    static void blockSafepoint() throws InterruptedException {
        for (int round = 0; round < 20_000; round++) {
            total += countedLoop(10);
        }
        Fixture.start("t-loop", () -> total += countedLoop(Integer.MAX_VALUE - 1));
        // The test sends the next command once it has seen the loop run.
    }

    static void spin() {
        for (;;) {
            total++;
        }
    }

    static void leak(double share) {
        Runtime runtime = Runtime.getRuntime();
        for (long count = (long) (runtime.maxMemory() * share / 840); count > 0; count--) {
            KEPT.add(new Leaked());
        }
        System.gc();
    }

    static void starve(ExecutorService pool, int tasks, int waiting) throws InterruptedException {
        Semaphore connections = new Semaphore(0);
        for (int task = 0; task < tasks; task++) {
            pool.execute(Fixture.unchecked(() -> connections.acquire()));
        }
        Fixture.until(() -> connections.getQueueLength() == waiting);
    }

    static void fillMetaspace() throws Exception {
        try {
            for (;;) {
                KEPT.add(new Objects.PluginLoader().define());
            }
        } catch (OutOfMemoryError full) {
            System.gc();
        }
    }

    static void collectAllTheTime(Runnable collect) {
        for (int number = 0; number < 100_000; number++) {
            KEPT.add(new Objects.Garbage());
        }
        Fixture.start("t-collector", () -> {
            for (;;) {
                collect.run();
            }
        });
    }

    static void copyAllTheTime() {
        // Each young collection has much to copy, since this keeps the last few megabytes alive.
        Object[] recent = new Object[200_000];
        AtomicInteger next = new AtomicInteger();
        collectAllTheTime(() -> recent[next.updateAndGet(index -> (index + 1) % recent.length)] = new int[next.get() % 7]);
    }

    static Object answer(String command) throws Throwable {
        Object lock = new Object();
        switch (command) {
            case "deadlock":
                deadlock("t-monitor-", new Object(), Trouble.class);
                deadlock("t-lock-", new ReentrantLock(), new ReentrantLock());
                deadlock("t-mixed-", new Object(), new ReentrantLock(), new int[0]);
                break;
            case "class-init":
                Fixture.start("t-left", () -> Left.touch());
                Fixture.start("t-right", () -> Right.touch());
                INITIALIZING.await();
                break;
            case "loop":
                blockSafepoint();
                break;
            case "gc":
                System.gc();
                break;
            case "contention":
                Fixture.start("t-owner", TIMED_WAITING, () -> holding(lock, Fixture::rest));
                for (char name = 'a'; name < 'g'; name++) {
                    Fixture.start("t-waiter-" + name, BLOCKED, () -> holding(lock, () -> {}));
                }
                break;
            case "pool":
                ReentrantLock shared = new ReentrantLock();
                Fixture.start("t-owner", TIMED_WAITING, () -> holding(shared, Fixture::rest));
                ExecutorService pool = Executors.newFixedThreadPool(4);
                for (int task = 0; task < 8; task++) {
                    pool.execute(shared::lock);
                }
                Fixture.until(() -> shared.getQueueLength() == 4);
                break;
            case "starved-pool":
                starve(Executors.newFixedThreadPool(6), 10, 6);
                break;
            case "slow-tasks":
                starve(Executors.newFixedThreadPool(6), 3, 3);
                break;
            case "large-leak":
                // Each takes two regions of 1 MB.
                while (KEPT.size() < 28) {
                    KEPT.add(new byte[1_100_000]);
                }
                System.gc();
                break;
            case "survivors":
                System.gc();
                while (KEPT.size() < 100) {
                    KEPT.add(new Leaked());
                }
                for (WeakReference<Object> sign = new WeakReference<>(new Object()); sign.get() != null; ) {
                    sink = new byte[1000];
                }
                break;
            case "exhaust":
                Fixture.start("t-hog", () -> leak(2)).join();
                break;
            case "idle-pool":
                ExecutorService idle = Executors.newFixedThreadPool(8);
                CountDownLatch never = new CountDownLatch(1);
                for (int task = 0; task < 8; task++) {
                    idle.submit(() -> {}).get();
                    Fixture.start("t-latch-" + task, WAITING, never::await);
                }
                KEPT.add(idle);
                break;
            case "spin":
                Fixture.start("t-spinner", Trouble::spin);
                break;
            case "leak":
                leak(0.86);
                break;
            case "metaspace":
                fillMetaspace();
                break;
            case "full-collections":
                collectAllTheTime(System::gc);
                break;
            case "young-collections":
                copyAllTheTime();
                break;
            case "large-arrays":
                collectAllTheTime(() -> sink = new byte[(int) (total++ % 9 * 400_000)]);
                break;
            case "finalizers":
                for (int number = 0; number < 8; number++) {
                    sink = new Finalizable();
                }
                sink = null;
                System.gc();
                break;
            case "churn-threads":
                Fixture.start("t-starter", () -> {
                    for (;;) {
                        Fixture.start("short-lived", () -> total++).join();
                    }
                });
                break;
            case "uninterruptible":
                Fixture.start("t-stuck", () -> sleepUninterruptibly(4));
                break;
            case "scatter":
                scatter();
                break;
            case "reset-quit":
                resetQuit();
                break;
            case "crash":
                Fixture.start("t-crasher", () -> crash()).join();
                break;
            default:
                throw new IllegalArgumentException(command);
        }
        return "";
    }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        Fixture.serve(Trouble::answer);
    }
}
