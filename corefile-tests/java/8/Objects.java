import java.io.InputStream;
import java.lang.ref.PhantomReference;
import java.lang.ref.ReferenceQueue;
import java.lang.ref.SoftReference;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntSupplier;

/** A heap with every shape of object, garbage between them, and objects that only one kind of root holds. */
public class Objects {
    static final int NODES = 40_000;

    static class Base {
        long wide = 0x1122334455667788L;
        String name = "base";
    }

    static class Node extends Base {
        boolean flag;
        byte tiny;
        char letter;
        short small;
        int number;
        float ratio;
        double precise;
        String name;
        Node next;

        Node(int number, Node next) {
            this.flag = number % 2 == 0;
            this.tiny = (byte) number;
            this.letter = (char) (number * 7);
            this.small = (short) -number;
            this.number = number;
            this.ratio = number / 3f;
            this.precise = -number / 7d;
            this.name = number % 5 == 0 ? "\u4e16".concat(Integer.toString(number)) : Integer.toString(number * 31);
            this.next = next;
        }
    }

    static class Garbage {
        long payload;
    }

    static class ByLocal {}
    static class ByCompiledLocal {}
    static class ByDeadSlot {}
    static class ByMonitor {}
    static class ByArgument {}
    static class ByThreadLocal {}
    static class ByJniGlobal {}
    static class ByJniLocal {}
    static class BySoft {}
    static class ByWeak {}
    static class ByPhantom {}

    /** Each of its own loaders defines this again. */
    public static class Plugin implements IntSupplier {
        static final Object[] STATE = {new Plugin()};

        @Override
        public int getAsInt() {
            return STATE.length;
        }
    }

    static class PluginLoader extends ClassLoader {
        Class<?> define() throws Exception {
            byte[] bytes = new byte[1 << 14];
            try (InputStream input = Objects.class.getResourceAsStream("Objects$Plugin.class")) {
                return defineClass("Objects$Plugin", bytes, 0, input.read(bytes));
            }
        }
    }

    /** What a heap dump is compared by. */
    static class Data {
        static final Map<Integer, Node> NODES_BY_NUMBER = new HashMap<>();
        static final List<Object> ARRAYS = new ArrayList<>();
        static long count = -5;
        static double ratio = 2.5;
        static IntSupplier lambda = () -> 7;
    }

    static final List<Object> KEPT = new ArrayList<>();
    static final List<Object> PLUGINS = new ArrayList<>();
    static final ThreadLocal<Object> LOCAL = new ThreadLocal<>();
    static volatile Object sink;

    static native void holdGlobally(Object object);

    static native void holdLocally(Class<?> made, Runnable task);

    static void fill() {
        Node previous = null;
        for (int number = 0; number < NODES; number++) {
            previous = new Node(number, number % 100 == 0 ? null : previous);
            Data.NODES_BY_NUMBER.put(number, previous);
            for (int garbage = 0; garbage < 8; garbage++) {
                sink = new Garbage();
            }
        }
        sink = null;
        for (int length : new int[] {0, 1, 3, 1000, 300_000}) {
            long[] longs = new long[length];
            Arrays.setAll(longs, index -> index * 0x0101010101L);
            Node[] nodes = new Node[length];
            Arrays.setAll(nodes, index -> Data.NODES_BY_NUMBER.get(index * 3));
            char[] letters = new char[Math.min(length, 1000)];
            Arrays.fill(letters, '\u20ac');
            Data.ARRAYS.addAll(Arrays.asList(longs, nodes, letters, new byte[length], new float[3][2], new boolean[5]));
        }
    }

    static int compiled(int rests) throws InterruptedException {
        Object held = new ByCompiledLocal();
        sink = held;
        sink = null;
        return Resting.pause(rests) + held.hashCode();
    }

    static void withArgument(Object argument) throws InterruptedException {
        Resting.pause(1);
    }

    static void roots() throws Exception {
        Resting.paused("t-locals", () -> {
            for (int round = 0; round < 2; round++) {
                Object[] slots = {new ByDeadSlot()};
                Object dead = slots[0];
                sink = dead == null ? slots : null;
            }
            LOCAL.set(new ByThreadLocal());
            withArgument(new ByArgument());
        });
        Resting.paused("t-monitor", () -> {
            Object held = new ByLocal();
            synchronized (new ByMonitor()) {
                Resting.pause(1);
            }
            sink = held;
        });
        Resting.warmed("t-compiled", Objects::compiled);
        Resting.paused("t-jni", () -> holdLocally(ByJniLocal.class, Fixture.unchecked(() -> Resting.pause(1))));
        holdGlobally(new ByJniGlobal());
        KEPT.add(new SoftReference<>(new BySoft()));
    }

    static void loadPlugins() throws Exception {
        for (int loader = 0; loader < 3; loader++) {
            Class<?> plugin = new PluginLoader().define();
            for (int instance = 0; instance < 500; instance++) {
                (loader == 0 ? KEPT : PLUGINS).add(plugin.getConstructor().newInstance());
                // Live neighbours keep a region from being freed whole.
                KEPT.add(new int[instance % 5]);
            }
        }
    }

    static Object answer(String command) throws Exception {
        switch (command) {
            case "gc":
                System.gc();
                break;
            case "drop":
                PLUGINS.clear();
                KEPT.add(new WeakReference<>(new ByWeak()));
                KEPT.add(new PhantomReference<>(new ByPhantom(), new ReferenceQueue<>()));
                break;
            case "churn":
                for (int garbage = 0; garbage < 20_000; garbage++) {
                    sink = new Garbage();
                }
                sink = null;
                break;
            case "age":
                for (int garbage = 0; garbage < 40_000; garbage++) {
                    sink = new byte[10_000];
                }
                sink = null;
                break;
            default:
                throw new IllegalArgumentException(command);
        }
        return "";
    }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        roots();
        fill();
        loadPlugins();
        Fixture.serve(Objects::answer);
    }
}
