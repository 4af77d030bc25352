import static java.lang.Thread.State.BLOCKED;
import static java.lang.Thread.State.TIMED_WAITING;
import static java.lang.Thread.State.WAITING;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Proxy;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/** Threads at rest in every kind of frame, with every kind of lock. Their names start with "t-". */
public class Resting {
    static final int WARM_UP = 30_000;
    static final Object HELD = new Object();
    static final ReentrantLock LOCK = new ReentrantLock();
    static final ReentrantReadWriteLock READ_WRITE = new ReentrantReadWriteLock();
    static volatile int entered;

    static class Shape {
        int sides() {
            return 3;
        }
    }

    static class Square extends Shape {
        @Override
        int sides() {
            return 4;
        }
    }

    static class Point {
        int x;
    }

    static class Slow {
        static {
            Fixture.unchecked(Fixture::rest).run();
        }

        static void touch() {}
    }

    /** The compilers are told not to inline this, so that its callers stay compiled while it sleeps. */
    public static int pause(int rests) throws InterruptedException {
        if (rests != 0) {
            entered++;
            Fixture.rest();
        }
        return 1;
    }

    static int inner(Object lock, int rests) throws InterruptedException {
        synchronized (lock) {
            return pause(rests) + 1;
        }
    }

    static int outer(Object first, Object second, int rests) throws InterruptedException {
        synchronized (first) {
            return inner(second, rests) + 1;
        }
    }

    static int deoptimized(Shape shape, Object lock, int rests) throws InterruptedException {
        return shape.sides() + inner(lock, rests) + shape.sides();
    }

    static int eliminated(int rests) throws InterruptedException {
        Point point = new Point();
        synchronized (point) {
            point.x = rests;
            return pause(rests) + point.x;
        }
    }

    static int contended(Object lock) {
        synchronized (lock) {
            return lock.getClass() == Object.class ? 1 : 0;
        }
    }

    static int recurse(int depth) throws InterruptedException {
        return depth == 0 ? pause(1) : recurse(depth - 1) + 1;
    }

    static synchronized void lockedClass() throws InterruptedException {
        pause(1);
    }

    synchronized native void sleepInNative();

    static class Natives {
        static synchronized native void sleepInStaticNative();
    }

    interface Warmed {
        void run(int rests) throws Exception;
    }

    static void paused(String name, Fixture.Task task) throws InterruptedException {
        int before = entered;
        Thread thread = Fixture.start(name, task);
        Fixture.until(() -> entered > before);
        Fixture.settle(thread, TIMED_WAITING);
    }

    static void warmed(String name, Warmed task) throws InterruptedException {
        paused(name, () -> {
            for (int round = 0; round <= WARM_UP; round++) {
                task.run(round / WARM_UP);
            }
        });
    }

    static void inNative(String name, String method, Fixture.Task task) throws InterruptedException {
        Thread thread = Fixture.start(name, task);
        Fixture.until(() -> isInNative(method));
        Fixture.settle(thread, Thread.State.RUNNABLE);
    }

    static native boolean isInNative(String method);

    static void waitOn(Object lock, long millis) throws InterruptedException {
        synchronized (lock) {
            lock.wait(millis);
        }
    }

    static void locks() throws Exception {
        paused("t-owner", () -> {
            LOCK.lock();
            READ_WRITE.writeLock().lock();
            outer(HELD, HELD, 1);
        });
        Fixture.start("t-blocked", BLOCKED, () -> contended(HELD));
        Fixture.start("t-blocked-compiled", BLOCKED, () -> {
            Object own = new Object();
            for (int round = 0; round <= WARM_UP; round++) {
                contended(round < WARM_UP ? own : HELD);
            }
        });
        Fixture.start("t-parked", WAITING, LOCK::lock);
        Fixture.start("t-reader", WAITING, () -> READ_WRITE.readLock().lock());
        Fixture.start("t-latch", WAITING, () -> new CountDownLatch(1).await());
        Fixture.start("t-parked-timed", TIMED_WAITING, () -> LockSupport.parkNanos(Long.MAX_VALUE / 2));
        Fixture.start("t-waiting", WAITING, () -> waitOn(new int[0], 0));
        Fixture.start("t-waiting-timed", TIMED_WAITING, () -> waitOn(new Object(), 1L << 40));
        Object notified = new Object();
        Thread waiter = Fixture.start("t-relocking", WAITING, () -> waitOn(notified, 0));
        paused("t-notifier", () -> {
            synchronized (notified) {
                notified.notifyAll();
                pause(1);
            }
        });
        Fixture.settle(waiter, BLOCKED);
        paused("t-class-lock", Resting::lockedClass);
        Fixture.start("t-initializer", TIMED_WAITING, () -> Slow.touch());
        CountDownLatch about = new CountDownLatch(1);
        Fixture.start("t-awaits-initializer", () -> {
            about.countDown();
            Slow.touch();
        });
        about.await();
    }

    static void calls() throws Exception {
        paused("t-reflection", () -> Resting.class.getMethod("pause", int.class).invoke(null, 1));
        paused("t-method-handle", () -> MethodHandles.lookup()
                .findStatic(Resting.class, "pause", MethodType.methodType(int.class, int.class))
                .invokeWithArguments(1));
        paused("t-proxy", () -> ((Runnable) Proxy.newProxyInstance(
                Resting.class.getClassLoader(), new Class<?>[] {Runnable.class}, (proxy, method, args) -> pause(1))).run());
        paused("t-deep", () -> recurse(10_000));
        paused("t-\"quoted\"", () -> pause(1));
        paused("odd \u00e9\u4e16\u754c", () -> pause(1));
        paused("odd\n\u001b[2J\u009bname", () -> pause(1));
        inNative("t-native", "instance", () -> new Resting().sleepInNative());
        inNative("t-native-static", "static", () -> Natives.sleepInStaticNative());
        paused("t-native-callback", () -> Callbacks.callBack(Fixture.unchecked(() -> pause(1))));
    }

    static class Callbacks {
        static synchronized native void callBack(Runnable task);
    }

    static void compiled() throws Exception {
        Object first = new Object();
        Object second = new StringBuilder();
        warmed("t-inlined", rests -> outer(first, second, rests));
        warmed("t-eliminated", Resting::eliminated);
        Shape shape = new Shape();
        Object third = new Object();
        warmed("t-deoptimized", rests -> deoptimized(shape, third, rests));
        Class.forName("Resting$Square").getDeclaredConstructor().newInstance();
    }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        locks();
        calls();
        compiled();
        Fixture.serve(command -> {
            System.gc();
            return "";
        });
    }
}
