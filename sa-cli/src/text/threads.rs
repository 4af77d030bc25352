//! Thread dumps as the target JDK's own `jstack` words them.

use super::value::Inline;
use crate::print::{Escaped, Out};
use sa_core::analysis::threads::FrameKind;
use sa_core::analysis::threads::{Deadlock, Frame, Lock, LockState, ObjectName, Place, Thread, ThreadDump, WaitKind};
use sa_core::memory::{Addr, PAGE};
use sa_core::target::signal_name;
use sa_core::vm::Style;
use std::fmt::{self, Display};
use std::io::{Result, Write};

pub fn dump(out: &mut Out, dump: &ThreadDump, style: Style) -> Result<()> {
    let time =
        dump.unix_millis.and_then(|millis| chrono::DateTime::from_timestamp_millis(millis as i64)).unwrap_or_default();
    writeln!(out, "{}", time.with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M:%S"))?;
    writeln!(
        out,
        "Full thread dump {} ({} {}):\n",
        Escaped(&dump.jvm.name),
        Escaped(&dump.jvm.version),
        Escaped(dump.mode.as_deref().unwrap_or("unknown mode"))
    )?;
    if let Some(list) = dump.thread_list.filter(|_| style.thread_list_block) {
        let addresses: Vec<String> =
            dump.threads.iter().map(|thread| thread.address.unwrap_or_default().to_string()).collect();
        let lines: Vec<String> = addresses.chunks(4).map(|line| line.join(", ")).collect();
        writeln!(
            out,
            "Threads class SMR info:\n_java_thread_list={list}, length={}, elements={{\n{}\n}}\n",
            addresses.len(),
            lines.join(",\n")
        )?;
    }
    for thread in dump.threads.iter().chain(&dump.virtual_threads) {
        java_thread(out, thread, style)?;
    }
    for thread in &dump.vm_threads {
        write!(out, "\"{}\" ", Escaped(&thread.name))?;
        os_fields(out, thread, style)?;
        writeln!(out, "{}", if style.spaced_headers { " " } else { "" })?;
        frames(out, &thread.frames, style)?;
        writeln!(out)?;
    }
    match dump.jni_global_references.zip(dump.jni_weak_references) {
        Some((strong, weak)) if style.weak_jni_count => {
            writeln!(out, "JNI global refs: {strong}, weak refs: {weak}\n")?
        }
        Some((strong, weak)) => writeln!(out, "JNI global references: {}\n", strong + weak)?,
        None => {}
    }
    for (index, cycle) in dump.deadlocks.iter().enumerate() {
        if index == 0 || !style.spaced_deadlocks {
            writeln!(out)?;
        }
        deadlock(out, cycle, style)?;
    }
    match dump.deadlocks.len() {
        0 => Ok(()),
        1 => writeln!(out, "{}Found 1 deadlock.\n", if style.spaced_deadlocks { "" } else { "\n" }),
        count => writeln!(out, "{}Found {count} deadlocks.\n", if style.spaced_deadlocks { "" } else { "\n" }),
    }
}

fn os_fields(out: &mut Out, thread: &Thread, style: Style) -> Result<()> {
    // Analysers need this field, and only a core can lack it. The JVM leaves it at 0 unless it is told otherwise.
    write!(out, "os_prio={} ", thread.os_priority.unwrap_or(0))?;
    if style.thread_times {
        thread.cpu_millis.map_or(Ok(()), |millis| write!(out, "cpu={millis:.2}ms "))?;
        thread.elapsed_seconds.map_or(Ok(()), |seconds| write!(out, "elapsed={seconds:.2}s "))?;
    }
    write!(out, "tid={} ", thread.address.unwrap_or_default())?;
    match thread.native_id.unwrap_or(0) {
        _ if thread.mounted.is_some() => return Ok(()),
        id if style.decimal_thread_id => write!(out, "nid={id} ")?,
        id => write!(out, "nid={id:#x} ")?,
    }
    write!(out, "{} ", thread.activity.unwrap_or("runnable"))
}

fn state_line(out: &mut Out, thread: &Thread) -> Result<()> {
    match thread.status.map(|status| (status.state, status.reason)) {
        Some((state, Some(reason))) => writeln!(out, "   java.lang.Thread.State: {state} ({reason})"),
        Some((state, None)) => writeln!(out, "   java.lang.Thread.State: {state}"),
        None => Ok(()),
    }
}

fn java_thread(out: &mut Out, thread: &Thread, style: Style) -> Result<()> {
    write!(out, "\"{}\" ", Escaped(&thread.name))?;
    if let Some((id, priority)) = thread.id.zip(thread.priority) {
        write!(out, "#{id} ")?;
        thread.native_id.filter(|_| style.bracketed_thread_id).map_or(Ok(()), |id| write!(out, "[{id}] "))?;
        write!(out, "{}prio={priority} ", if thread.daemon { "daemon " } else { "" })?;
    }
    if thread.is_virtual {
        write!(out, "tid={} virtual", thread.object.unwrap_or_default())?;
        thread.carrier.as_ref().map_or(Ok(()), |carrier| {
            write!(out, " {} {}", if thread.pinned { "pinned to" } else { "mounted on" }, Escaped(carrier))
        })?;
        writeln!(out)?;
    } else {
        os_fields(out, thread, style)?;
        writeln!(
            out,
            "{}[{}]",
            if style.spaced_headers { " " } else { "" },
            thread.last_java_sp.unwrap_or_default().align_down(PAGE)
        )?;
    }
    match &thread.mounted {
        Some(mounted) => writeln!(out, "   Carrying virtual thread #{}", mounted.id.unwrap_or(0))?,
        None => state_line(out, thread)?,
    }
    match thread.compiling.as_deref().filter(|_| style.compile_tasks) {
        Some("") => writeln!(out, "   No compile task")?,
        Some(task) => writeln!(out, "   Compiling: {}", Escaped(task))?,
        None => {}
    }
    frames(out, &thread.frames, style)?;
    if let Some(mounted) = &thread.mounted {
        writeln!(out, "   Mounted virtual thread #{}", mounted.id.unwrap_or(0))?;
        frames(out, &mounted.frames, style)?;
    }
    writeln!(out)?;
    let Some(owned) = &thread.synchronizers else { return Ok(()) };
    writeln!(out, "   Locked ownable synchronizers:")?;
    owned.iter().try_for_each(|lock| writeln!(out, "\t- {}", Named(lock)))?;
    writeln!(out, "{}", if owned.is_empty() { "\t- None\n" } else { "" })
}

/// `<address> (a class)`.
pub struct Named<'o>(pub &'o ObjectName);

impl Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.address {
            Some(address) => write!(f, "<{address}> (a {}", Escaped(&self.0.class))?,
            None => write!(f, "<owner is scalar replaced> (a {}", Escaped(&self.0.class))?,
        }
        self.0.mirror_of.as_ref().map_or(Ok(()), |class| write!(f, " for {}", Escaped(class)))?;
        f.write_str(")")
    }
}

pub fn frames(out: &mut Out, frames: &[Frame], style: Style) -> Result<()> {
    for frame in frames {
        match &*frame.place {
            // This is nearly every line of a dump.
            Place::Java(place) if Escaped(&place.text).is_plain() => {
                [b"\tat ", place.text.as_bytes(), b"\n"].into_iter().try_for_each(|part| out.write_all(part))?
            }
            Place::Java(place) => writeln!(out, "\tat {}", Escaped(&place.text))?,
            Place::Native { pc, symbol, signal, .. } => {
                signal
                    .map_or(Ok(()), |signal| writeln!(out, "\t<handler of {} called>", signal_name(signal.number)))?;
                writeln!(
                    out,
                    "\t{pc} {}",
                    Escaped(&symbol.as_ref().map_or("<generated code>".into(), ToString::to_string))
                )?;
            }
            Place::Stub { pc, name } => writeln!(out, "\t{pc} <{}>", Escaped(name))?,
            Place::Gap { reason } => writeln!(out, "\t<frames are missing here: {}>", Escaped(reason))?,
        }
        frame.locks.iter().try_for_each(|lock| lock_line(out, lock, frame.kind, style))?;
        frame
            .locals
            .iter()
            .try_for_each(|local| writeln!(out, "\t    {} = {}", Escaped(&local.name), Inline(&local.value)))?;
    }
    Ok(())
}

fn lock_line(out: &mut Out, lock: &Lock, kind: FrameKind, style: Style) -> Result<()> {
    let words = match lock.state {
        LockState::Locked => "locked",
        LockState::WaitingToLock => "waiting to lock",
        LockState::WaitingOn | LockState::WaitingToRelock
            if kind == FrameKind::NativeWrapper && style.unavailable_wait_object =>
        {
            return writeln!(out, "\t- waiting on <no object reference available>");
        }
        LockState::WaitingOn => "waiting on",
        LockState::WaitingToRelock => "waiting to re-lock in wait()",
        LockState::Parking => "parking to wait for ",
        LockState::Eliminated => "eliminated",
        LockState::ClassInitialization => {
            return writeln!(
                out,
                "\t- waiting on the Class initialization monitor for {}",
                Escaped(lock.object.mirror_of.as_deref().unwrap_or_default())
            );
        }
    };
    writeln!(out, "\t- {words} {}", Named(&lock.object))
}

fn deadlock(out: &mut Out, cycle: &Deadlock, style: Style) -> Result<()> {
    writeln!(out, "Found one Java-level deadlock:\n{}", "=".repeat(29))?;
    for (thread, wait) in cycle.threads.iter().filter_map(|thread| Some((thread, thread.waits_for.as_ref()?))) {
        let (object, class) = (wait.object.address.unwrap_or_default(), Escaped(&wait.object.class));
        writeln!(out, "\"{}\":", Escaped(&thread.name))?;
        match wait.kind {
            WaitKind::Monitor => writeln!(
                out,
                "  waiting to lock monitor {} (object {object}, a {class}),",
                wait.monitor.unwrap_or(Addr::NULL)
            )?,
            WaitKind::Synchronizer => writeln!(out, "  waiting for ownable synchronizer {object}, (a {class}),")?,
            WaitKind::ClassInitialization => writeln!(
                out,
                "  waiting on the Class initialization monitor for {},",
                Escaped(wait.object.mirror_of.as_deref().unwrap_or_default())
            )?,
        }
        writeln!(
            out,
            "  which is held by \"{}\"{}",
            Escaped(wait.owner.as_deref().unwrap_or_default()),
            if style.spaced_deadlocks { "\n" } else { "" }
        )?;
    }
    writeln!(
        out,
        "{}Java stack information for the threads listed above:\n{}",
        if style.spaced_deadlocks { "" } else { "\n" },
        "=".repeat(51)
    )?;
    for thread in &cycle.threads {
        writeln!(out, "\"{}\":", Escaped(&thread.name))?;
        frames(out, &thread.frames, style)?;
    }
    if style.spaced_deadlocks { writeln!(out) } else { Ok(()) }
}
