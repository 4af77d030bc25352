/** A JVM that has nothing to do. */
public class Idle {
    public static void main(String[] args) throws Throwable {
        Fixture.serve(command -> {
            System.gc();
            return "";
        });
    }
}
