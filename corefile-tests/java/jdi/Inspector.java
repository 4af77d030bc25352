import com.sun.jdi.*;
import com.sun.jdi.connect.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;

/** Prints what JDI says about a program, without ids, so that the answers of two back ends can be compared. */
public class Inspector {
    static final int DEPTH = 6;
    /** Some agents let the JVM's own bits through for fields, and some give every interface ACC_SUPER. */
    static final int INTERNAL_FLAGS = 0x820;
    static VirtualMachine vm;

    interface Change {
        void apply() throws Exception;
    }

    static void say(String question, Callable<Object> answer) {
        Object text;
        try {
            text = answer.call();
        } catch (Exception error) {
            text = error.getClass().getSimpleName();
        }
        StringBuilder line = new StringBuilder();
        for (char letter : (question + " = " + text).toCharArray()) {
            line.append(letter >= ' ' && letter <= '~' ? String.valueOf(letter) : String.format("<%x>", (int) letter));
        }
        System.out.println(line);
    }

    static String show(Value value, int depth) {
        if (!(value instanceof ObjectReference) || value instanceof StringReference) {
            return value == null ? "null" : value.type().name() + " " + value;
        } else if (value instanceof ThreadReference) {
            return "thread " + ((ThreadReference) value).name();
        } else if (value instanceof ClassObjectReference) {
            return "class " + ((ClassObjectReference) value).reflectedType().signature();
        } else if (value instanceof ClassLoaderReference) {
            return "loader " + value.type().name();
        }
        ObjectReference object = (ObjectReference) value;
        ReferenceType type = object.referenceType();
        List<String> parts = new ArrayList<>();
        if (depth > 0 && value instanceof ArrayReference) {
            ((ArrayReference) value).getValues().forEach(element -> parts.add(show(element, depth - 1)));
        } else if (depth > 0 && type.name().startsWith("Debugged")) {
            type.allFields().stream().filter(field -> !field.isStatic())
                .forEach(field -> parts.add(field.name() + ": " + show(object.getValue(field), depth - 1)));
        }
        return type.name() + parts;
    }

    static List<String> sorted(Collection<? extends Value> values) {
        return values.stream().map(value -> show(value, 0)).sorted().collect(Collectors.toList());
    }

    static List<String> names(List<? extends Type> types) {
        return types.stream().map(Type::name).sorted().collect(Collectors.toList());
    }

    static void type(ReferenceType type, boolean withValues) {
        String name = "type " + type.signature() + " of " + show(type.classLoader(), 0);
        if (!type.failedToInitialize()) {
            // The agent cannot give this for a class whose initialiser has failed.
            say(name + " version", () -> type.majorVersion() + "." + type.minorVersion());
        }
        say(name, () -> Arrays.asList(type.genericSignature(), type.modifiers() & ~INTERNAL_FLAGS, type.isPrepared(), type.isInitialized(),
            type.failedToInitialize(), show(type.classObject(), 0),
            vm.classesByName(type.name()).contains(type)));
        say(name + " source", type::sourceName);
        say(name + " extension", type::sourceDebugExtension);
        say(name + " nested", () -> names(type.nestedTypes()));
        if (type instanceof ClassType) {
            say(name + " extends", () -> ((ClassType) type).superclass().name() + " " + names(((ClassType) type).interfaces()));
        }
        say(name + " module", () -> {
            Object module = ReferenceType.class.getMethod("module").invoke(type);
            Class<?> api = Class.forName("com.sun.jdi.ModuleReference");
            return api.getMethod("name").invoke(module) + " " + show((Value) api.getMethod("classLoader").invoke(module), 0)
                + " " + ((List<?>) VirtualMachine.class.getMethod("allModules").invoke(vm)).contains(module);
        });
        say(name + " fields", type::fields);
        for (Field field : type.fields()) {
            say(name + " field " + field.name(), () -> Arrays.asList(field.signature(), field.genericSignature(),
                field.modifiers() & ~INTERNAL_FLAGS, field.isSynthetic(), field.isStatic() && withValues ? show(type.getValue(field), DEPTH) : ""));
        }
        for (Method method : type.methods()) {
            String title = name + " method " + method.name() + method.signature();
            say(title, () -> Arrays.asList(method.genericSignature(), method.modifiers(), method.isSynthetic()));
            say(title + " lines", () -> method.allLineLocations().stream()
                .map(line -> line.codeIndex() + ":" + line.lineNumber()).collect(Collectors.toList()));
            say(title + " variables", () -> method.variables().stream()
                .map(variable -> variable + " " + variable.signature() + " " + variable.genericSignature() + " " + variable.isArgument())
                .collect(Collectors.toList()));
        }
    }

    static void thread(ThreadReference thread) throws Exception {
        String name = "thread " + thread.name();
        say(name, () -> Arrays.asList(thread.status(), thread.isSuspended(), thread.suspendCount(), thread.threadGroup().name()));
        say(name + " virtual", () -> ThreadReference.class.getMethod("isVirtual").invoke(thread));
        say(name + " contends", () -> show(thread.currentContendedMonitor(), 0));
        say(name + " owns", () -> sorted(thread.ownedMonitors()));
        say(name + " entered", () -> new TreeSet<>(thread.ownedMonitorsAndFrames().stream()
            .map(info -> show(info.monitor(), 0) + " at " + info.stackDepth()).collect(Collectors.toList())));
        say(name + " frames", () -> thread.frames().stream()
            .map(frame -> frame.location().method() + "@" + frame.location().codeIndex()).collect(Collectors.toList()));
        for (StackFrame frame : thread.frames()) {
            Location location = frame.location();
            if (location.declaringType().name().startsWith("Debugged") && location.lineNumber() > 0) {
                String place = name + " in " + location.method().name();
                say(place + " this", () -> show(frame.thisObject(), DEPTH));
                try {
                    frame.getValues(frame.visibleVariables())
                        .forEach((variable, value) -> say(place + " " + variable.name(), () -> show(value, DEPTH)));
                } catch (AbsentInformationException error) {
                    say(place, () -> "no variables");
                }
            }
        }
    }

    static void group(String path, ThreadGroupReference group) {
        say("group " + path + group.name(), () -> (group.parent() == null ? null : group.parent().name()) + " "
            + sorted(group.threads().stream().filter(thread -> thread.name().startsWith("t-")).collect(Collectors.toList())));
        group.threadGroups().forEach(child -> group(path + group.name() + "/", child));
    }

    static ThreadReference threadNamed(String name) {
        return vm.allThreads().stream().filter(thread -> thread.name().equals(name)).findAny().get();
    }

    static Value variable(int depth, String name) throws Exception {
        StackFrame frame = threadNamed("t-compiled").frames().stream()
            .filter(each -> each.location().declaringType().name().equals("Debugged")).skip(depth).findFirst().get();
        return frame.getValue(frame.visibleVariableByName(name));
    }

    static boolean isInHeap(Value value) {
        return ((ReferenceType) value.type()).instances(0).contains(value);
    }

    static void objects(ReferenceType main) {
        java.util.function.Function<String, ObjectReference> constant = name -> (ObjectReference) main.getValue(main.fieldByName(name));
        for (String name : Arrays.asList("HELD", "AWAITED", "SHARED")) {
            ObjectReference object = constant.apply(name);
            say("monitor " + name, () -> show(object.owningThread(), 0) + " " + object.entryCount() + " " + sorted(object.waitingThreads()));
        }
        ReferenceType box = vm.classesByName("Debugged$Box").get(0);
        say("instances", () -> new TreeSet<>(box.instances(0).stream().map(each -> show(each, 1)).collect(Collectors.toList())));
        say("instances limited", () -> box.instances(1).size());
        say("instance counts", () -> Arrays.toString(vm.instanceCounts(Arrays.asList(box, main))));
        say("referrers", () -> sorted(constant.apply("SHARED").referringObjects(0)));
        say("referrers limited", () -> constant.apply("SHARED").referringObjects(2).size());
        say("array part", () -> sorted(((ArrayReference) constant.apply("VALUES")).getValues(1, 2)));
        say("identity", () -> variable(1, "same").equals(variable(2, "mixed")));
        say("in the heap", () -> Arrays.asList(isInHeap(variable(2, "mixed")), isInHeap(variable(2, "copy"))));
        ClassLoaderReference loader = (ClassLoaderReference) constant.apply("loader");
        say("defined", () -> names(loader.definedClasses()));
        say("visible", () -> loader.visibleClasses().contains(constant.apply("foreign").referenceType()) + " " + loader.visibleClasses().contains(main));
        ObjectReference idle = constant.apply("idle");
        for (Value each : ((ArrayReference) idle.getValue(idle.referenceType().fieldByName("elementData"))).getValues(0, 2)) {
            say("idle " + show(each, 0), ((ThreadReference) each)::status);
        }
    }

    static void changes(ClassType main) {
        ThreadReference thread = threadNamed("t-interpreted");
        Map<String, Change> changes = new LinkedHashMap<>();
        changes.put("set", () -> main.setValue(main.fieldByName("sink"), vm.mirrorOf(1)));
        changes.put("string", () -> vm.mirrorOf("new"));
        changes.put("interrupt", thread::interrupt);
        changes.put("invoke", () -> main.invokeMethod(thread, main.methodsByName("pause").get(0), Collections.emptyList(), 0));
        changes.put("resume thread", thread::resume);
        changes.put("resume", vm::resume);
        changes.put("bytecodes", () -> main.methods().get(0).bytecodes());
        changes.put("breakpoint", () -> vm.eventRequestManager().createBreakpointRequest(main.allLineLocations().get(0)).enable());
        changes.forEach((name, change) -> say("change " + name, () -> {
            change.apply();
            return "accepted";
        }));
        say("change event", () -> vm.eventQueue().remove(20));
        say("change afterwards", () -> thread.frameCount() > 0);
    }

    /** The arguments are a port to attach to, or 0 to listen, and then `changes` or `redefine FILE`. */
    public static void main(String[] words) throws Exception {
        VirtualMachineManager manager = Bootstrap.virtualMachineManager();
        Connector connector = manager.allConnectors().stream()
            .filter(each -> each.name().endsWith(words[0].equals("0") ? "SocketListen" : "SocketAttach")).findAny().get();
        Map<String, Connector.Argument> arguments = connector.defaultArguments();
        arguments.get("port").setValue(words[0]);
        if (connector instanceof ListeningConnector) {
            arguments.get("localAddress").setValue("127.0.0.1");
            String address = ((ListeningConnector) connector).startListening(arguments);
            String port = address.substring(address.lastIndexOf(':') + 1);
            System.out.println("port " + port);
            vm = ((ListeningConnector) connector).accept(arguments);
        } else {
            arguments.get("hostname").setValue("127.0.0.1");
            vm = ((AttachingConnector) connector).attach(arguments);
        }
        vm.suspend();
        say("vm", () -> Arrays.asList(vm.name(), vm.version(), ((PathSearchingVirtualMachine) vm).classPath(),
            ((PathSearchingVirtualMachine) vm).baseDirectory()));
        for (ReferenceType type : vm.allClasses()) {
            boolean isOwn = type.name().startsWith("Debugged");
            if (type instanceof ArrayType) {
                if (isOwn) {
                    say("array " + type.signature() + " of " + show(type.classLoader(), 0), () -> ((ArrayType) type).componentType().name());
                }
            } else if (isOwn || type.name().matches("java.lang.(String|Class)|java.util.(AbstractMap|HashMap.Node|List)")) {
                type(type, isOwn);
            }
        }
        for (ThreadReference thread : vm.allThreads()) {
            if (thread.name().startsWith("t-")) {
                thread(thread);
            } else if (thread.name().startsWith("ForkJoinPool")) {
                say("carrier " + thread.name(), () -> thread.frames().stream().anyMatch(frame -> frame.location().toString().contains("Debugged")));
            }
        }
        vm.topLevelThreadGroups().forEach(group -> group("", group));
        for (ReferenceType main : vm.classesByName("Debugged")) {
            objects(main);
            if (words.length == 2) {
                changes((ClassType) main);
            } else if (words.length == 3) {
                vm.redefineClasses(Collections.singletonMap(main, Files.readAllBytes(Paths.get(words[2]))));
                say("redefined", () -> true);
            }
        }
        vm.dispose();
    }
}
