//! Real cores with scrambled pages: no panic, no hang, and one of the statuses of the contract.

use crate::cores::segments;
use crate::{histogram, resting};
use corefile_tests::{on_each_jdk, rsa_path, run};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

const PAGE: u64 = 4096;

fn rounds() -> u64 {
    std::env::var("RSA_SCRAMBLES").map_or(60, |count| count.parse().unwrap())
}

fn scramble(page: &mut [u8], random: &mut fastrand::Rng) {
    let (words, _) = page.as_chunks_mut::<8>();
    match random.u8(..6) {
        0 => words.fill([0; 8]),
        1 => words.iter_mut().for_each(|word| random.fill(word)),
        // Real pointers in the wrong places get further than noise, and make cycles.
        2 => random.shuffle(words),
        3 => (0..40).for_each(|_| words[random.usize(..512)] = words[random.usize(..512)]),
        4 => (0..20).for_each(|_| words[random.usize(..512)][random.usize(..8)] ^= 1 << random.u8(..8)),
        _ => (0..20).for_each(|_| {
            words[random.usize(..512)] =
                [u64::MAX, i64::MAX as u64, 0x7fff_ffff, 0xffff_ffff_0000_0000][random.usize(..4)].to_le_bytes()
        }),
    }
}

fn assert_survives(core: &Path, lines: &[&str]) {
    let file = File::options().read(true).write(true).open(core).unwrap();
    let read = |offset: u64| {
        let mut page = vec![0; PAGE as usize];
        file.read_exact_at(&mut page, offset).map(|()| page).unwrap_or_default()
    };
    // Machine code and empty pages would only dilute the damage.
    let is_data = |offset: &u64| (200..4090).contains(&read(*offset).iter().filter(|&&byte| byte == 0).count());
    let pages: Vec<u64> = (0..segments(core).iter().map(|[offset, _, size]| offset + size).max().unwrap())
        .step_by(PAGE as usize)
        .filter(is_data)
        .collect();
    for seed in 0..rounds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let chosen: Vec<(u64, Vec<u8>)> = (0..1 + pages.len() / [20, 100, 400][random.usize(..3)])
            .map(|_| pages[random.usize(..pages.len())])
            .map(|offset| (offset, read(offset)))
            .collect();
        for (offset, original) in &chosen {
            let mut page = original.clone();
            scramble(&mut page, &mut random);
            file.write_all_at(&page, *offset).unwrap();
        }
        let line = lines[seed as usize % lines.len()].replace("CORE", "\"$1\"");
        let script = format!("rm -f out; ulimit -d 2000000; ulimit -t 20; exec \"$0\" {line} >/dev/null");
        let ran =
            run(Command::new("sh").args(["-c", &script]).arg(rsa_path()).arg(core).current_dir(core.parent().unwrap()));
        assert!(matches!(ran.status, Some(0 | 1 | 3)), "seed {seed}: {line}: {:?}\n{:.1000}", ran.status, ran.err);
        chosen.iter().for_each(|(offset, original)| file.write_all_at(original, *offset).unwrap());
    }
}

#[test]
fn scrambled_threads_are_survived() {
    on_each_jdk(|jdk| {
        let jvm =
            if jdk.release >= 25 { crate::virtual_threads::start(jdk, "states", "") } else { resting::start(jdk, "") };
        assert_survives(
            &jvm.rsa_core("--threads-only"),
            &[
                "jstack -m --virtual --locals CORE",
                "why CORE",
                "jstack --json CORE",
                "jinfo CORE",
                "jstat -gc CORE",
                "agents CORE",
            ],
        );
    });
}

#[test]
fn scrambled_heaps_are_survived() {
    on_each_jdk(|jdk| {
        let collectors = jdk.collectors();
        let jvm = histogram::start(jdk, collectors[jdk.release as usize % 11 % collectors.len()]);
        jvm.ask("gc");
        let lines = [
            "jmap -histo CORE",
            "jmap -histo:live CORE",
            "jmap -dump:file=out CORE",
            "jmap -dump:live,file=out CORE",
            "jstack -l CORE",
            "jmap -clstats CORE",
            "jmap -heap CORE",
            "inspect -d 6 CORE Objects.Data.NODES_BY_NUMBER",
            "inspect --path-to-root CORE Objects.ByLocal",
            "jcmd CORE VM.class_hierarchy -i",
            "jcmd CORE Compiler.codelist",
            "dumpclass CORE 'java.util.*' -o classes",
        ];
        assert_survives(&jvm.rsa_core(""), &lines);
    });
}
