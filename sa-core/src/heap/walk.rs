//! Visits every object of a heap whose spaces can be parsed.
//!
//! Each object's address depends on the size of the one before, so one stretch is bound by latency. A worker
//! therefore walks several stretches in lockstep, and long ones are divided at guessed starts, each of which is
//! checked when the stretch before it arrives there.

use super::cursor::Cursor;
use super::parser::{Parser, min_block_bytes};
use super::plan::{Kind, Stretch};
use super::sinks::{Found, Instances, Sink};
use super::{HEADER_BYTES, Heap, ObjectSet, Recent, Shared, Window};
use crate::gc::Generation;
use crate::memory::{Addr, Fault, MemoryExt, PageCache, Read, set_bits, words};
use crate::parallel::{in_parallel, worker_count};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

const LANES: usize = 6;
const PIECE_BYTES: Range<u64> = 256 << 10..2 << 20;
/// How far a start is looked for. Further on, the guess is probably inside a large array.
const GUESS_BYTES: u64 = 2 << 10;
const WORKER_CACHE_BYTES: usize = 256 << 10;
/// Beyond this many holes, the rest of a stretch is taken as one.
const MAX_HOLES: usize = 256;

/// Where the walk of one stretch ended, and what it had to skip.
#[derive(Debug, Clone, Default)]
struct Outcome {
    next: Addr,
    holes: Vec<(Range<Addr>, Option<Fault>)>,
}

struct Lane<'h> {
    index: usize,
    stretch: Stretch,
    outcome: Outcome,
    window: Window<'h>,
}

impl Lane<'_> {
    /// Where the fast loop can go on. It leaves out both ends of the stretch, which share words of a bitmap with others.
    fn cursor(&self) -> Option<Cursor<'_>> {
        let (at, Stretch { start, end, .. }) = (self.outcome.next, self.stretch);
        Cursor::new(self.window.tail(at), at, end.align_down(ObjectSet::WORD_BYTES))
            .filter(|_| at >= start.align_up(ObjectSet::WORD_BYTES))
    }
}

struct Walker<'h, S> {
    heap: &'h Shared,
    cache: PageCache,
    recent: Recent,
    sink: S,
    outcomes: Vec<(usize, Outcome)>,
}

/// Passes objects on to be taken back.
struct Undo<'s, S>(&'s mut S);

impl<S: Sink> Sink for Undo<'_, S> {
    fn add(&mut self, object: Found) {
        self.0.remove(object);
    }

    fn remove(&mut self, object: Found) {
        self.0.add(object);
    }
}

impl<S: Sink> Sink for &mut S {
    fn add(&mut self, object: Found) {
        (**self).add(object);
    }

    fn remove(&mut self, object: Found) {
        (**self).remove(object);
    }
}

impl Heap<'_> {
    /// Gives each object, dead or alive, to one of the sinks. What cannot be parsed is recorded as a gap.
    pub(crate) fn walk<S: Sink>(&self, new_sink: impl Fn() -> S) -> Vec<S> {
        let (sinks, stretches, outcomes) = self.walk_stretches(new_sink);
        self.report_holes(&stretches, outcomes);
        sinks
    }

    /// The objects that can be parsed and that pass `is_wanted`, in a heap that is expected to have holes.
    pub(crate) fn search(&self, is_wanted: impl Fn(&Found) -> bool + Copy + Send) -> Vec<Found> {
        Instances::merge(self.walk_stretches(|| Instances::new(is_wanted, usize::MAX)).0)
    }

    fn walk_stretches<S: Sink>(&self, new_sink: impl Fn() -> S) -> (Vec<S>, Vec<Stretch>, Vec<Outcome>) {
        let heap = &self.shared;
        let mut walkers: Vec<Walker<S>> = (0..worker_count()).map(|_| Walker::new(heap, new_sink())).collect();
        let stretches = self.divide(walkers.len());
        heap.progress.begin(stretches.iter().map(|stretch| stretch.end - stretch.start).sum());
        let next = AtomicUsize::new(0);
        in_parallel(&mut walkers, |walker| {
            walker.run(|| {
                Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|index| Some((index, *stretches.get(index)?)))
            })
        });

        let mut outcomes = vec![Outcome::default(); stretches.len()];
        walkers
            .iter_mut()
            .flat_map(|walker| walker.outcomes.drain(..))
            .for_each(|(index, outcome)| outcomes[index] = outcome);
        let mut sinks: Vec<S> = walkers.into_iter().map(|walker| walker.sink).collect();
        for index in 1..stretches.len() {
            let (before, stretch, arrived) = (stretches[index - 1], stretches[index], outcomes[index - 1].next);
            if before.limit > before.end && arrived != stretch.start {
                Walker::new(heap, Undo(&mut sinks[0])).run_one(stretch);
                outcomes[index] = Walker::new(heap, &mut sinks[0]).run_one(Stretch { start: arrived, ..stretch });
            }
        }
        (sinks, stretches, outcomes)
    }

    fn divide(&self, workers: usize) -> Vec<Stretch> {
        let (plan, parser) = (&self.shared.plan, Parser::new(&self.shared, &self.vm.memory));
        let piece = (self.map().used_bytes() / (workers * LANES * 16) as u64).clamp(PIECE_BYTES.start, PIECE_BYTES.end);
        let mut pieces = Vec::new();
        for &whole in &plan.stretches {
            let mut rest = whole;
            let is_divisible = matches!(whole.kind, Kind::Dense | Kind::FreeList) && plan.compaction.is_none();
            for index in (1..(whole.end - whole.start) / piece).filter(|_| is_divisible) {
                let near = whole.start + index * piece;
                if let Some(guess) = parser.find_start(near, near + GUESS_BYTES, &whole) {
                    pieces.push(Stretch { end: guess, ..rest });
                    rest.start = guess;
                }
            }
            pieces.push(rest);
        }
        pieces
    }

    fn report_holes(&self, stretches: &[Stretch], outcomes: Vec<Outcome>) {
        let mut allocations = self.shared.plan.allocating_threads;
        for (stretch, outcome) in stretches.iter().zip(outcomes) {
            for (hole, fault) in outcome.holes {
                // An allocation that is not finished is the last thing in its buffer or its space.
                let is_last = fault.is_none() && hole.end == stretch.limit && stretch.kind != Kind::Marked;
                if is_last && stretch.kind != Kind::ActiveBuffer && allocations > 0 {
                    allocations -= 1;
                    if self.map().is_generational && stretch.generation != Generation::Eden {
                        self.vm.note(format!(
                            "{} bytes at {:?} are taken for an allocation that is not finished",
                            hole.end - hole.start,
                            hole.start
                        ));
                    }
                } else if !(is_last && stretch.kind == Kind::ActiveBuffer) {
                    match fault {
                        Some(Fault::Released) => self.vm.damage("the rest of the heap was not read"),
                        Some(fault) => self.vm.damage(format!(
                            "{} bytes of the heap at {:?} are left out: {fault}",
                            hole.end - hole.start,
                            hole.start
                        )),
                        None => self.vm.damage(format!(
                            "{} bytes of the heap at {:?} are left out: they are not objects",
                            hole.end - hole.start,
                            hole.start
                        )),
                    }
                }
            }
        }
    }
}

impl<'h, S: Sink> Walker<'h, S> {
    fn new(heap: &'h Shared, sink: S) -> Self {
        Self {
            heap,
            cache: PageCache::new(heap.memory.clone(), WORKER_CACHE_BYTES),
            recent: Recent::new(),
            sink,
            outcomes: Vec::new(),
        }
    }

    fn run_one(mut self, stretch: Stretch) -> Outcome {
        let mut only = Some((0, stretch));
        self.run(|| only.take());
        self.outcomes.pop().map(|(_, outcome)| outcome).unwrap_or_default()
    }

    fn run(&mut self, mut next_stretch: impl FnMut() -> Option<(usize, Stretch)>) {
        let (mut lanes, mut spare_windows) = (Vec::<Lane>::new(), Vec::new());
        loop {
            while let Some((index, stretch)) = (lanes.len() < LANES).then(&mut next_stretch).flatten() {
                let mut window = spare_windows.pop().unwrap_or_else(|| Window::new(&*self.heap.memory));
                // What the window held for another stretch may reach beyond this one's limit.
                window.clear();
                lanes.push(Lane {
                    index,
                    stretch,
                    outcome: Outcome { next: stretch.start, holes: Vec::new() },
                    window,
                });
                // This fills the window, or does all of a stretch that is not dense.
                let last = lanes.len() - 1;
                self.attend(&mut lanes, last, &mut spare_windows);
            }
            let stalled = match (lanes.len(), self.heap.plan.free_list.is_some()) {
                (0, _) => return,
                (LANES, false) => self.lockstep::<LANES, false>(&mut lanes),
                (LANES, true) => self.lockstep::<LANES, true>(&mut lanes),
                _ => self.lockstep::<1, true>(&mut lanes),
            };
            self.attend(&mut lanes, stalled, &mut spare_windows);
        }
    }

    /// Steps the first `N` lanes in turn, and returns the first that needs attention.
    #[inline(never)]
    fn lockstep<const N: usize, const MAY_BE_FREE: bool>(&mut self, lanes: &mut [Lane]) -> usize {
        let (objects, free_list, ruler) =
            (self.heap.classes.objects, self.heap.plan.free_list, self.heap.classes.ruler());
        let cursors: [Option<Cursor>; N] = std::array::from_fn(|index| lanes[index].cursor());
        if let Some(stalled) = cursors.iter().position(Option::is_none) {
            return stalled;
        }
        let mut cursors = cursors.map(|cursor| cursor.unwrap_or_else(|| unreachable!()));
        let generations: [_; N] = std::array::from_fn(|index| lanes[index].stretch.generation);
        let min_bytes: [_; N] = std::array::from_fn(|index| min_block_bytes(lanes[index].stretch.kind, &objects));
        let (recent, sink) = (&mut self.recent, &mut self.sink);
        // Written out for each lane, since the compiler would leave a loop over them rolled and the cursors in memory.
        macro_rules! until_stalled {
            ($($index:literal)*) => {
                loop {
                    $(if let Some(cursor) = cursors.get_mut($index) {
                        let (address, header) = (cursor.address(), cursor.header());
                        let (class, size) = recent.measure(ruler, header);
                        let is_free = MAY_BE_FREE && free_list.is_some_and(|list| list.chunk_bytes(header, &objects).is_some());
                        if is_free || !cursor.advance(if MAY_BE_FREE { size.max(min_bytes[$index % N]) } else { size }) {
                            break $index;
                        }
                        sink.add_alone(Found { address, class, size, generation: generations[$index % N] });
                    })*
                }
            };
        }
        let stalled = until_stalled!(0 1 2 3 4 5 6 7);
        let reached = cursors.map(|cursor| cursor.address());
        lanes.iter_mut().zip(reached).for_each(|(lane, next)| lane.outcome.next = next);
        stalled
    }

    /// Does for one lane what the fast loop cannot, and retires the lane if that ends its stretch.
    fn attend(&mut self, lanes: &mut Vec<Lane<'h>>, index: usize, spare_windows: &mut Vec<Window<'h>>) {
        let lane = &mut lanes[index];
        match lane.stretch.kind {
            Kind::Marked => self.marked(lane),
            Kind::Single => {
                self.careful_step(lane);
                lane.outcome.next = lane.stretch.end;
            }
            _ if self.heap.plan.compaction.is_some() => {
                while lane.outcome.next < lane.stretch.end {
                    self.careful_step(lane);
                }
            }
            _ => {
                let mut is_stalled = lane.cursor().is_some();
                while lane.outcome.next < lane.stretch.end {
                    let (at, limit) = (lane.outcome.next, lane.stretch.limit);
                    if limit - at >= HEADER_BYTES as u64 {
                        lane.window.view(at, HEADER_BYTES as u64, limit).ok();
                    }
                    if !std::mem::take(&mut is_stalled) && lane.cursor().is_some() {
                        break;
                    }
                    self.careful_step(lane);
                }
            }
        }
        if lane.outcome.next >= lane.stretch.end {
            let lane = lanes.swap_remove(index);
            self.heap.progress.advance(lane.stretch.end.0.saturating_sub(lane.stretch.start.0));
            self.outcomes.push((lane.index, lane.outcome));
            spare_windows.push(lane.window);
        }
    }

    fn careful_step(&mut self, lane: &mut Lane) {
        let (at, stretch, parser) = (lane.outcome.next, &lane.stretch, Parser::new(self.heap, &self.cache));
        let in_view = lane.window.tail(at).first_chunk().and_then(|header| parser.plain_block(at, header, stretch));
        let block = in_view.map_or_else(|| parser.block(at, stretch), |block| Ok(Some(block)));
        if let Ok(Some(block)) = block {
            if let Some((class, size)) = block.object {
                self.sink.add(Found { address: at, class, size, generation: stretch.generation });
            }
            lane.outcome.next = block.next;
            return;
        }
        // Stale bytes behind an allocation that is not finished can look like objects.
        let may_resume = matches!(stretch.kind, Kind::Dense | Kind::FreeList) && lane.outcome.holes.len() < MAX_HOLES;
        lane.outcome.next =
            may_resume.then(|| parser.find_start(at + 8, stretch.end, stretch)).flatten().unwrap_or(stretch.end);
        lane.outcome.holes.push((at..lane.outcome.next, block.err()));
    }

    fn marked(&mut self, lane: &mut Lane) {
        let stretch = lane.stretch;
        if let Err(fault) = self.each_marked(lane) {
            lane.outcome.holes.push((lane.outcome.next..stretch.end, Some(fault)));
        }
        lane.outcome.next = stretch.end;
    }

    fn each_marked(&mut self, lane: &mut Lane) -> Read<()> {
        let (stretch, marks) = (lane.stretch, self.heap.map.marks.ok_or(Fault::Missing("a marking bitmap"))?);
        let parser = Parser::new(self.heap, &self.cache);
        // A region starts at a whole word of the bitmap.
        let (first_bit, bit_count) =
            ((stretch.start - marks.heap_start) >> marks.shift, (stretch.end - stretch.start) >> marks.shift);
        let bitmap = self.heap.memory.bytes(marks.bits + first_bit / 8, 8 * bit_count.div_ceil(64))?;
        for at in
            set_bits(words(&bitmap)).take_while(|&bit| bit < bit_count).map(|bit| stretch.start + (bit << marks.shift))
        {
            lane.outcome.next = at;
            let in_view = lane.window.view(at, 8, stretch.limit)?.first_chunk();
            let object = match in_view.and_then(|header| parser.plain_block(at, header, &stretch)) {
                Some(block) => block.object,
                None => parser.block(at, &stretch)?.ok_or(Fault::Invalid(at, "object"))?.object,
            };
            if let Some((class, size)) = object {
                self.sink.add(Found { address: at, class, size, generation: stretch.generation });
            }
        }
        Ok(())
    }
}
