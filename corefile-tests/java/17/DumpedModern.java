import java.util.Arrays;
import java.util.List;

/** The attributes that later releases have added. */
public class DumpedModern {
    sealed interface Shape permits Box, Dot {}

    record Box<T>(@Dumped.Mark(name = "items") List<T> items, long size) implements Shape {}

    record Dot() implements Shape {}

    @Override
    public String toString() {
        return new Box<>(List.of(1), 2) + " " + new Dot() + Arrays.toString(Shape.class.getPermittedSubclasses());
    }
}
