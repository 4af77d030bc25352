//! The `dt_socket` transport: the handshake, and the exchange of packets with each debugger.

use super::Debuggee;
use super::packet::Command;
use crate::vm::Report;
use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::time::Duration;

const HANDSHAKE: &[u8] = b"JDWP-Handshake";
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 16;
/// `VirtualMachine.Dispose`, after whose reply the connection ends.
const DISPOSE: (u8, u8) = (1, 6);

/// What went wrong without ending the service.
#[derive(Debug)]
pub enum Incident {
    /// The connection from this address has ended with this error.
    Dropped(SocketAddr, io::Error),
    /// An answer had gaps, or could not be read from the target.
    Gaps(Report<()>),
}

/// What a connection's thread hands to the one that owns the snapshot.
enum Message {
    Command(Command, Sender<Vec<u8>>),
    Incident(Incident),
}

impl Debuggee<'_> {
    /// Answers the debugger at the other end of `stream` until it leaves.
    pub fn serve(&self, stream: &TcpStream, mut tell: impl FnMut(Incident)) -> io::Result<()> {
        converse(stream, |command| Ok(self.answer_and_tell(&command, &mut tell)))
    }

    /// Answers every debugger that connects. It returns only if `listener` fails.
    pub fn listen(&self, listener: &TcpListener, mut tell: impl FnMut(Incident)) -> io::Result<()> {
        let (sender, messages) = mpsc::channel();
        // Each connection has a thread for its reading and writing, so that a silent one holds up no other.
        std::thread::scope(|scope| {
            let acceptor = Builder::new().spawn_scoped(scope, move || accept(scope, listener, &sender))?;
            for message in messages {
                match message {
                    Message::Command(command, reply) => drop(reply.send(self.answer_and_tell(&command, &mut tell))),
                    Message::Incident(incident) => tell(incident),
                }
            }
            acceptor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn answer_and_tell(&self, command: &Command, tell: &mut impl FnMut(Incident)) -> Vec<u8> {
        let reply = self.answer(command);
        if self.vm.has_damage() {
            tell(Incident::Gaps(self.vm.report(())));
        }
        reply
    }
}

fn accept<'t>(scope: &'t Scope<'t, '_>, listener: &TcpListener, sender: &Sender<Message>) -> io::Result<()> {
    let mut connections: Vec<ScopedJoinHandle<()>> = Vec::new();
    loop {
        let (stream, peer) = listener.accept()?;
        let dropped = move |error| Message::Incident(Incident::Dropped(peer, error));
        let own_sender = sender.clone();
        let relay = move || {
            let ask = |command| {
                let (reply, answer) = mpsc::channel();
                own_sender.send(Message::Command(command, reply)).map_err(io::Error::other)?;
                answer.recv().map_err(io::Error::other)
            };
            if let Err(error) = converse(&stream, ask) {
                own_sender.send(dropped(error)).ok();
            }
        };
        connections.retain(|connection| !connection.is_finished());
        let started = if connections.len() < MAX_CONNECTIONS {
            Builder::new().spawn_scoped(scope, relay)
        } else {
            Err(io::Error::other(format!("{MAX_CONNECTIONS} debuggers are connected already")))
        };
        match started {
            Ok(connection) => connections.push(connection),
            Err(error) => drop(sender.send(dropped(error))),
        }
    }
}

fn converse(mut stream: &TcpStream, mut answer: impl FnMut(Command) -> io::Result<Vec<u8>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    // The debugger speaks first, whichever side has connected.
    stream.set_read_timeout(Some(HANDSHAKE_PATIENCE))?;
    if !HANDSHAKE.iter().all(|&expected| reader.by_ref().bytes().next().and_then(Result::ok) == Some(expected)) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it did not send the JDWP handshake"));
    }
    stream.set_read_timeout(None)?;
    stream.write_all(HANDSHAKE)?;
    while let Some(command) = Command::read(&mut reader)? {
        let is_last = (command.set, command.number) == DISPOSE;
        stream.write_all(&answer(command)?)?;
        if is_last {
            break;
        }
    }
    Ok(())
}
