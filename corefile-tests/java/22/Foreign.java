import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;

/** A thread that sleeps in a comparator that qsort has called, and one that sorts all the time. */
public class Foreign {
    static final Linker LINKER = Linker.nativeLinker();
    static final MethodHandle QSORT = LINKER.downcallHandle(
            LINKER.defaultLookup().find("qsort").orElseThrow(), FunctionDescriptor.ofVoid(ADDRESS, JAVA_LONG, JAVA_LONG, ADDRESS));

    static MemorySegment comparator(String name) throws ReflectiveOperationException {
        FunctionDescriptor type = FunctionDescriptor.of(JAVA_INT, ADDRESS, ADDRESS);
        return LINKER.upcallStub(MethodHandles.lookup().findStatic(Foreign.class, name, type.toMethodType()), type, Arena.global());
    }

    static int sleepy(MemorySegment a, MemorySegment b) throws InterruptedException {
        Fixture.rest();
        return 0;
    }

    static int asleep(MemorySegment a, MemorySegment b) {
        Fixture.unchecked(() -> sleepy(a, b)).run();
        return 0;
    }

    static void sort0(MemorySegment numbers, MemorySegment comparator) throws Throwable { for (;;) sort1(numbers, comparator); }
    static void sort1(MemorySegment numbers, MemorySegment comparator) throws Throwable { QSORT.invokeExact(numbers, 8L, 4L, comparator); }
    static int sort2(MemorySegment a, MemorySegment b) { return Long.compare(b.address(), a.address()); }

    public static void main(String[] args) throws Throwable {
        MemorySegment numbers = Arena.global().allocate(32);
        MemorySegment comparator = comparator(args[1]);
        if (args[1].equals("asleep")) {
            Fixture.start("t-qsort", Thread.State.TIMED_WAITING, () -> sort1(numbers, comparator));
        } else {
            Fixture.start("b-sort", () -> sort0(numbers, comparator));
        }
        Fixture.serve();
    }
}
