//! What only a debugger asks about.

use super::probe::Probe;

#[derive(Debug, Clone, Copy)]
pub struct Debugger {
    /// From JDK 25 the mirror has the modifiers instead.
    pub class_modifiers: Option<u64>,
    pub source_debug_extension: Option<u64>,
    /// The major and the minor version of a class file.
    pub class_version: Option<(u64, u64)>,
    /// Whether a thread in `Object.wait` counts as contending for the monitor before it is notified.
    pub waiting_is_contention: bool,
    /// The major and the minor version of the protocol, which follow those of the JDK.
    pub protocol: (i32, i32),
}

impl Debugger {
    pub fn resolve(probe: Probe) -> Self {
        let major = probe.offset("ConstantPool::_major_version | InstanceKlass::_major_version");
        let minor = probe.offset("ConstantPool::_minor_version | InstanceKlass::_minor_version");
        Self {
            class_modifiers: probe.offset("Klass::_modifier_flags").ok(),
            source_debug_extension: probe.offset("InstanceKlass::_source_debug_extension").ok(),
            class_version: major.ok().zip(minor.ok()),
            waiting_is_contention: probe.release < 23,
            protocol: if probe.release > 8 { (probe.release as i32, 0) } else { (1, 8) },
        }
    }
}
