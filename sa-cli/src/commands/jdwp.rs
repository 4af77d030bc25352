use crate::failure::{Failure, Outcome, Status};
use crate::print::{self, tell};
use crate::target::{Place, TargetArgs};
use sa_core::Doing;
use sa_core::jdwp::{Debuggee, Incident, PrivateCore};
use sa_core::target::Process;
use sa_core::vm::Options;
use std::ffi::OsString;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa jdwp --listen 5005 app.core\n  jdb -attach 5005")]
pub struct Jdwp {
    /// Where to wait for debuggers; HOST is loopback if left out, * means every interface, and port 0 picks a free port
    #[arg(long, value_name = "[HOST:]PORT", value_parser = address, default_value = "0")]
    listen: String,
    /// Connect to a debugger that listens, and end when it leaves
    #[arg(long, value_name = "HOST:PORT", value_parser = address, conflicts_with = "listen")]
    connect: Option<String>,
    /// A process id or the path of a core file
    #[arg(value_name = "TARGET")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

fn address(text: &str) -> Result<String, &'static str> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    let port: u16 = port.parse().map_err(|_| "PORT is a number up to 65535")?;
    Ok(match host {
        "" => format!("127.0.0.1:{port}"),
        "*" => format!("0.0.0.0:{port}"),
        host => format!("{host}:{port}"),
    })
}

impl Jdwp {
    pub fn run(self) -> Outcome {
        if self.target.json {
            return Err(Failure::Usage("jdwp prints no report, so it takes no --json".into()));
        }
        let mut place = self.target.only(&self.operands)?;
        let cannot_listen = || format!("cannot listen on {}", self.listen);
        // A port that is taken should not cost the JVM a pause.
        let listener =
            self.connect.is_none().then(|| TcpListener::bind(&self.listen)).transpose().doing(cannot_listen)?;
        let (mut status, mut copy) = (Status::Complete, None);
        if let Place::Process(id) = place {
            let process = Process::open(id)?;
            let core = self.target.read(|options| PrivateCore::write(&process, options, &std::env::temp_dir()))?;
            status = print::findings(&core);
            place = Place::Core(copy.insert(core.content).path());
        }
        let jvm = self.target.open(&place)?;
        let vm = jvm.snapshot(&Options::default())?;
        let debuggee = Debuggee::new(&vm)?;
        let mut report = |incident| match incident {
            Incident::Dropped(peer, cause) => tell(format_args!("rsa: the connection from {peer} has ended: {cause}")),
            Incident::Gaps(gaps) if print::findings(&gaps) == Status::Partial => status = Status::Partial,
            Incident::Gaps(_) => {}
        };
        if let Some(listener) = listener {
            let bound = listener.local_addr().doing(cannot_listen)?;
            print::to_stdout(|out| writeln!(out, "Listening for transport dt_socket at address: {}", bound.port()))?;
            if !bound.ip().is_loopback() {
                tell(format_args!(
                    "rsa: note: JDWP has no password, so whoever reaches {bound} can read the whole heap"
                ));
            }
            report(Incident::Gaps(vm.report(())));
            debuggee.listen(&listener, report).doing(cannot_listen)?;
        } else if let Some(debugger) = &self.connect {
            let stream =
                TcpStream::connect(debugger).doing(|| format!("cannot connect to a debugger at {debugger}"))?;
            print::to_stdout(|out| writeln!(out, "Connected to the debugger at {debugger}"))?;
            report(Incident::Gaps(vm.report(())));
            debuggee.serve(&stream, report).doing(|| format!("the connection to {debugger} has ended"))?;
        }
        Ok(status)
    }
}
