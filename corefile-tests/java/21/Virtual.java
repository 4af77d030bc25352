import static java.lang.Thread.State.BLOCKED;
import static java.lang.Thread.State.TIMED_WAITING;
import static java.lang.Thread.State.WAITING;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** Virtual threads in every state. The second argument names the scene. */
public class Virtual {
    static final boolean PINS_ON_MONITORS = Runtime.version().feature() < 24;
    static final List<Object> KEPT = new ArrayList<>();
    static volatile long total;

    static class OnlyInChunk {
        final int number;

        OnlyInChunk(int number) {
            this.number = number;
        }
    }

    static Thread start(String name, Fixture.Task task) {
        Thread thread = Thread.ofVirtual().name(name).start(Fixture.unchecked(task));
        KEPT.add(thread);
        return thread;
    }

    static Thread start(String name, Thread.State state, Fixture.Task task) throws InterruptedException {
        // The first release has no state for a virtual thread that waits with a time limit.
        boolean hasTimedState = Runtime.version().feature() > 21 || Runtime.version().update() > 1;
        return Fixture.settle(start(name, task), state == TIMED_WAITING && !hasTimedState ? WAITING : state);
    }

    static int descend(int depth, long wide, Fixture.Task bottom) throws Throwable {
        OnlyInChunk held = new OnlyInChunk(depth);
        if (depth == 0) {
            bottom.run();
        } else {
            descend(depth - 1, wide + 1, bottom);
        }
        total += System.identityHashCode(held);
        return held.number;
    }

    static void parkForEver() {
        for (;;) {
            LockSupport.park();
        }
    }

    static void states() throws Throwable {
        start("v-interpreted", WAITING, () -> descend(5, 0, Virtual::parkForEver));
        for (int round = 0; round < 3000; round++) {
            descend(10, 0, () -> {});
        }
        start("v-compiled", TIMED_WAITING, () -> descend(20, 0, Fixture::rest));
        // After a resume only the newest frames are on the carrier. A native callback pins the thread there.
        start("v-resumed", TIMED_WAITING, () -> descend(30, 0, () -> {
            Thread.sleep(1);
            Resting.Callbacks.callBack(Fixture.unchecked(Fixture::rest));
        }));
        ExecutorService executor = Executors.newThreadPerTaskExecutor(Thread.ofVirtual().name("v-task-", 0).factory());
        KEPT.add(executor);
        for (int task = 0; task < 40; task++) {
            executor.execute(Virtual::parkForEver);
        }
        Object lock = new StringBuilder();
        start("v-owner", TIMED_WAITING, () -> {
            synchronized (lock) {
                Fixture.rest();
            }
        });
        start("v-blocked", BLOCKED, () -> Resting.contended(lock));
        start("v-waiting", WAITING, () -> Resting.waitOn(new int[0], 0));
    }

    static void deadlocks() throws Throwable {
        ReentrantLock[] locks = {new ReentrantLock(), new ReentrantLock()};
        Object[] monitors = {new Object(), new Object()};
        CountDownLatch taken = new CountDownLatch(4);
        List<Thread> threads = new ArrayList<>();
        for (int side : new int[] {0, 1}) {
            threads.add(start("v-lock-" + side, () -> Trouble.cross(locks[side], locks[1 - side], taken)));
            threads.add(start("v-monitor-" + side, () -> Trouble.cross(monitors[side], monitors[1 - side], taken)));
        }
        taken.await();
        Fixture.until(() -> locks[0].hasQueuedThreads() && locks[1].hasQueuedThreads());
        for (int index = 0; index < 4; index++) {
            Fixture.settle(threads.get(index), index % 2 == 0 ? WAITING : BLOCKED);
        }
    }

    static void pinned() throws Throwable {
        ReentrantLock lock = new ReentrantLock();
        Thread owner = start("v-owner", WAITING, () -> {
            lock.lock();
            LockSupport.park();
            lock.unlock();
        });
        for (int carrier = 0; carrier < Integer.getInteger("jdk.virtualThreadScheduler.parallelism"); carrier++) {
            Runnable locker = lock::lock;
            start("v-pinned-" + carrier, WAITING, () -> {
                Object own = new Object();
                synchronized (own) {
                    if (PINS_ON_MONITORS) locker.run();
                }
                Pinning.run(locker);
            });
        }
        LockSupport.unpark(owner);
    }

    /** Unlike the other native method that calls back, this one takes no lock. */
    static class Pinning {
        static void run(Runnable task) {
            Busy.callBack(task);
        }
    }

    static void yield0() { for (int round = 0; ; round++) total += yield1(round); }
    static int yield1(int round) { return yield2(round) + 1; }
    static int yield2(int round) { return yield3(round) + 1; }
    static int yield3(int round) { if (round % 50 == 0) Thread.yield(); return round; }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        switch (args[1]) {
            case "states" -> states();
            case "deadlocks" -> deadlocks();
            case "pinned" -> pinned();
            case "busy" -> List.of(1, 2, 3).forEach(number -> start("b-yield", Virtual::yield0));
            default -> {
                ExecutorService executor = Executors.newVirtualThreadPerTaskExecutor();
                CountDownLatch parked = new CountDownLatch(Integer.parseInt(args[1]));
                KEPT.add(executor);
                for (long left = parked.getCount(); left > 0; left--) {
                    executor.execute(Fixture.unchecked(() -> descend(4, 0, () -> {
                        parked.countDown();
                        parkForEver();
                    })));
                }
                parked.await();
            }
        }
        Fixture.serve(command -> {
            System.gc();
            return "";
        });
    }
}
