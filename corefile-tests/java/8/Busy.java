import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.invoke.MutableCallSite;
import java.lang.reflect.Method;
import java.util.Arrays;

/**
 * Threads that never rest, and whose possible call chains are known.
 *
 * <p>The thread "b-NAME" runs NAME0, which calls only NAME1, and so on. Methods whose names end in an odd number are
 * not inlined. In a thread "b-leafNAME", only the last method calls stubs or native code.
 */
public class Busy {
    static volatile Object sink;
    static volatile long total;
    static final Object LOCK = new Object();
    static final long[] FROM = new long[2000];
    static final long[] TO = new long[2000];
    static final MutableCallSite SITE = new MutableCallSite(MethodHandles.constant(int.class, 0));
    static final MethodHandle CHANGING = SITE.dynamicInvoker();
    static final MethodHandle HANDLE;
    static final Method REFLECTED;
    static final RuntimeException SHARED = new RuntimeException();

    static {
        try {
            HANDLE = MethodHandles.lookup().findStatic(Busy.class, "handle3", MethodType.methodType(int.class, int.class));
            REFLECTED = Busy.class.getDeclaredMethod("handle2", int.class);
        } catch (ReflectiveOperationException error) {
            throw new ExceptionInInitializerError(error);
        }
    }

    interface Caller {
        int call2(int value);
    }

    abstract static class Callee implements Caller {
        abstract int call3(int value);
    }

    static class First extends Callee {
        public int call2(int value) { return CALLEES[value & 3].call3(value) + 1; }
        int call3(int value) { return value + 1; }
    }

    static class Second extends Callee {
        public int call2(int value) { return CALLEES[value & 3].call3(value) + 2; }
        int call3(int value) { return value * 3; }
    }

    static class Third extends Callee {
        public int call2(int value) { return CALLEES[value & 3].call3(value) + 3; }
        int call3(int value) { return value - 7; }
    }

    static final Callee[] CALLEES = {new First(), new Second(), new Third(), new First()};
    static final Caller[] CALLERS = {new Third(), new First(), new Second()};

    static void call0() { for (int round = 0; ; round++) total += call1(round & 0xffff); }
    static int call1(int value) { return CALLERS[value % 3].call2(value); }

    static void allocate0() { for (int round = 0; ; round++) sink = allocate1(round); }
    static Object allocate1(int round) { return new Object[] {allocate2(round), sink instanceof String}; }
    static Object allocate2(int round) { return round % 64 == 0 ? new int[9][9] : allocate3(round); }
    static Object allocate3(int round) { return new StringBuilder().append(round).toString(); }

    static void throw0() { for (int round = 0; ; round++) total += throw1(round); }
    static int throw1(int round) { try { return throw2(round); } catch (RuntimeException caught) { return 1; } }
    static int throw2(int round) { synchronized (FROM) { return throw3(round) + 1; } }
    static int throw3(int round) { return throw4(round) + 1; }
    static int throw4(int round) { return throw5(round % 8 == 0 ? null : TO, round) + 1; }
    static int throw5(long[] array, int round) {
        if (round % 4 == 1) throw SHARED;
        if (round % 64 == 2) throw new IllegalStateException();
        return array.length / (round & 2);
    }

    static void contend0() { for (;;) contend1(); }
    static void contend1() { synchronized (LOCK) { contend2(); } }
    static void contend2() { for (int spin = 0; spin < 20; spin++) total++; }

    static void leafCopy0() { for (;;) leafCopy1(); }
    static void leafCopy1() { System.arraycopy(FROM, 0, TO, 0, FROM.length - (int) (total & 1)); Arrays.fill(TO, 0, 9, 1); }

    static void leafClock0() { for (;;) total += leafClock1(); }
    static long leafClock1() { return System.nanoTime() + System.currentTimeMillis(); }

    static void leafMath0() { for (int round = 0; ; round++) total += leafMath1(round & 0xfff); }
    static long leafMath1(double value) { return (long) (Math.pow(value, 1.3) + Math.sin(value) + Math.log(value) + value % 3.7); }

    static void handle0() throws Throwable { for (int round = 0; ; round++) total += handle1(round); }
    static int handle1(int round) throws Throwable { return round % 16 == 0 ? (Integer) REFLECTED.invoke(null, round) : handle2(round); }
    static int handle2(int round) throws Throwable { return (int) HANDLE.invokeExact(round); }
    static int handle3(int round) { return round + 1; }

    static void recompile0() throws Throwable { for (int round = 0; ; round++) total += recompile1(round); }
    static int recompile1(int round) throws Throwable { return recompile2(round) + (int) CHANGING.invokeExact(); }
    static int recompile2(int round) { return recompile3(round) + 1; }
    static int recompile3(int round) {
        if (round % 20_000 == 0) SITE.setTarget(MethodHandles.constant(int.class, round));
        return round;
    }

    static native void callBack(Runnable task);

    static void jni0() { for (Runnable task = Busy::jni2; ; ) jni1(task); }
    static void jni1(Runnable task) { callBack(task); }
    static void jni2() { total += new Object().hashCode(); }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        for (String name : "call allocate throw contend contend leafCopy leafClock leafMath handle recompile jni".split(" ")) {
            Method root = Busy.class.getDeclaredMethod(name + "0");
            Thread thread = Fixture.start("b-" + name, () -> root.invoke(null));
            Fixture.until(() -> Arrays.stream(thread.getStackTrace()).anyMatch(frame -> frame.getMethodName().equals(root.getName())));
        }
        Fixture.serve();
    }
}
