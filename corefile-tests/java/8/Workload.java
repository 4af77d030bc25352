import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;

/**
 * What the benchmark runs on. The arguments are a shape of heap, a number of objects, and a number of threads.
 *
 * <p>A thread inside measures the pause: the longest time for which it did not get to run.
 */
public class Workload {
    static final int FRAMES = 50;
    static final List<Object> KEPT = new ArrayList<>();
    static volatile long longestGap;

    static class Node {
        Node left;
        Node right;
        long value;
    }

    /** Maps of lists of strings, with about ten objects for each entry. */
    static void collections(long objects) {
        Random random = new Random(1);
        char[] letters = "abcdefghijklmnopqrstuvwxyzabcdefghijklmnopqrstuvwxyz".toCharArray();
        for (long made = 0; made < objects; ) {
            Map<Long, List<String>> map = new HashMap<>();
            for (int entry = 0; entry < 50_000 && made < objects; entry++) {
                int length = 1 + random.nextInt(5);
                List<String> list = new ArrayList<>(length);
                for (int index = 0; index < length; index++) {
                    list.add(new String(letters, 0, 1 + random.nextInt(40)));
                }
                map.put(random.nextLong(), list);
                made += 4 + 2 * length;
            }
            KEPT.add(map);
        }
    }

    /** Objects that point at each other at random. Each is reached from one before it in a shuffled order. */
    static void shuffled(int objects) {
        Random random = new Random(1);
        List<Node> nodes = new ArrayList<>(objects);
        for (int index = 0; index < objects; index++) {
            nodes.add(new Node());
        }
        System.gc();
        Collections.shuffle(nodes, random);
        for (int index = 1; index < objects; index++) {
            Node parent = nodes.get((index - 1) / 2);
            if (index % 2 == 0) parent.left = nodes.get(index); else parent.right = nodes.get(index);
            if (index > objects / 2) nodes.get(index).left = nodes.get(random.nextInt(objects));
        }
        KEPT.add(nodes.get(0));
    }

    static void fill(String shape, long objects) throws Exception {
        switch (shape) {
            case "collections":
                collections(objects);
                break;
            case "shuffled":
                shuffled((int) objects);
                break;
            case "list":
                KEPT.add(new LinkedList<>(Collections.nCopies((int) objects, "")));
                break;
            case "array":
                KEPT.add(Collections.nCopies((int) objects, "").stream().map(text -> new Object()).toArray());
                break;
            case "large-arrays":
                for (Random random = new Random(1); objects > 0; objects--) {
                    long[] array = new long[1000 + random.nextInt(50_000)];
                    java.util.Arrays.setAll(array, index -> index);
                    KEPT.add(array);
                }
                break;
            case "classes":
                for (; objects > 0; objects--) {
                    KEPT.add(new Objects.PluginLoader().define().getConstructor().newInstance());
                }
                break;
            default:
                throw new IllegalArgumentException(shape);
        }
    }

    static int descend(int depth, CountDownLatch arrived) {
        if (depth == 0) {
            for (arrived.countDown(); ; ) {
                LockSupport.park();
            }
        }
        return depth % 2 == 0 ? descend(depth - 1, arrived) + 1 : relay(depth - 1, arrived) + 1;
    }

    static int relay(int depth, CountDownLatch arrived) {
        return descend(Math.max(depth - 1, 0), arrived) + 1;
    }

    static void measurePauses() {
        for (long last = System.nanoTime(); ; ) {
            LockSupport.parkNanos(500_000);
            long now = System.nanoTime();
            longestGap = Math.max(longestGap, now - last);
            last = now;
        }
    }

    public static void main(String[] args) throws Throwable {
        fill(args[0], Long.parseLong(args[1]));
        CountDownLatch arrived = new CountDownLatch(Integer.parseInt(args[2]));
        for (long number = arrived.getCount(); number > 0; number--) {
            Fixture.start("worker-" + number, () -> descend(FRAMES - 6, arrived));
        }
        arrived.await();
        System.gc();
        Fixture.start("pause-meter", Workload::measurePauses);
        Fixture.serve(command -> {
            Thread.sleep(3);
            long gap = longestGap;
            longestGap = 0;
            return gap;
        });
    }
}
