import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Proxy;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;

/** Classes with every kind of constant, attribute and rewritten instruction. */
@Dumped.Mark(name = "class")
public class Dumped<@Dumped.Mark T extends Comparable<T>> {
    @Retention(RetentionPolicy.RUNTIME)
    @Target({ElementType.TYPE_USE, ElementType.FIELD, ElementType.METHOD, ElementType.PARAMETER})
    @interface Mark {
        String name() default "none";
    }

    interface Left {
        Object side();

        default String both() {
            return "left";
        }
    }

    /** The JVM adds a method to this class, for the one that it lacks. */
    abstract static class Half implements Left {}

    static class Twin {}

    static class Changed {
        String text = "text";

        String word() {
            Supplier<String> word = () -> "before";
            return text.concat(word.get());
        }
    }

    enum Colour { RED, GREEN }

    static final long BIG = 1L << 40;
    static final double HALF = 0.5;
    static final float THIRD = 1f / 3;
    static final String ODD = "\0\u00e9\ud800";
    static final List<Object> KEPT = new ArrayList<>();

    byte small = 1;
    char[] letters = {'a', 'b'};
    @Mark(name = "field") List<@Mark T> items = new ArrayList<>();

    @Mark(name = "method")
    synchronized <U extends T> long work(@Mark U item, int key) throws IllegalStateException {
        List<U> local = new ArrayList<>();
        local.add(item);
        long sum = items.size() + local.size() + small++;
        for (int index = 0; index < letters.length; index++) {
            sum += letters[index] + key;
        }
        switch (key) {
            case 1: case 100: case 1000: case 10000: case 100000: case 1000000: sum += BIG;
        }
        switch (Colour.values()[key % 2]) {
            case RED: sum++;
        }
        try {
            return sum / key;
        } catch (ArithmeticException error) {
            return 1234567;
        }
    }

    static String answer() throws Throwable {
        Left anonymous = new Half() {
            public Object side() {
                return both();
            }
        };
        Supplier<Object> lambda = () -> new Dumped<String>().work("", 0) + " " + new Dumped<String>().work("", 100);
        MethodType type = MethodType.methodType(int.class);
        int length = (int) MethodHandles.lookup().findVirtual(String.class, "length", type).invokeExact(ODD);
        Object modern = isOld() ? "" : Class.forName("DumpedModern").getConstructor().newInstance();
        return anonymous.side() + " " + lambda.get() + length + Dumped.class.getAnnotation(Mark.class).name() + modern;
    }

    static boolean isOld() {
        return Double.parseDouble(System.getProperty("java.class.version")) < 61;
    }

    /** Loads every nth class of the JDK's own packages. */
    static void loadFromJdk(int nth) throws Exception {
        Path jar = Paths.get(System.getProperty("java.home"), "lib/rt.jar");
        Path root = Files.exists(jar)
                ? FileSystems.newFileSystem(jar, (ClassLoader) null).getPath("/")
                : FileSystems.getFileSystem(URI.create("jrt:/")).getPath("/modules/java.base");
        Object[] files = Files.walk(root.resolve("java")).map(root::relativize).map(Path::toString).sorted().toArray();
        for (int index = 0; index < files.length; index += nth) {
            String file = (String) files[index];
            if (file.endsWith(".class")) {
                Class.forName(file.substring(0, file.length() - 6).replace('/', '.'), false, null);
            }
        }
    }

    public static void main(String[] args) throws Throwable {
        if (args.length > 0) {
            // Asking for its constructors links a class, and so verifies it.
            for (String name : Files.readAllLines(Paths.get(args[0]))) {
                Class.forName(name, false, Dumped.class.getClassLoader()).getDeclaredConstructors();
            }
            System.out.print(answer());
            return;
        }
        URL[] path = {Dumped.class.getProtectionDomain().getCodeSource().getLocation()};
        KEPT.add(Twin.class);
        KEPT.add(new URLClassLoader(path, null).loadClass("Dumped$Twin"));
        KEPT.add(Proxy.newProxyInstance(Dumped.class.getClassLoader(), new Class<?>[] {Left.class}, (a, b, c) -> null));
        new Changed().word();
        Fixture.serve(command -> {
            if (command.startsWith("load ")) {
                loadFromJdk(Integer.parseInt(command.substring(5)));
            }
            return command.equals("word") ? new Changed().word() : answer();
        });
    }
}
