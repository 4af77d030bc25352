use crate::failure::{Failure, Outcome, Status};
use crate::print::{self, Escaped, Out};
use crate::target::{Place, TargetArgs};
use clap::ArgAction;
use clap::builder::PossibleValuesParser;
use sa_core::analysis::counters::CounterSource;
use sa_core::analysis::jstat::{Align, Cell, Reading, STATISTICS};
use serde::{Serialize, Serializer};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::time::{Duration, Instant};

#[derive(Debug, clap::Args)]
#[command(
    disable_help_flag = true,
    override_usage = "rsa jstat -OPTION [-t] [-hN] TARGET [INTERVAL [COUNT]]",
    after_help = "Example:\n  rsa jstat -gcutil -t 4242 1s 10"
)]
pub struct Jstat {
    /// What to print, which the JDK spells -gcutil and so on
    #[arg(long, value_name = "OPTION", required_unless_present = "options", value_parser = PossibleValuesParser::new(STATISTICS.map(|statistics| statistics.name)))]
    report: Option<String>,
    /// List the options
    #[arg(long)]
    options: bool,
    /// Add the seconds since the JVM started
    #[arg(short = 't')]
    timestamp: bool,
    /// Repeat the titles after this many samples
    #[arg(short = 'h', value_name = "N")]
    header_period: Option<u64>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    /// A process id or the path of a core file, an interval such as 250ms or 1s, and a number of samples
    #[arg(value_name = "TARGET [INTERVAL [COUNT]]")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

struct Sample(Vec<Cell>);

impl Serialize for Sample {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|cell| (cell.key, &cell.reading)))
    }
}

#[derive(Serialize)]
struct Samples {
    samples: Vec<Sample>,
}

/// A number alone is milliseconds.
fn interval(word: &OsStr) -> Result<Duration, Failure> {
    let text = word.to_string_lossy();
    let parsed = text.parse().ok().map(Duration::from_millis).or_else(|| humantime::parse_duration(&text).ok());
    parsed
        .filter(|interval| !interval.is_zero() && interval.as_secs() < 1 << 32)
        .ok_or_else(|| Failure::Usage(format!("'{text}' is not an interval such as 250ms or 1s")))
}

fn line(out: &mut Out, cells: impl Iterator<Item = (String, usize, Align)>) -> std::io::Result<()> {
    let aligned = cells.map(|(text, width, align)| match align {
        Align::Left => format!("{text:<width$}"),
        Align::Center => format!("{text:^width$}"),
        Align::Right => format!("{text:>width$}"),
    });
    writeln!(out, "{}", aligned.collect::<Vec<_>>().join(" "))
}

fn row(out: &mut Out, cells: &[Cell], with_titles: bool) -> std::io::Result<()> {
    if with_titles {
        line(out, cells.iter().map(|cell| (cell.title.into(), cell.width, cell.title_align)))?;
    }
    let text = |reading: &Reading| match reading {
        Reading::Absent => "-".into(),
        Reading::Count(count) => count.to_string(),
        Reading::Measure(value, decimals) => format!("{value:.decimals$}"),
        Reading::Text(text) => Escaped(text).to_string(),
    };
    line(out, cells.iter().map(|cell| (text(&cell.reading), cell.width, cell.align)))
}

impl Jstat {
    pub fn run(self) -> Outcome {
        let Some(statistics) = STATISTICS.iter().find(|statistics| Some(statistics.name) == self.report.as_deref())
        else {
            print::to_stdout(|out| STATISTICS.iter().try_for_each(|statistics| writeln!(out, "-{}", statistics.name)))?;
            return Ok(Status::Complete);
        };
        let (place, rest) = self.target.split(&self.operands, 0)?;
        let (period, count) = match (rest, &place) {
            ([], _) => (Duration::ZERO, 1),
            (_, Place::Core(_)) => {
                return Err(Failure::Usage("a core has only one sample, so it takes no interval".into()));
            }
            ([_], _) if self.target.json => {
                return Err(Failure::Usage("--json prints one object, so it needs a COUNT after the interval".into()));
            }
            ([every], _) => (interval(every)?, u64::MAX),
            ([every, count], _) => (
                interval(every)?,
                count
                    .to_string_lossy()
                    .parse()
                    .map_err(|_| Failure::Usage(format!("'{}' is not a count", count.display())))?,
            ),
            _ => return Err(Failure::Usage("only an interval and a count can follow the target".into())),
        };
        let source = CounterSource::open(self.target.locate(&place)?)?;
        let (mut samples, mut next) = (Vec::new(), Instant::now());
        for index in 0..count {
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
            next += period;
            let counters = match source.read() {
                // A JVM that ends while it is watched ends the watching.
                Err(sa_core::Error::Exited(_)) if index > 0 => break,
                counters => counters?,
            };
            let cells: Vec<Cell> = self
                .timestamp
                .then(|| Cell::timestamp(source.uptime(&counters)))
                .into_iter()
                .chain(statistics.sample(&counters))
                .collect();
            let with_titles = index.is_multiple_of(self.header_period.unwrap_or(0));
            if self.target.json {
                samples.push(Sample(cells));
            } else if !print::to_stdout(|out| row(out, &cells, with_titles))? {
                break;
            }
        }
        print::report(source.report(Samples { samples }), self.target.json, |_, _| Ok(()))
    }
}
