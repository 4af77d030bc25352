//! The data of a thread dump.

use crate::analysis::value::Shown;
use crate::memory::{Addr, Read};
use crate::native::NativeSymbol;
use crate::stack::{FoundBy, FrameKind};
use crate::vm::{Identity, Module, Object, ThreadState};
use serde::Serialize;
use std::sync::Arc;
use thin_vec::ThinVec;

/// The threads of a JVM at one instant.
#[derive(Debug, Clone, Serialize)]
pub struct ThreadDump {
    /// The JVM.
    pub jvm: Identity,
    /// Such as `mixed mode, sharing`.
    pub mode: Option<String>,
    /// The instant, in milliseconds since 1970. For a core that rsa did not write, the time of its file.
    pub unix_millis: Option<u64>,
    /// The address of the JVM's list of threads, where it is known.
    pub thread_list: Option<Addr>,
    /// The platform threads, in the order of the JVM's own dump.
    pub threads: Vec<Thread>,
    /// The virtual threads, mounted or not, if they were asked for.
    pub virtual_threads: Vec<Thread>,
    /// The threads that run no Java code.
    pub vm_threads: Vec<Thread>,
    /// The number of global JNI references.
    pub jni_global_references: Option<u64>,
    /// The number of weak global JNI references.
    pub jni_weak_references: Option<u64>,
    /// The cycles of threads that wait for each other.
    pub deadlocks: Vec<Deadlock>,
}

/// Threads of which each waits for the next, and the last for the first.
#[derive(Debug, Clone, Serialize)]
pub struct Deadlock {
    /// The members of the cycle.
    pub threads: Vec<Thread>,
}

/// One thread. A field is absent where it does not apply or is not known.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Thread {
    /// The name.
    pub name: String,
    /// The Java id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<i64>,
    /// Whether this is a virtual thread.
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
    /// The address of the JVM's own `Thread`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Addr>,
    /// The address of the `java.lang.Thread`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Addr>,
    /// The executor or scope that the thread belongs to, as its class and its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<str>>,
    /// Whether it is a daemon thread.
    pub daemon: bool,
    /// The Java priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i64>,
    /// The kernel's id, in the JVM's own PID namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native_id: Option<i32>,
    /// The kernel's id where rsa runs, or in the core's notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_id: Option<i32>,
    /// The nice value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_priority: Option<i32>,
    /// The CPU time used, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_millis: Option<f64>,
    /// The time since the thread started, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elapsed_seconds: Option<f64>,
    /// The Java state.
    #[serde(flatten)]
    pub status: Option<Status>,
    /// The JVM's phrase, such as `waiting on condition`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<&'static str>,
    /// What kind of code the thread is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<ThreadState>,
    /// The stack pointer of the last Java frame, if the thread has left Java code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_java_sp: Option<Addr>,
    /// For a compiler thread, the method that it compiles in the JVM's words, or an empty string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compiling: Option<String>,
    /// The frames, the newest first.
    pub frames: Vec<Frame>,
    /// The lock or the class that keeps the thread from running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Box<Wait>>,
    /// The `java.util.concurrent` locks that it owns, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synchronizers: Option<Vec<ObjectName>>,
    /// The virtual thread that it carries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounted: Option<Box<Thread>>,
    /// The name of the thread that carries it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carrier: Option<String>,
    /// Whether it is a virtual thread that waits without giving up its carrier.
    #[serde(skip_serializing_if = "is_false")]
    pub pinned: bool,
}

fn is_false(value: &bool) -> bool {
    !value
}

/// A `Thread.State`, with the reason that the JVM prints beside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Status {
    /// Such as `TIMED_WAITING`.
    pub state: &'static str,
    /// `sleeping`, `parking` or `on object monitor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    /// The JVMTI state bits.
    #[serde(skip)]
    pub bits: u32,
}

impl Status {
    pub(super) const RUNNABLE: u32 = 5;
    pub(super) const BLOCKED: u32 = 1025;
    pub(super) const IN_WAIT: u32 = 401;
    pub(super) const PARKED: u32 = 657;
    /// What a time limit adds to the two above.
    pub(super) const TIMED: u32 = 16;

    pub(crate) fn from_bits(bits: u32) -> Self {
        let (state, reason) = match bits {
            0 => ("NEW", None),
            2 => ("TERMINATED", None),
            Self::RUNNABLE => ("RUNNABLE", None),
            225 => ("TIMED_WAITING", Some("sleeping")),
            Self::IN_WAIT => ("WAITING", Some("on object monitor")),
            417 => ("TIMED_WAITING", Some("on object monitor")),
            Self::PARKED => ("WAITING", Some("parking")),
            673 => ("TIMED_WAITING", Some("parking")),
            Self::BLOCKED => ("BLOCKED", Some("on object monitor")),
            _ => ("UNKNOWN", None),
        };
        Self { state, reason, bits }
    }
}

/// One line of a stack trace. A dump can have millions, so it is kept small.
#[derive(Debug, Clone, Serialize)]
pub struct Frame {
    /// What runs there.
    pub kind: FrameKind,
    /// Where it is. Frames at the same place share this.
    #[serde(flatten)]
    pub place: Arc<Place>,
    /// How the frame was found.
    pub found_by: FoundBy,
    /// Whether the line and the inlined methods are only close, because the code was running.
    #[serde(skip_serializing_if = "is_false")]
    pub approximate: bool,
    /// Whether the frame will go on in the interpreter.
    #[serde(skip_serializing_if = "is_false")]
    pub deoptimized: bool,
    /// What the frame holds or waits for, in the order of the JVM's own dump.
    #[serde(skip_serializing_if = "ThinVec::is_empty")]
    pub locks: ThinVec<Lock>,
    /// The arguments and local variables, if they were asked for.
    #[serde(skip_serializing_if = "ThinVec::is_empty")]
    pub locals: ThinVec<Variable>,
}

/// A place in the code.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Place {
    Java(JavaPlace),
    Native {
        pc: Addr,
        #[serde(flatten)]
        symbol: Option<NativeSymbol>,
        #[serde(skip)]
        is_return_address: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        signal: Option<Signal>,
    },
    Stub {
        pc: Addr,
        name: String,
    },
    Gap {
        reason: String,
    },
}

/// A signal that interrupted a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Signal {
    /// The signal's number.
    pub number: i32,
    /// The faulting address, unless a process sent the signal.
    pub address: Option<Addr>,
}

/// A place in a Java method.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs)]
pub struct JavaPlace {
    pub class: Arc<str>,
    pub method: String,
    pub module: Option<Arc<Module>>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub bci: u32,
    pub native: bool,
    /// Whether the stack trace of an exception would leave the frame out.
    #[serde(skip_serializing_if = "is_false")]
    pub hidden: bool,
    /// What follows `at` in the JVM's own dump.
    #[serde(skip)]
    pub text: String,
}

impl Frame {
    /// The place, if it is in a Java method.
    pub fn java(&self) -> Option<&JavaPlace> {
        if let Place::Java(place) = &*self.place { Some(place) } else { None }
    }
}

/// An argument or a local variable.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct Variable {
    pub name: String,
    pub descriptor: String,
    pub value: Shown,
}

/// An object as a thread dump names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ObjectName {
    /// The address, which an object that the compiler has taken apart does not have.
    pub address: Option<Addr>,
    /// Its class.
    pub class: Arc<str>,
    /// The class that it stands for, if it is a `java.lang.Class`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror_of: Option<Arc<str>>,
}

impl ObjectName {
    pub(crate) fn of(object: Object) -> Read<Self> {
        Ok(Self {
            address: Some(object.address),
            class: object.class()?.name()?,
            mirror_of: object.mirrored_class()?.map(|class| class.name()).transpose()?,
        })
    }
}

/// A frame's relation to a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum LockState {
    Locked,
    WaitingToLock,
    WaitingOn,
    WaitingToRelock,
    Parking,
    Eliminated,
    /// The object is the class whose initialisation the thread waits for.
    ClassInitialization,
}

/// A lock that a frame holds or waits for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[allow(missing_docs)]
pub struct Lock {
    pub state: LockState,
    #[serde(flatten)]
    pub object: ObjectName,
}

/// What kind of thing a thread waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum WaitKind {
    Monitor,
    Synchronizer,
    ClassInitialization,
}

/// Something that has an owner and that a thread waits for. A queue or a latch has none, and is not one.
#[derive(Debug, Clone, Serialize)]
pub struct Wait {
    /// What it is.
    pub kind: WaitKind,
    /// The lock's object, or the class's mirror.
    #[serde(flatten)]
    pub object: ObjectName,
    /// The address of the JVM's `ObjectMonitor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitor: Option<Addr>,
    /// The Java id of the owner, unless the lock has just become free.
    pub owner_id: Option<i64>,
    /// The name of the owner.
    pub owner: Option<String>,
    #[serde(skip)]
    pub(super) clue: crate::vm::LockOwner,
}
