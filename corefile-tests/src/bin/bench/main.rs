//! Starts JVMs, takes turns between rsa and the JDK's tools, and prints the median ratios.
//!
//! The arguments are parts of the names of scenes or of rows, such as `standard` or `standard/histo`.

mod library;
mod measure;
mod scenes;
mod unwinding;

use measure::{Line, median};
use scenes::{Row, SCENES};

fn main() {
    let filters: Vec<String> = std::env::args().skip(1).collect();
    if let [job, pid] = &filters[..]
        && let Ok(pid) = pid.parse()
    {
        return library::run(job, pid).expect("an answer");
    }
    let rounds = std::env::var("RSA_ROUNDS").map_or(5, |rounds| rounds.parse().expect("a number of rounds"));
    let is_wanted = |scene: &str, row: &str| {
        let is_named = |filter: &String| {
            filter.split_once('/').map_or(scene.contains(filter) || filter == "all", |(in_scene, in_row)| {
                scene.contains(in_scene) && row.contains(in_row)
            })
        };
        filters.iter().any(is_named) || (filters.is_empty() && scene == "standard")
    };
    println!(
        "| Scene | rsa | Peer | rsa, ms | Peer, ms | Speed | rsa's pause, ms | Peer's pause, ms | Pause | rsa's memory, MB |"
    );
    println!("|---|---|---|--:|--:|--:|--:|--:|--:|--:|");
    for scene in SCENES {
        let rows: Vec<&Row> =
            scene.rows.iter().flat_map(|rows| rows.iter()).filter(|row| is_wanted(scene.name, row.ours)).collect();
        let Some(stage) = (!rows.is_empty()).then(|| scene.start()).flatten() else { continue };
        for row in rows {
            let program = if row.ours.starts_with("LIBRARY") { "" } else { "rsa " };
            let [ours, peer] = [format!("{program}{}", row.ours), row.peer.into()].map(|line| Line::new(&stage, &line));
            // The first turn warms both up, and the JVM starts its attach listener in it.
            let turns: Option<Vec<_>> = (0..=rounds).map(|_| ours.measure().zip(peer.measure())).collect();
            let Some(turns) = turns.as_ref().map(|turns| &turns[1..]) else {
                println!("| {} | `{}` | `{}` | not measured: a command has failed |", scene.name, row.ours, row.peer);
                continue;
            };
            let of = |figure: fn(&(measure::Cost, measure::Cost)) -> f64| median(turns.iter().map(figure));
            let pauses = match of(|turn| turn.0.pause) {
                pause if pause.is_nan() => "| |".into(),
                pause => format!(
                    "{pause:.0} | {:.0} | {:.2}",
                    of(|turn| turn.1.pause),
                    of(|turn| turn.0.pause / turn.1.pause)
                ),
            };
            let shown = |line: &str| line.replace(" PID", "").replace("CORES", &measure::cores().to_string());
            let times = format!(
                "{:.1} | {:.0} | {:.1}x",
                of(|turn| turn.0.wall),
                of(|turn| turn.1.wall),
                of(|turn| turn.1.wall / turn.0.wall)
            );
            println!(
                "| {} | `{}` | `{}` | {times} | {pauses} | {:.0} |",
                scene.name,
                shown(row.ours),
                shown(row.peer),
                ours.peak_megabytes()
            );
        }
    }
    if is_wanted("unwinding", "") {
        unwinding::compare();
    }
}
