//! The wire format: packets, the data in them, and error codes. All numbers are big-endian, and every id has 8 bytes.

use crate::memory::Fault;
use std::io::{self, Read};

const HEADER_BYTES: usize = 11;
const IS_REPLY: u8 = 0x80;
/// Room for a request to redefine large classes, which deserves an error and not the end of the connection.
const MAX_COMMAND_BYTES: usize = 16 << 20;
/// A debugger can ask for a larger array in parts.
pub(super) const MAX_REPLY_BYTES: usize = 256 << 20;

/// The protocol's error codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Code {
    InvalidThread = 10,
    InvalidThreadGroup = 11,
    InvalidObject = 20,
    InvalidClass = 21,
    InvalidMethod = 23,
    InvalidField = 25,
    InvalidFrame = 30,
    OpaqueFrame = 32,
    InvalidSlot = 35,
    InvalidModule = 42,
    NotImplemented = 99,
    AbsentInformation = 101,
    InvalidEventType = 102,
    IllegalArgument = 103,
    OutOfMemory = 110,
    Internal = 113,
    InvalidTag = 500,
    InvalidIndex = 503,
    InvalidLength = 504,
    InvalidString = 506,
    InvalidClassLoader = 507,
    InvalidArray = 508,
    NativeMethod = 511,
}

/// Why a command gets an error.
#[derive(Debug)]
pub(super) enum Refusal {
    /// The command is at fault, or asks for what is not there.
    Code(Code),
    /// The target could not be read.
    Failed(crate::Error),
}

pub(super) type Answer<T = ()> = Result<T, Refusal>;

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self::Code(code)
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.into())
    }
}

impl From<crate::Error> for Refusal {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error)
    }
}

/// Refuses with `code` unless `holds`.
pub(super) fn require(holds: bool, code: Code) -> Answer {
    if holds { Ok(()) } else { Err(code.into()) }
}

/// A packet from the debugger.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Command {
    pub id: u32,
    pub set: u8,
    pub number: u8,
    pub data: Vec<u8>,
}

impl Command {
    /// The next command, or `None` if the debugger has closed the connection between two packets.
    pub fn read(stream: &mut impl Read) -> io::Result<Option<Self>> {
        let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
        // The buffer grows with the bytes that arrive, not with what a header claims.
        let mut up_to = |length: usize| {
            let mut bytes = Vec::new();
            stream.by_ref().take(length as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        let cut_short = || invalid("a packet is cut short".into());
        loop {
            let length = match up_to(4)?[..] {
                [] => return Ok(None),
                [a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
                _ => return Err(cut_short()),
            };
            if !(HEADER_BYTES..=MAX_COMMAND_BYTES).contains(&length) {
                return Err(invalid(format!(
                    "a packet claims {length} bytes, not {HEADER_BYTES} to {MAX_COMMAND_BYTES}"
                )));
            }
            let rest = up_to(length - 4)?;
            let (&[a, b, c, d, flags, set, number], data) =
                rest.split_first_chunk().filter(|_| rest.len() == length - 4).ok_or_else(cut_short)?;
            // Nothing was asked, so a reply means nothing.
            if flags & IS_REPLY == 0 {
                return Ok(Some(Self { id: u32::from_be_bytes([a, b, c, d]), set, number, data: data.into() }));
            }
        }
    }
}

/// The data of a command that has not been read yet.
pub(super) struct Input<'c>(pub &'c [u8]);

impl Input<'_> {
    fn take<const N: usize>(&mut self) -> Answer<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Code::IllegalArgument)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn byte(&mut self) -> Answer<u8> {
        self.take().map(u8::from_be_bytes)
    }

    pub fn int(&mut self) -> Answer<i32> {
        self.take().map(i32::from_be_bytes)
    }

    /// An integer that must not be negative.
    pub fn count(&mut self) -> Answer<usize> {
        Ok(usize::try_from(self.int()?).map_err(|_| Code::IllegalArgument)?)
    }

    pub fn id(&mut self) -> Answer<u64> {
        self.take().map(u64::from_be_bytes)
    }

    pub fn string(&mut self) -> Answer<String> {
        let length = self.count()?;
        let (text, rest) = self.0.split_at_checked(length).ok_or(Code::IllegalArgument)?;
        self.0 = rest;
        Ok(String::from_utf8_lossy(text).into_owned())
    }
}

/// A reply that is being written. Its header is filled in last.
pub(super) struct Reply(Vec<u8>);

impl Reply {
    pub fn new() -> Self {
        Self(vec![0; HEADER_BYTES])
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn byte(&mut self, value: u8) -> &mut Self {
        self.bytes(&[value])
    }

    pub fn boolean(&mut self, value: bool) -> &mut Self {
        self.byte(value.into())
    }

    pub fn int(&mut self, value: i32) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn long(&mut self, value: i64) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn id(&mut self, id: u64) -> &mut Self {
        self.bytes(&id.to_be_bytes())
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.int(text.len() as i32).bytes(text.as_bytes())
    }

    /// Writes the number of `items`, and then each of them.
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Answer,
    ) -> Answer {
        let (start, mut count) = (self.0.len(), 0i32);
        self.int(0);
        for item in items {
            write(self, item)?;
            require(self.0.len() <= MAX_REPLY_BYTES, Code::OutOfMemory)?;
            count += 1;
        }
        self.0[start..start + 4].copy_from_slice(&count.to_be_bytes());
        Ok(())
    }

    pub fn ids(&mut self, ids: impl IntoIterator<Item = u64>) -> Answer {
        self.list(ids, |reply, id| reply.id(id).done())
    }

    pub fn done(&mut self) -> Answer {
        Ok(())
    }

    /// The packet that answers the command `id`. An error has no data.
    pub fn finish(mut self, id: u32, error: Option<Code>) -> Vec<u8> {
        if error.is_some() {
            self.0.truncate(HEADER_BYTES);
        }
        let (length, code) = (self.0.len() as u32, error.map_or(0, |code| code as u16));
        let header = [&length.to_be_bytes()[..], &id.to_be_bytes(), &[IS_REPLY], &code.to_be_bytes()].concat();
        self.0[..HEADER_BYTES].copy_from_slice(&header);
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn encode(command: &Command) -> Vec<u8> {
        let length = (HEADER_BYTES + command.data.len()) as u32;
        [&length.to_be_bytes()[..], &command.id.to_be_bytes(), &[0, command.set, command.number], &command.data]
            .concat()
    }

    fn commands() -> impl Strategy<Value = Command> {
        any::<(u32, u8, u8, Vec<u8>)>().prop_map(|(id, set, number, data)| Command { id, set, number, data })
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn commands_come_back_and_replies_are_skipped(sent in prop::collection::vec(commands(), 0..5)) {
            let reply = Reply::new().finish(7, Some(Code::Internal));
            let bytes: Vec<u8> = sent.iter().flat_map(|command| [encode(command), reply.clone()].concat()).collect();
            let mut stream = bytes.as_slice();
            let received: Vec<Command> = std::iter::from_fn(|| Command::read(&mut stream).unwrap()).collect();
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn a_packet_that_is_cut_short_is_an_error(command in commands(), cut: prop::sample::Index) {
            let bytes = encode(&command);
            prop_assert!(Command::read(&mut &bytes[..=cut.index(bytes.len() - 1)]).is_err());
        }

        #[test]
        fn any_bytes_give_no_more_data_than_they_hold(length in prop_oneof![0u32..60, any::<u32>()], rest: Vec<u8>) {
            let bytes = [&length.to_be_bytes()[..], &rest].concat();
            if let Ok(Some(command)) = Command::read(&mut bytes.as_slice()) {
                prop_assert!(HEADER_BYTES + command.data.len() <= bytes.len());
            }
            prop_assert_eq!(Input(&bytes).string().is_ok(), length as usize <= rest.len());
        }

        #[test]
        fn data_comes_back(number: i32, id: u64, text: String) {
            let mut reply = Reply::new();
            reply.int(number).id(id).string(&text);
            let packet = reply.finish(1, None);
            let mut input = Input(&packet);
            prop_assert_eq!(input.count().unwrap(), packet.len());
            prop_assert_eq!(input.take().unwrap(), [0, 0, 0, 1, IS_REPLY, 0, 0]);
            prop_assert_eq!((input.int().unwrap(), input.id().unwrap(), input.string().unwrap()), (number, id, text));
            prop_assert!(input.byte().is_err());
        }
    }
}
