import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import javax.tools.ToolProvider;

/** A real application under load: javac compiles a large generated tree again and again. */
public class Compiler {
    static final int CLASSES = 1500;

    static String source(int number) {
        StringBuilder text = new StringBuilder("import java.util.*; import java.util.stream.*; class C" + number + "<T> {");
        for (int method = 0; method < 15; method++) {
            text.append(" Map<String, List<T>> m").append(method).append("(C").append(number / 2).append("<T> other, List<T> items) {")
                    .append(" return items.stream().filter(item -> other != null).collect(Collectors.groupingBy(Object::toString)); }");
        }
        return text.append("}").toString();
    }

    public static void main(String[] args) throws Throwable {
        List<String> arguments = new ArrayList<>(List.of("-d", Files.createDirectories(Path.of("classes")).toString()));
        for (int number = 0; number < CLASSES; number++) {
            arguments.add(Files.writeString(Path.of("C" + number + ".java"), source(number)).toString());
        }
        Runnable compile = () -> ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments.toArray(new String[0]));
        compile.run();
        Fixture.start("javac", () -> {
            for (;;) {
                compile.run();
            }
        });
        Workload.main(new String[] {"collections", "0", "0"});
    }
}
