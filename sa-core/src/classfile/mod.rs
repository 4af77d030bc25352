//! Class files rebuilt from loaded classes.
//!
//! While the JVM is paused, each class is only copied out. Its stack maps are inferred and its bytes put together
//! afterwards.

mod class;
mod folder;
mod frames;
mod hierarchy;
mod method;
mod model;
mod pattern;
mod pool;
mod source;
mod stack_map;

pub use folder::Folder;

use crate::Result;
use crate::layout::class_file::ClassFiles;
use crate::memory::{Addr, MemoryExt, Read};
use crate::vm::bytecode::Opcodes;
use crate::vm::code::CodeCache;
use crate::vm::{Class, Damage, Jvm, LoaderData, Need, Options, Report, Snapshot};
use hierarchy::Hierarchy;
use model::Model;
use pattern::Pattern;
use serde::Serialize;
use source::Source;
use std::sync::Arc;

/// The most memory that the copies of all classes may take.
const MAX_COPIED_BYTES: u64 = 1 << 30;

/// A class file that was rebuilt from a loaded class.
#[derive(Debug, Clone, Serialize)]
pub struct ClassFile {
    /// The name as the JVM's tools print it.
    pub name: Arc<str>,
    /// The name in the file, with slashes.
    #[serde(skip)]
    pub internal_name: String,
    /// The address of the JVM's `Klass`.
    pub address: Addr,
    /// The class of the defining loader, unless that is the boot loader.
    pub loader: Option<Arc<str>>,
    /// Whether the JVM had dropped the stack maps, so that rsa has worked them out from the code.
    pub has_inferred_stack_maps: bool,
    /// The content of the file.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

/// What is taken out of the paused JVM.
#[derive(Default)]
struct Copied {
    classes: Vec<(ClassFile, Model)>,
    hierarchy: Hierarchy,
    has_match: bool,
    other_names: Vec<Arc<str>>,
}

impl ClassFile {
    /// Rebuilds the classes whose names match `pattern`, which has dots or slashes, and `*` for any characters.
    pub fn capture(jvm: &Jvm, options: &Options, pattern: &str) -> Result<Report<Vec<Self>>> {
        let (layout, wanted) = (ClassFiles::resolve(jvm.probe())?, Pattern::new(pattern));
        let opcodes = {
            let vm = jvm.glance(options)?;
            Opcodes::read(&CodeCache::new(&vm)?)?
        };
        let Report { content: copied, mut damage, notes } =
            jvm.capture(options, Need::Threads, |vm| Ok(Copied::read(vm, &layout, &opcodes, &wanted)))?;
        if !copied.has_match && damage.is_empty() {
            return Err(crate::analysis::names::unknown("class", pattern, copied.other_names.iter()));
        }
        let mut files = Vec::new();
        for (mut file, mut model) in copied.classes {
            let mut gap = |what: &str| damage.push(Damage { description: format!("{} {what}", file.name) });
            file.has_inferred_stack_maps = stack_map::is_incomplete(&model);
            if file.has_inferred_stack_maps && !stack_map::complete(&mut model, &copied.hierarchy) {
                gap("will not pass the verifier: the JVM has dropped a stack map that cannot be inferred");
            }
            match model.into_bytes() {
                Some(bytes) => files.push(Self { bytes, ..file }),
                None => gap("is left out: it has more constants or members than a class file can hold"),
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Report { content: files, damage, notes })
    }
}

impl Copied {
    fn read(vm: &Snapshot, layout: &ClassFiles, opcodes: &Opcodes, pattern: &Pattern) -> Self {
        let (mut copied, mut spent) = (Self::default(), 0);
        // The oldest loader comes first, so that its class gets the plain path when names collide.
        let named = |class| Read::Ok(if is_real(class, layout)? { Some((class, class.name()?)) } else { None });
        let classes: Vec<_> = (vm.loaders().rev().flat_map(LoaderData::classes))
            .filter_map(|class| vm.salvage(named(class), || "a class is left out".into())?)
            .collect();
        for (class, name) in &classes {
            if !pattern.matches(name) {
                copied.other_names.push(name.clone());
                continue;
            }
            copied.has_match = true;
            if spent > MAX_COPIED_BYTES {
                vm.damage("the matching classes take more than 1 GiB, so some are left out; narrow the pattern");
                break;
            }
            let mut copy = || {
                let source = Source::new(*class, layout, opcodes)?;
                let model = class::rebuild(&source)?;
                spent += source.spent();
                Read::Ok((describe(*class)?, model))
            };
            copied.classes.extend(vm.salvage(copy(), || format!("{name} is left out")));
        }
        if copied.classes.iter().any(|(_, model)| stack_map::is_incomplete(model)) {
            for (class, name) in classes {
                vm.salvage(copied.hierarchy.add(class), || format!("the superclass of {name} is unknown"));
            }
        }
        copied
    }
}

/// Loaders also list array types, classes that are still being parsed, and the leftovers of redefinition.
fn is_real(class: Class, layout: &ClassFiles) -> Read<bool> {
    let (memory, common) = (&class.vm.memory, &class.vm.layout.class);
    Ok(!class.is_array()?
        && common.init_state.of(memory, class.address)? >= layout.loaded
        && memory.ptr(class.constants()? + common.pool_holder)? == class.address)
}

fn describe(class: Class) -> Read<ClassFile> {
    Ok(ClassFile {
        name: class.name()?,
        internal_name: class.vm.symbol(class.pointer(class.vm.layout.class.name)?)?,
        address: class.address,
        loader: class.loader_name()?,
        has_inferred_stack_maps: false,
        bytes: Vec::new(),
    })
}
