//! Thread dumps as `jcmd Thread.dump_to_file` writes them, as text and as JSON.
//!
//! The JVM names an object by its identity hash, which it makes on the spot. Here the address stands in for that.

use crate::print::{Escaped, Out, write_json};
use sa_core::analysis::threads::{Frame, JavaPlace, LockState, ObjectName, Thread, ThreadDump};
use sa_core::vm::Style;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::{Result, Write};

const ROOT: &str = "<root>";

/// A frame as `StackTraceElement` words it.
struct Element<'p>(&'p JavaPlace);

impl Display for Element<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = self.0;
        match &place.module {
            // The JDK's own modules go without their version.
            Some(module) if module.name.starts_with("java.") || module.name.starts_with("jdk.") => {
                write!(f, "{}/", Escaped(&module.name))?
            }
            Some(module) => write!(f, "{}/", Escaped(&module.to_string()))?,
            None => {}
        }
        write!(
            f,
            "{}.{}({}",
            Escaped(&place.class),
            Escaped(&place.method),
            Escaped(place.text.rsplit(['(', '/']).next().unwrap_or_default())
        )
    }
}

impl Serialize for Element<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn visible(thread: &Thread) -> impl Iterator<Item = (&Frame, &JavaPlace)> {
    thread.frames.iter().filter_map(|frame| Some((frame, frame.java().filter(|place| !place.hidden)?)))
}

/// The threads that Java code can see. The compilers and the JVM's service threads hide.
fn listed(dump: &ThreadDump) -> impl Iterator<Item = &Thread> {
    let hides = |thread: &Thread| {
        thread.compiling.is_some()
            || (thread.frames.is_empty()
                && ["Service Thread", "Monitor Deflation Thread", "Sweeper thread"].contains(&thread.name.as_str()))
    };
    dump.threads.iter().filter(move |thread| thread.id.is_some() && !hides(thread)).chain(&dump.virtual_threads)
}

fn identity(object: &ObjectName) -> String {
    format!("{}@{:x}", object.class, object.address.unwrap_or_default().0)
}

fn time(dump: &ThreadDump) -> String {
    let time =
        dump.unix_millis.and_then(|millis| chrono::DateTime::from_timestamp_millis(millis as i64)).unwrap_or_default();
    time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

fn state(thread: &Thread) -> &'static str {
    thread.status.map_or("UNKNOWN", |status| status.state)
}

pub fn plain(out: &mut Out, dump: &ThreadDump, pid: i32, style: Style) -> Result<()> {
    let time = time(dump);
    writeln!(out, "{pid}\n{time}\n{}\n", Escaped(&dump.jvm.version))?;
    for thread in listed(dump) {
        write!(
            out,
            "#{} \"{}\"{}",
            thread.id.unwrap_or(0),
            Escaped(&thread.name),
            if thread.is_virtual { " virtual" } else { "" }
        )?;
        if style.dump_file_details {
            writeln!(out, " {} {time}", state(thread))?
        } else {
            writeln!(out)?
        }
        for (frame, place) in visible(thread) {
            writeln!(out, "{}{}", if style.dump_file_details { "    at " } else { "      " }, Element(place))?;
            for lock in frame.locks.iter().filter(|_| style.dump_file_details) {
                let words = match lock.state {
                    LockState::Locked => "locked",
                    LockState::WaitingToLock | LockState::WaitingToRelock => "waiting to lock",
                    LockState::WaitingOn => "waiting on",
                    LockState::Parking => "parking to wait for",
                    LockState::Eliminated => "lock is eliminated",
                    LockState::ClassInitialization => continue,
                };
                if lock.state == LockState::Eliminated {
                    writeln!(out, "    - {words}")?
                } else {
                    writeln!(out, "    - {words} <{}>", Escaped(&identity(&lock.object)))?
                }
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonThread<'d> {
    tid: String,
    name: &'d str,
    stack: Vec<Element<'d>>,
    #[serde(flatten)]
    details: BTreeMap<&'static str, serde_json::Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonContainer<'d> {
    container: &'d str,
    parent: Option<&'static str>,
    owner: Option<()>,
    threads: Vec<JsonThread<'d>>,
    thread_count: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonDump<'d> {
    process_id: String,
    time: &'d str,
    runtime_version: &'d str,
    thread_containers: Vec<JsonContainer<'d>>,
}

fn details(thread: &Thread, time: &str, carrier: Option<i64>) -> BTreeMap<&'static str, serde_json::Value> {
    let mut details = BTreeMap::from([("time", time.into()), ("state", state(thread).into())]);
    details.extend(thread.is_virtual.then(|| ("virtual", true.into())));
    details.extend(carrier.map(|carrier| ("carrier", carrier.to_string().into())));
    let mut owned = Vec::new();
    for (depth, (frame, _)) in visible(thread).enumerate() {
        let mut held = Vec::new();
        for lock in &frame.locks {
            match lock.state {
                LockState::Locked => held.push(Some(identity(&lock.object))),
                LockState::Eliminated => held.push(None),
                LockState::WaitingToLock | LockState::WaitingToRelock => {
                    details.extend([("blockedOn", identity(&lock.object).into())])
                }
                LockState::WaitingOn => details.extend([("waitingOn", identity(&lock.object).into())]),
                LockState::Parking => {
                    details.extend([("parkBlocker", serde_json::json!({"object": identity(&lock.object)}))])
                }
                LockState::ClassInitialization => {}
            }
        }
        owned.extend((!held.is_empty()).then(|| serde_json::json!({"depth": depth, "locks": held})));
    }
    details.extend((!owned.is_empty()).then(|| ("monitorsOwned", owned.into())));
    details
}

pub fn json(out: &mut Out, dump: &ThreadDump, pid: i32, style: Style) -> Result<()> {
    let time = time(dump);
    let carriers: BTreeMap<Option<i64>, i64> =
        dump.threads.iter().filter_map(|carrier| Some((carrier.mounted.as_ref()?.id, carrier.id?))).collect();
    let mut containers = BTreeMap::<&str, Vec<JsonThread>>::new();
    for thread in listed(dump) {
        containers.entry(thread.container.as_deref().unwrap_or(ROOT)).or_default().push(JsonThread {
            tid: thread.id.unwrap_or(0).to_string(),
            name: &thread.name,
            stack: visible(thread).map(|(_, place)| Element(place)).collect(),
            details: if style.dump_file_details {
                details(thread, &time, carriers.get(&thread.id).copied())
            } else {
                BTreeMap::new()
            },
        });
    }
    let thread_containers = containers.into_iter().map(|(container, threads)| JsonContainer {
        container,
        parent: (container != ROOT).then_some(ROOT),
        owner: None,
        thread_count: threads.len().to_string(),
        threads,
    });
    let whole = JsonDump {
        process_id: pid.to_string(),
        time: &time,
        runtime_version: &dump.jvm.version,
        thread_containers: thread_containers.collect(),
    };
    write_json(&mut *out, &BTreeMap::from([("threadDump", whole)])).and_then(|()| writeln!(out))
}
