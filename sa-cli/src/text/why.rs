//! A diagnosis on one screen. `--json` has all that this leaves out.

use super::threads;
use crate::print::{Escaped, Out};
use clap::builder::styling::{self, AnsiColor};
use sa_core::analysis::why::{Diagnosis, Finding, Kind, some_names, waiting_place};
use sa_core::vm::Style;
use std::io::{Result, Write};

/// This many findings are shown with their evidence, and the others in one line each.
const DETAILED: usize = 3;
const EVIDENCE_LINES: usize = 5;
const STACKS: usize = 2;
/// The frames that all detailed findings share.
const FRAMES: usize = 24;
/// The top of a crashed stack is always shown.
const CRASH_FRAMES: usize = 6;

pub fn diagnosis(out: &mut Out, diagnosis: &Diagnosis, style: Style, has_colour: bool) -> Result<()> {
    let paint = |colour: AnsiColor| if has_colour { colour.on_default().bold() } else { styling::Style::new() };
    writeln!(
        out,
        "{} {}, {} threads",
        Escaped(&diagnosis.jvm.name),
        Escaped(&diagnosis.jvm.version),
        diagnosis.thread_count
    )?;
    if diagnosis.findings.is_empty() {
        writeln!(out, "\n{0}Nothing is wrong that rsa can see.{0:#}", paint(AnsiColor::Green))?;
        if !diagnosis.waiting.is_empty() {
            writeln!(out, "\nIf it hangs all the same, look at what these threads wait for:")?;
        }
        return diagnosis.waiting.iter().take(EVIDENCE_LINES).try_for_each(|group| {
            let (names, place) = (some_names(group.threads.iter()), waiting_place(&group.frames));
            writeln!(out, "   {}\n\tin {}", Escaped(&names), Escaped(&place))
        });
    }
    let stack_count: usize =
        diagnosis.findings.iter().take(DETAILED).map(|finding| finding.stacks.len().min(STACKS)).sum();
    for (index, finding) in diagnosis.findings.iter().enumerate() {
        let colour = paint(if finding.kind <= Kind::PoolBlocked { AnsiColor::Red } else { AnsiColor::Yellow });
        writeln!(
            out,
            "{}{colour}{}. {}{colour:#}",
            if index <= DETAILED { "\n" } else { "" },
            index + 1,
            Escaped(&finding.summary)
        )?;
        if index < DETAILED {
            details(out, finding, (FRAMES / stack_count.max(1)).min(FRAMES / 2), style)?;
            writeln!(out, "   {0}Next:{0:#} {1}", paint(AnsiColor::Cyan), Escaped(&finding.next))?;
        }
    }
    Ok(())
}

fn details(out: &mut Out, finding: &Finding, frame_count: usize, style: Style) -> Result<()> {
    finding.evidence.iter().take(EVIDENCE_LINES).try_for_each(|line| writeln!(out, "   {}", Escaped(line)))?;
    for group in finding.stacks.iter().take(STACKS) {
        let count = if group.threads.len() > 1 {
            format!(" ({} threads with this stack)", group.threads.len())
        } else {
            String::new()
        };
        writeln!(out, "   {}{count}:", Escaped(&some_names(group.threads.iter())))?;
        // Native frames and those of the JDK are many and alike. The newest says enough, and the program's say where.
        let first_own =
            group.frames.iter().position(|frame| frame.java().is_some_and(|place| !place.is_jdk())).unwrap_or(0);
        let newest = if finding.kind == Kind::Crash { CRASH_FRAMES } else { 1 };
        let shown = if first_own > newest + 1 {
            threads::frames(out, &group.frames[..newest], style)?;
            writeln!(out, "\t... {} more", first_own - 1 - newest)?;
            &group.frames[first_own - 1..]
        } else {
            &group.frames
        };
        threads::frames(out, &shown[..shown.len().min(frame_count)], style)?;
        shown
            .len()
            .checked_sub(frame_count)
            .filter(|&more| more > 0)
            .map_or(Ok(()), |more| writeln!(out, "\t... {more} more"))?;
    }
    Ok(())
}
