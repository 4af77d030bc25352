//! The columns of `jstat`, computed from the performance counters.

use crate::layout::Style;
use crate::perfdata::{CounterValue, Counters};

/// One of `jstat`'s options.
pub struct Statistics {
    /// The option without its dash.
    pub name: &'static str,
    /// Each column's title with its width before and after the JDK widened them. A `<` makes a title flush left.
    columns: &'static str,
}

/// All of `jstat`'s options.
pub const STATISTICS: [Statistics; 12] = [
    Statistics { name: "class", columns: "Loaded 5 5,Bytes 7 7,Unloaded 5 5,Bytes 7 7,Time 10 10" },
    Statistics {
        name: "compiler",
        columns: "Compiled 6 6,Failed 6 6,Invalid 6 6,Time 8 8,FailedType 4 4,<FailedMethod 1 1",
    },
    Statistics {
        name: "gc",
        columns: "S0C 6 11,S1C 6 11,S0U 6 11,S1U 6 11,EC 8 12,EU 8 12,OC 10 12,OU 10 12,MC 6 10,MU 6 10,CCSC 6 9,CCSU 6 9,YGC 6 6,YGCT 8 9,FGC 5 5,FGCT 8 9,CGC 5 5,CGCT 8 9,GCT 8 9",
    },
    Statistics {
        name: "gccapacity",
        columns: "NGCMN 8 12,NGCMX 8 12,NGC 8 12,S0C 6 11,<S1C 6 11,EC 8 12,OGCMN 10 12,OGCMX 10 12,OGC 10 12,OC 10 12,MCMN 8 10,MCMX 8 10,MC 8 10,CCSMN 8 9,CCSMX 8 9,CCSC 8 9,YGC 6 6,FGC 5 5,CGC 5 5",
    },
    Statistics {
        name: "gccause",
        columns: "S0 6 6,S1 6 6,E 6 6,O 6 6,M 6 6,CCS 6 6,YGC 6 6,YGCT 8 9,FGC 5 5,FGCT 8 9,CGC 5 5,CGCT 8 9,GCT 8 9,<LGCC 20 20,<GCC 20 20",
    },
    Statistics {
        name: "gcmetacapacity",
        columns: "MCMN 10 10,MCMX 10 10,MC 10 10,CCSMN 10 9,CCSMX 10 9,CCSC 10 9,YGC 5 6,FGC 5 5,FGCT 8 9,CGC 5 5,CGCT 8 9,GCT 8 9",
    },
    Statistics {
        name: "gcnew",
        columns: "S0C 6 11,S1C 6 11,S0U 6 11,S1U 6 11,TT 2 2,MTT 2 2,DSS 6 11,EC 8 12,EU 8 12,YGC 6 6,YGCT 8 9",
    },
    Statistics {
        name: "gcnewcapacity",
        columns: "NGCMN 10 12,NGCMX 10 12,NGC 10 12,S0CMX 8 11,S0C 8 11,S1CMX 8 11,S1C 8 11,ECMX 10 12,EC 10 12,YGC 5 6,FGC 5 5,CGC 5 5",
    },
    Statistics {
        name: "gcold",
        columns: "MC 8 10,MU 8 10,CCSC 8 9,CCSU 8 9,OC 11 12,OU 11 12,YGC 6 6,FGC 5 5,FGCT 8 9,CGC 5 5,CGCT 8 9,GCT 8 9",
    },
    Statistics {
        name: "gcoldcapacity",
        columns: "OGCMN 11 12,OGCMX 11 12,OGC 11 12,OC 11 12,YGC 5 6,FGC 5 5,FGCT 8 9,CGC 5 5,CGCT 8 9,GCT 8 9",
    },
    Statistics {
        name: "gcutil",
        columns: "S0 6 6,S1 6 6,E 6 6,O 6 6,M 6 6,CCS 6 6,YGC 6 6,YGCT 8 9,FGC 5 5,FGCT 8 9,CGC 5 5,CGCT 8 9,GCT 8 9",
    },
    Statistics { name: "printcompilation", columns: "Compiled 6 6,Size 6 6,Type 4 4,<Method 1 1" },
];

/// Where text stands in its column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Align {
    Left,
    Center,
    Right,
}

/// The content of a cell.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum Reading {
    /// The JVM has no such counter.
    Absent,
    /// A count.
    Count(i64),
    /// A measure, and how many decimals the JDK shows of it.
    #[serde(serialize_with = "measure_only")]
    Measure(f64, usize),
    /// A name.
    Text(String),
}

fn measure_only<S: serde::Serializer>(value: &f64, _: &usize, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(*value)
}

/// One column of one sample.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Cell {
    pub title: &'static str,
    /// The title, made unique among the columns.
    pub key: &'static str,
    pub width: usize,
    pub title_align: Align,
    pub align: Align,
    pub reading: Reading,
}

impl Cell {
    /// The column that `-t` adds.
    pub fn timestamp(uptime: Option<f64>) -> Self {
        Self {
            title: "Timestamp",
            key: "Timestamp",
            width: 15,
            title_align: Align::Left,
            align: Align::Right,
            reading: measure(uptime, 1),
        }
    }
}

fn measure(value: Option<f64>, decimals: usize) -> Reading {
    value.filter(|value| value.is_finite()).map_or(Reading::Absent, |value| Reading::Measure(value, decimals))
}

impl Statistics {
    /// One sample, with the columns of the JDK that the counters are from.
    pub fn sample(&self, counters: &Counters) -> Vec<Cell> {
        let version = counters.text("java.property.java.vm.specification.version").unwrap_or_default();
        let style = Style::of_specification(version);
        let mut cells: Vec<Cell> = Vec::new();
        for column in self.columns.split(',').filter(|column| style.concurrent_gc_columns || !column.starts_with("CGC"))
        {
            let words: Vec<&str> = column.split(' ').collect();
            let title = words[0].trim_start_matches('<');
            let key = if cells.iter().any(|cell| cell.title == title) { "UnloadedBytes" } else { title };
            let reading = read(self.name, key, counters, style);
            let is_centered = self.name == "gc" && !style.wide_gc_columns && !title.ends_with('T') && title != "YGC";
            cells.push(Cell {
                title,
                key,
                width: words[1 + usize::from(style.wide_gc_columns)].parse().unwrap_or(0).max(title.len()),
                title_align: if words[0].starts_with('<') { Align::Left } else { Align::Center },
                align: if matches!(reading, Reading::Text(_)) {
                    Align::Left
                } else if is_centered {
                    Align::Center
                } else {
                    Align::Right
                },
                reading,
            });
        }
        cells
    }
}

fn read(statistics: &str, key: &str, counters: &Counters, style: Style) -> Reading {
    let sum = |names: &[&str]| names.iter().try_fold(0i64, |sum, name| Some(sum.wrapping_add(counters.number(name)?)));
    let kilobytes = |names: &[&str]| measure(sum(names).map(|bytes| bytes as f64 / 1024.0), 1);
    let plain = |name: &str| match counters.get(name) {
        Some(CounterValue::Number(count)) => Reading::Count(*count),
        Some(CounterValue::Text(text)) => Reading::Text(text.clone()),
        None => Reading::Absent,
    };
    let collector = |number: usize, counter: &str| format!("sun.gc.collector.{number}.{counter}");
    match key {
        "Loaded" => {
            sum(&["java.cls.loadedClasses", "java.cls.sharedLoadedClasses"]).map_or(Reading::Absent, Reading::Count)
        }
        "Unloaded" => {
            sum(&["java.cls.unloadedClasses", "java.cls.sharedUnloadedClasses"]).map_or(Reading::Absent, Reading::Count)
        }
        "Bytes" => kilobytes(&["sun.cls.loadedBytes", "sun.cls.sharedLoadedBytes"]),
        "UnloadedBytes" => kilobytes(&["sun.cls.unloadedBytes", "sun.cls.sharedUnloadedBytes"]),
        "Time" => {
            measure(counters.seconds(if statistics == "class" { "sun.cls.time" } else { "java.ci.totalTime" }), 2)
        }
        "Compiled" => plain("sun.ci.totalCompiles"),
        "Failed" => plain("sun.ci.totalBailouts"),
        "Invalid" => plain("sun.ci.totalInvalidates"),
        "FailedType" | "FailedMethod" | "Size" | "Type" | "Method" => plain(&format!("sun.ci.last{key}")),
        "LGCC" => plain("sun.gc.lastCause"),
        "GCC" => plain("sun.gc.cause"),
        "TT" => plain("sun.gc.policy.tenuringThreshold"),
        "MTT" => plain("sun.gc.policy.maxTenuringThreshold"),
        "DSS" => kilobytes(&["sun.gc.policy.desiredSurvivorSize"]),
        "YGC" | "FGC" | "CGC" => plain(&collector("YFC".find(&key[..1]).unwrap_or(0), "invocations")),
        "YGCT" | "FGCT" | "CGCT" => {
            measure(counters.seconds(&collector("YFC".find(&key[..1]).unwrap_or(0), "time")), 3)
        }
        "GCT" => {
            let ticks = (0..2 + usize::from(style.concurrent_gc_columns))
                .map(|number| counters.number(&collector(number, "time")).unwrap_or(0) as f64);
            measure(counters.number("sun.os.hrt.frequency").map(|hertz| ticks.sum::<f64>() / hertz as f64), 3)
        }
        _ => memory_column(key, counters).unwrap_or(Reading::Absent),
    }
}

/// Such a title is the letters of a space and then those of a measure, or none for the share that is used.
fn memory_column(key: &str, counters: &Counters) -> Option<Reading> {
    let spaces = [
        ("NG", "generation.0"),
        ("OG", "generation.1"),
        ("CCS", "compressedclassspace"),
        ("M", "metaspace"),
        ("E", "generation.0.space.0"),
        ("S0", "generation.0.space.1"),
        ("S1", "generation.0.space.2"),
        ("O", "generation.1.space.0"),
    ];
    let (rest, space) = spaces.into_iter().find_map(|(letters, space)| Some((key.strip_prefix(letters)?, space)))?;
    let bytes = |counter: &str| counters.number(&format!("sun.gc.{space}.{counter}")).map(|bytes| bytes as f64);
    let counter = match rest {
        "" => {
            return Some(measure(Some((1.0 - (bytes("capacity")? - bytes("used")?) / bytes("capacity")?) * 100.0), 2));
        }
        "U" => "used",
        "C" => "capacity",
        "CMN" | "MN" => "minCapacity",
        _ => "maxCapacity",
    };
    Some(measure(Some(bytes(counter)? / 1024.0), 1))
}
