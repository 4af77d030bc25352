import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.Serializable;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.LockSupport;

/** A program at rest with one of everything that a debugger shows. */
public class Debugged {
    interface Named {
        String PREFIX = "named";

        default String name() {
            return PREFIX;
        }
    }

    abstract static class Base implements Named {
        byte small = -3;
        long hidden = 1L << 40;
        Object link;

        abstract int size();

        native void outside();
    }

    /** Its fields are declared in another order than the JVM lays them out. */
    static final class Mixed extends Base implements Serializable {
        boolean flag;
        Object other;
        double ratio;
        char letter;
        long hidden;
        short brief;
        float part;
        int count;

        Mixed(int seed) {
            flag = seed > 0;
            ratio = seed / 8.0;
            letter = (char) ('a' + seed);
            hidden = -seed * 10_000_000_000L;
            brief = (short) -seed;
            part = seed / 4f;
            count = seed * 3;
        }

        int size() {
            return (int) (small + super.hidden + (flag ? 1 : 0) + ratio + letter + hidden + brief + part + count);
        }
    }

    protected static class Box<T extends Comparable<T>> {
        T content;

        Box(T content) {
            this.content = content;
        }

        <U extends List<T>> U into(U list) {
            List<T> same = list;
            same.add(content);
            return list;
        }
    }

    static final class Link {
        final int number;
        Link next;

        Link(int number, Link next) {
            this.number = number;
            this.next = next;
        }
    }

    static class Broken {
        static final int VALUE = Integer.parseInt("no number");
    }

    static final class Definer extends ClassLoader {
        /** Defines an empty class with the attribute that compilers of other languages add. */
        Class<?> defineMapped() throws IOException {
            ByteArrayOutputStream bytes = new ByteArrayOutputStream();
            DataOutputStream file = new DataOutputStream(bytes);
            file.writeLong(0xcafebabe_0000_0034L);
            file.writeShort(6);
            for (String text : new String[] {"DebuggedMapped", "java/lang/Object", "SourceDebugExtension"}) {
                file.write(1);
                file.writeUTF(text);
            }
            file.write(new byte[] {7, 0, 1, 7, 0, 2});
            // The flags, the class and its superclass, no members, and one attribute with the top half of its length.
            for (int value : new int[] {0x21, 4, 5, 0, 0, 0, 1, 3, 0}) {
                file.writeShort(value);
            }
            file.writeUTF("mapped é");
            return defineClass(null, bytes.toByteArray(), 0, bytes.size());
        }
    }

    enum Colour { RED, GREEN }

    static final Object HELD = new StringBuilder("held"), AWAITED = new int[] {1}, SHARED = new Link(0, null);
    static final Object[] VALUES = {
        "plain", "é\u0000€\uD83D\uDE00", "", new boolean[] {true, false}, new byte[] {-1, 2}, new char[] {'x', '€'},
        new short[] {-2}, new int[0], new long[] {Long.MIN_VALUE}, new float[] {Float.NaN, 1.5f}, new double[] {-0.25},
        new String[][] {{"a", null}, null}, int.class, void.class, Named.class, int[].class, Colour.GREEN, null,
        new Box<>("boxed"), new Box<>(7), new Mixed(2), SHARED,
    };
    static final List<Thread> idle = new ArrayList<>();
    static ClassLoader loader;
    static Object foreign;
    static Class<?> mapped;
    static volatile boolean isWarm;
    static int sink;

    final Object field = SHARED;

    static void pause() throws InterruptedException {
        if (isWarm) {
            Fixture.rest();
        }
    }

    synchronized void interpreted(int number, long wide, String text) throws InterruptedException {
        {
            int outOfScope = number + 1;
            sink = outOfScope;
        }
        double ratio = number / 2.0;
        float part = 0.5f;
        boolean flag = true;
        char letter = 'é';
        byte small = -1;
        short brief = -300;
        Object nothing = null;
        long[] array = {wide};
        synchronized (HELD) {
            synchronized (HELD) {
                Fixture.rest();
            }
        }
    }

    /** All but one variable are used after the pause, so that the compiler keeps them. */
    int compiled(int seed, long wide, double ratio, float part, String text) throws InterruptedException {
        int dropped = seed + 1;
        long constant = 0x1234_5678_9abcL;
        double fraction = -2.75;
        Mixed mixed = new Mixed(seed);
        mixed.link = text;
        mixed.other = new Link(1, new Link(2, new Link(3, new Link(seed, null))));
        long[] longs = {wide, 5, -wide};
        byte[] bytes = {(byte) seed, -2};
        Object[] objects = {text, mixed};
        String copy = new String(text);
        int result = inlined(mixed, seed * 2);
        return result + seed + (int) (wide + ratio + part + constant + fraction + longs[0] + longs[1] + longs[2])
            + bytes[0] + bytes[1] + text.length() + copy.length() + mixed.size() + (objects[0] == field ? 1 : 0);
    }

    static int inlined(Mixed same, int twice) throws InterruptedException {
        pause();
        return same.count + twice;
    }

    public static void main(String[] arguments) throws Throwable {
        for (int round = 0; round < 30_000; round++) {
            sink += new Debugged().compiled(1 + round % 9, round, round, round, "warm");
        }
        isWarm = true;
        Fixture.start("t-compiled", Thread.State.TIMED_WAITING,
            () -> new Debugged().compiled(7, 1L << 35, 0.125, 2.5f, "text"));
        Fixture.start("t-interpreted", Thread.State.TIMED_WAITING, () -> new Debugged().interpreted(41, -1L << 33, "é"));
        Fixture.start("t-blocked", Thread.State.BLOCKED, () -> {
            synchronized (HELD) {
                sink++;
            }
        });
        Fixture.start("t-waiting", Thread.State.WAITING, () -> {
            synchronized (Debugged.class) {
                synchronized (AWAITED) {
                    AWAITED.wait();
                }
            }
        });
        Thread parked = new Thread(new ThreadGroup(new ThreadGroup("outer"), "inner"), () -> {
            while (true) {
                LockSupport.park();
            }
        }, "t-parked");
        parked.start();
        Fixture.settle(parked, Thread.State.WAITING);
        idle.add(new Thread("unstarted"));
        idle.add(Fixture.start("ended", Thread.State.TERMINATED, () -> {}));
        try {
            sink = Broken.VALUE;
        } catch (ExceptionInInitializerError expected) {
            sink = 0;
        }
        loader = new URLClassLoader(new URL[] {Debugged.class.getProtectionDomain().getCodeSource().getLocation()}, null);
        foreign = loader.loadClass("Debugged$Colour").getEnumConstants()[0];
        mapped = Class.forName("DebuggedMapped", true, new Definer().defineMapped().getClassLoader());
        Fixture.serve();
    }
}
