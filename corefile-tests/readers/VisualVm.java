import java.io.File;
import java.util.Arrays;
import org.graalvm.visualvm.lib.jfluid.heap.Heap;
import org.graalvm.visualvm.lib.jfluid.heap.HeapFactory;
import org.graalvm.visualvm.lib.jfluid.heap.Instance;
import org.graalvm.visualvm.lib.jfluid.heap.JavaFrameGCRoot;

/** Says what VisualVM's heap library finds in a dump of the program Objects. */
public class VisualVm {
    public static void main(String[] args) throws Exception {
        Heap heap = HeapFactory.createHeap(new File(args[0]));
        long nodes = 0;
        long sum = 0;
        for (Instance node : heap.getJavaClassByName("Objects$Node").getInstances()) {
            nodes++;
            sum += (Integer) node.getValueOfField("number");
        }
        Instance local = heap.getJavaClassByName("Objects$ByLocal").getInstances().get(0);
        JavaFrameGCRoot root = (JavaFrameGCRoot) heap.getGCRoots(local).iterator().next();
        StackTraceElement[] trace = root.getThreadGCRoot().getStackTrace();
        long pauses = Arrays.stream(trace).filter(frame -> frame.getMethodName().equals("pause")).count();
        System.out.printf("%d nodes, sum %d, count %s, local held by %s, %d thread in pause with%s its local%n",
                nodes, sum, heap.getJavaClassByName("Objects$Data").getValueOfStaticField("count"), root.getKind(), pauses,
                trace[root.getFrameNumber()].getMethodName().startsWith("lambda$roots") ? "" : "out");
    }
}
