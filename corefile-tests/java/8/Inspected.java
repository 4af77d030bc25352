import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

/** Values of every kind, a leak, and frames with locals. */
public class Inspected {
    static final Inspected INSTANCE = new Inspected();

    static class Session {
        final String user;
        Session next;

        Session(String user) {
            this.user = user;
        }
    }

    interface Listener {}

    static class Leaked implements Listener {}

    static final List<Listener> LISTENERS = new ArrayList<>();
    static final List<Object> PLUGINS = new ArrayList<>();
    static final Map<String, Double> SPARSE = new IdentityHashMap<>(1000);
    static final Object[] BUFFERS = {new long[100_000], new long[100_000]};
    static final List<Object> CACHE = new ArrayList<>();
    static final List<Object> BACKLOG = new ArrayList<>();
    static final Listener CURRENT = new Leaked();

    static class Request {}

    static class Point {
        int x;
        long y;
    }

    final Inspected self = this;
    final String text = "caf\u00e9 \u4e16\n";
    final Object[] boxes = {7, 8L, 2.5, 'c', true, null, TimeUnit.DAYS, String.class};
    final int[] numbers = {1, 2, 3};
    final List<String> list = new ArrayList<>(Arrays.asList("a", "b"));
    final Map<String, Object> map = new HashMap<>();
    final Object[] collections = {
        new LinkedList<>(list), new HashSet<>(list), Collections.unmodifiableList(list),
        new TreeMap<>(pairs()), new LinkedHashMap<>(pairs()), new ConcurrentHashMap<>(pairs()),
    };

    static Map<Integer, String> pairs() {
        Map<Integer, String> pairs = new LinkedHashMap<>();
        pairs.put(1, "a");
        pairs.put(2, "b");
        return pairs;
    }

    static long compute(int count, long wide, double ratio, String name, int rests) throws InterruptedException {
        Point point = new Point();
        point.x = count;
        point.y = wide + 1;
        return Resting.pause(rests) + count + wide + (long) ratio + name.length() + point.x + point.y;
    }

    static void leak() throws Exception {
        Session first = new Session("first");
        Session last = first;
        for (int number = 0; number < 1000; number++) {
            last = last.next = new Session(Integer.toString(number));
        }
        INSTANCE.map.put("sessions", first);
        for (int number = 0; number < 9; number++) {
            LISTENERS.add(new Leaked());
            SPARSE.put("key-" + number, number * 1e7);
        }
        PLUGINS.add(new Objects.PluginLoader().define());
        PLUGINS.add(new Objects.PluginLoader().define());
    }

    public static void main(String[] args) throws Throwable {
        leak();
        Resting.paused("t-interpreted", () -> compute(3, 1L << 40, 0.5, "name", 1));
        Resting.warmed("t-compiled", rests -> compute(3, 1L << 40, 0.5, "name", rests));
        Object[] inUse = {LISTENERS.get(0), LISTENERS.get(1)};
        List<Object> local = new ArrayList<>();
        for (int number = 0; number < 10_000; number++) {
            (number < 1000 ? CACHE : number < 4000 ? BACKLOG : local).add(new Request());
        }
        Fixture.serve(command -> inUse.length + local.size());
    }
}
