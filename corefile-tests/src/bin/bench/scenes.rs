//! What is measured, and on what.

use crate::measure::Stage;
use corefile_tests::{Jdk, missing};

/// A command of rsa, and the fastest other tool for the same job.
pub struct Row {
    pub ours: &'static str,
    pub peer: &'static str,
}

pub struct Scene {
    pub name: &'static str,
    jdk: &'static str,
    options: &'static str,
    program: &'static str,
    pub rows: &'static [&'static [Row]],
}

const fn row(ours: &'static str, peer: &'static str) -> Row {
    Row { ours, peer }
}

const THREADS: &[Row] = &[row("jstack -F PID", "jstack PID")];
const JSON_THREADS: &[Row] = &[row("jstack -F --json PID", "jstack PID")];
const HISTOGRAM: &[Row] = &[row("jmap -F -histo PID", "jcmd PID GC.class_histogram -all -parallel=CORES")];
const LIVE: &[Row] = &[row("jmap -F -histo:live PID", "jcmd PID GC.class_histogram -parallel=CORES")];
const DUMP: &[Row] = &[row("jmap -F -dump:file=FILE PID", "jcmd PID GC.heap_dump -all -parallel=CORES FILE")];
/// Older JDKs have no option for the number of threads.
const OLD_HEAP: &[Row] = &[
    row("jmap -F -histo PID", "jcmd PID GC.class_histogram -all"),
    row("jmap -F -histo:live PID", "jcmd PID GC.class_histogram"),
    row("jmap -F -dump:file=FILE PID", "jcmd PID GC.heap_dump -all FILE"),
];
const VARIANTS: &[Row] = &[
    row("jstack -F -l PID", "jstack -l PID"),
    row("jmap -F -histo --json PID", "jcmd PID GC.class_histogram -all -parallel=CORES"),
    row("jmap -F -dump:file=FILE PID", "dd if=/dev/zero of=FILE bs=1M iflag=count_bytes count=BYTES"),
    row("jmap -F -dump:live,file=FILE PID", "jcmd PID GC.heap_dump -parallel=CORES FILE"),
    row("jmap -F -dump:gz=1,file=FILE PID", "jcmd PID GC.heap_dump -all -gz=1 -parallel=CORES FILE"),
    row("gcore -o FILE PID", "gcore -o FILE PID"),
    row("gcore --threads-only -o FILE PID", "jstack PID"),
];
const TOOLBOX: &[Row] = &[
    row("jps -lv", "jps -lv"),
    row("jstat -gcutil PID", "jstat -gcutil PID"),
    row("jsnap PID", "jcmd PID PerfCounter.print"),
    row("jinfo PID", "jinfo PID"),
    row("jcmd PID VM.flags", "jcmd PID VM.flags"),
    row("attach PID properties", "jattach PID properties"),
];
const REPORTS: &[Row] = &[
    row("jmap -heap PID", "jcmd PID GC.heap_info"),
    row("jmap -clstats PID", "jcmd PID VM.classloader_stats"),
    row("jmap -finalizerinfo PID", "jcmd PID GC.finalizer_info"),
    row("jcmd PID VM.class_hierarchy", "jcmd PID VM.class_hierarchy"),
    row("jcmd PID Compiler.codelist", "jcmd PID Compiler.codelist"),
];
/// jhsdb is the only other tool that reads a core or prints native frames.
const AGENT: &[Row] = &[
    row("jstack -m PID", "jhsdb jstack --mixed --pid PID"),
    row("jstack CORE", "jhsdb jstack --exe JAVA --core CORE"),
    row("jmap -histo CORE", "jhsdb jmap --histo --exe JAVA --core CORE"),
    row("jinfo CORE", "jhsdb jinfo --exe JAVA --core CORE"),
    row("jsnap CORE", "jhsdb jsnap --exe JAVA --core CORE"),
    row("jmap -dump:file=FILE CORE", "jhsdb jmap --binaryheap --dumpfile FILE --exe JAVA --core CORE"),
    row(
        "dumpclass -o FILE PID java.util.*",
        "JAVA --add-modules=jdk.hotspot.agent -Dsun.jvm.hotspot.tools.jcore.outputDir=FILE -Dsun.jvm.hotspot.tools.jcore.PackageNameFilter.pkgList=java.util sun.jvm.hotspot.tools.jcore.ClassDump PID",
    ),
];
/// No tool is as fast on a core as the JVM's own are on the process.
const ON_CORE: &[Row] = &[
    row("jstack CORE", "jstack PID"),
    row("jstack --json CORE", "jstack PID"),
    row("jmap -histo CORE", "jcmd PID GC.class_histogram -all -parallel=CORES"),
    row("jmap -histo:live CORE", "jcmd PID GC.class_histogram -parallel=CORES"),
    row("jmap -dump:file=FILE CORE", "jcmd PID GC.heap_dump -all -parallel=CORES FILE"),
];
/// Each of these replaces several commands, or one that only jhsdb has. The peer is the least that one would run instead.
const DIAGNOSIS: &[Row] = &[
    row("why PID", "jstack PID"),
    row("why CORE", "jstack PID"),
    row("agents PID", "jcmd PID VM.command_line"),
    row("inspect PID java.lang.System.props", "jcmd PID VM.system_properties"),
    row("inspect --instances PID java.lang.Thread", "jcmd PID GC.class_histogram -parallel=CORES"),
    row("inspect --path-to-root PID java.lang.Thread", "jcmd PID GC.heap_dump -parallel=CORES FILE"),
    row("inspect --path-to-root PID java.lang.String", "jcmd PID GC.heap_dump -parallel=CORES FILE"),
];
const VIRTUAL: &[Row] = &[
    row("jstack --virtual PID", "jcmd PID Thread.dump_to_file FILE"),
    row("jcmd PID Thread.dump_to_file -format=json FILE", "jcmd PID Thread.dump_to_file -format=json FILE"),
];

/// `LIBRARY` is the benchmark itself, which then calls `sa-core` and prints nothing.
const LIBRARY: &[Row] = &[
    row("LIBRARY threads PID", "jstack PID"),
    row("LIBRARY histogram PID", "jcmd PID GC.class_histogram -all -parallel=CORES"),
];

const STANDARD: &str = "Workload collections 60000000 1000";
const MEDIUM: &str = "Workload collections 16000000 100";
const ALL_HEAP: &[&[Row]] = &[HISTOGRAM, LIVE, DUMP];

const fn scene(
    name: &'static str,
    jdk: &'static str,
    options: &'static str,
    program: &'static str,
    rows: &'static [&'static [Row]],
) -> Scene {
    Scene { name, jdk, options, program, rows }
}

pub const SCENES: &[Scene] = &[
    scene(
        "standard",
        "25",
        "-Xmx4g -XX:+UseG1GC",
        STANDARD,
        &[THREADS, HISTOGRAM, LIVE, DUMP, JSON_THREADS, VARIANTS, TOOLBOX, ON_CORE, DIAGNOSIS, LIBRARY],
    ),
    scene("Parallel", "25", "-Xmx5g -XX:+UseParallelGC", STANDARD, ALL_HEAP),
    scene("Serial", "25", "-Xmx5g -XX:+UseSerialGC", STANDARD, ALL_HEAP),
    scene("shuffled", "25", "-Xmx2g -XX:+UseG1GC", "Workload shuffled 16000000 10", &[LIVE]),
    scene("ZGC", "25", "-Xmx4g -XX:+UseZGC", MEDIUM, &[THREADS, HISTOGRAM, LIVE, DUMP]),
    scene("Shenandoah", "25", "-Xmx4g -XX:+UseShenandoahGC", MEDIUM, ALL_HEAP),
    scene("Epsilon", "25", "-Xmx4g -XX:+UseEpsilonGC", MEDIUM, &[HISTOGRAM, DUMP]),
    scene("JDK 8, CMS", "8", "-Xmx4g -XX:+UseConcMarkSweepGC", MEDIUM, &[THREADS, OLD_HEAP]),
    scene("JDK 17", "17", "-Xmx4g -XX:+UseG1GC", MEDIUM, &[THREADS, OLD_HEAP]),
    scene("just started", "25", "-XX:+UseG1GC", "Workload collections 0 0", &[THREADS, HISTOGRAM, LIVE, DUMP, TOOLBOX]),
    scene("javac", "25", "-Xmx1g -XX:+UseG1GC", "Compiler", &[THREADS, HISTOGRAM, LIVE, DUMP, REPORTS]),
    scene("jhsdb", SYSTEM_JDK, "-Xmx1g -XX:+UseG1GC", "Workload collections 1000000 200", &[AGENT]),
    scene("linked list", "25", "-Xmx2g -XX:+UseG1GC", "Workload list 10000000 10", ALL_HEAP),
    scene("one huge array", "25", "-Xmx3g -XX:+UseG1GC", "Workload array 50000000 10", ALL_HEAP),
    scene("large arrays", "25", "-Xmx4g -XX:+UseG1GC", "Workload large-arrays 10000 10", ALL_HEAP),
    scene("100,000 classes", "25", "-Xmx2g -XX:+UseG1GC", "Workload classes 100000 10", ALL_HEAP),
    scene("100,000 virtual threads", "25", "-Xmx2g -XX:+UseG1GC", "Virtual 100000", &[VIRTUAL]),
    scene("10,000 threads", "25", "-Xmx1g -XX:+UseG1GC", "Workload collections 0 10000", &[THREADS, JSON_THREADS]),
    scene("16 GB heap", "25", "-Xmx18g -XX:+UseG1GC", "Workload collections 480000000 100", &[HISTOGRAM, LIVE]),
];

/// Debian's build, whose jhsdb runs.
pub const SYSTEM_JDK: &str = "/usr/lib/jvm/java-17-openjdk-amd64";

impl Scene {
    pub fn start(&self) -> Option<Stage> {
        let jdk = Jdk::find(self.jdk).or_else(|| missing(&format!("JDK {}", self.jdk)))?;
        let has_meter = !self.program.starts_with("Virtual");
        let launch =
            if has_meter { jdk.launch(self.program) } else { corefile_tests::with_natives(&jdk, self.program) };
        Some(Stage { jvm: launch.full_size().options(self.options).start(), has_meter, core: Default::default() })
    }
}
