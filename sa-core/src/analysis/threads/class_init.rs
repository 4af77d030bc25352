//! Finds the class whose initialisation a thread waits for. No exported field names it.

use super::{Lock, LockState, ObjectName, Reader, Status, Thread, Wait, WaitKind};
use crate::memory::{Addr, MemoryExt, Read};
use crate::vm::{Class, JavaThread, LockOwner, Object, ThreadState};

impl<'s> Reader<'s> {
    /// Such a thread is runnable for Java and waits in the JVM, with no `Object.wait` frame.
    pub(super) fn add_class_wait(&self, thread: JavaThread<'s>, entry: &mut Thread) -> Read<()> {
        let is_waiting_in_vm = thread.state()? == ThreadState::Blocked
            && matches!(thread.activity()?, "in Object.wait()" | "waiting on condition");
        let may_be_initializing =
            entry.has_status(Status::RUNNABLE) || (entry.is_virtual && thread.waiting_monitor()?.is_some());
        let Some(top) = entry.top().filter(|_| is_waiting_in_vm && may_be_initializing && !entry.is_in_wait()) else {
            return Ok(());
        };
        let Some((class, initializer)) = self.awaited_class(thread)? else { return Ok(()) };
        let object = ObjectName {
            address: class.mirror()?.map(|mirror| mirror.address),
            class: "java.lang.Class".into(),
            mirror_of: Some(class.name()?),
        };
        entry.frames[top].locks.insert(0, Lock { state: LockState::ClassInitialization, object: object.clone() });
        entry.waits_for = Some(Box::new(Wait {
            kind: WaitKind::ClassInitialization,
            object,
            monitor: None,
            owner_id: None,
            owner: None,
            clue: LockOwner::Address(initializer),
        }));
        Ok(())
    }

    fn awaited_class(&self, thread: JavaThread<'s>) -> Read<Option<(Class<'s>, Addr)>> {
        let vm = self.vm;
        let in_other_hands = |class: Class<'s>| {
            let initializer = class.initializer().ok()?.filter(|&other| other != thread.address)?;
            (class.mirror().ok()??.mirrored_class().ok()?? == class).then_some((class, initializer))
        };
        if thread.layout().names_awaited_class {
            // The field is among the last of the structure, after all that are exported.
            let start = thread.layout().near_continuation_entry;
            let words = vm.memory.ptrs(thread.address + start, thread.layout().size.saturating_sub(start) / 8)?;
            return Ok(words
                .into_iter()
                .filter(|word| word.0 >> 16 != 0 && word.is_word_aligned())
                .find_map(|word| in_other_hands(vm.class_at(word))));
        }
        // The thread waits on an array that an injected field of the class's mirror holds.
        let Some(lock) = thread.waiting_monitor()?.map(|monitor| monitor.object()).transpose()?.flatten() else {
            return Ok(None);
        };
        let holds_lock = |mirror: Object| {
            Ok(mirror.class()?.reference_offsets()?.into_iter().any(|offset| {
                vm.object_in_field(mirror.address + offset.into()).is_ok_and(|field| field == Some(lock))
            }))
        };
        let has_lock = |class: Class| class.mirror()?.map_or(Ok(false), holds_lock);
        Ok(vm.classes().filter_map(in_other_hands).find(|&(class, _)| has_lock(class) == Read::Ok(true)))
    }
}
