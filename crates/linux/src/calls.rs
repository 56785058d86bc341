//! Decodes the arguments of a system call.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::MOST_PATH_BYTES;
use crate::signatures::{self, Argument};
use crate::{AddressSpace, Entry, Happening, PhysicalMemory, Processes, TaskAddress, WORD_BYTES, socket_address};

/// So much is shown of the data that a call reads or writes.
const MOST_DATA_BYTES: usize = 32;
/// So much is shown of a list of arguments.
const MOST_LIST_ITEMS: u64 = 32;
const MOST_ITEM_BYTES: usize = 256;

/// A system call with its arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// Such as `openat`.
    pub name: String,
    /// Each is what it points to if that could be read, and otherwise a number.
    pub arguments: Vec<Value>,
    /// The absolute forms of its paths, or else the path of its first descriptor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// Whether that descriptor, or the one that the call has opened, is of a regular file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_regular_file: bool,
    /// Whether the call has created the file that it opened.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_created: bool,
}

impl Call {
    /// Adds what the same call showed on its return. A page that the program has not touched yet cannot be read at the
    /// entry, and what the kernel writes is not there yet.
    pub fn complete(&mut self, returned: Call) {
        if returned.name != self.name {
            return;
        }
        for (own, later) in self.arguments.iter_mut().zip(returned.arguments) {
            if own.is_number() && !later.is_number() {
                *own = later;
            }
        }
        if returned.paths.len() > self.paths.len() {
            self.paths = returned.paths;
        }
        self.is_regular_file |= returned.is_regular_file;
        self.has_created = returned.has_created;
    }
}

/// When a call is looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Entry,
    /// With the result, unless the call has failed.
    Return(Option<u64>),
}

/// The lower half of a register, as C's `int`.
#[expect(clippy::cast_possible_truncation, reason = "the kernel ignores the upper half too")]
fn int(register: u64) -> i32 {
    register as i32
}

fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into()
}

impl<R: PhysicalMemory> Processes<'_, R> {
    /// The call with this number that a thread has made with these general registers.
    pub(crate) fn call(&self, task: TaskAddress, number: u64, general: &[u64], moment: Moment) -> Call {
        let name = signatures::name(self.linux.arch, int(number));
        let kinds = signatures::arguments(&name);
        let registers = self.linux.arch.threads().call_arguments.map(|position| general[position]);
        let space = self.linux.address_space(task);
        let decode = |(position, &kind): (usize, &Argument)| {
            let register = registers[position];
            let next = registers.get(position + 1).copied().unwrap_or(0);
            match kind {
                Argument::Int | Argument::Descriptor | Argument::Directory => int(register).into(),
                Argument::OpenFlags | Argument::Mode => int(register).cast_unsigned().into(),
                Argument::Long => register.cast_signed().into(),
                _ => {
                    space.and_then(|space| self.pointee(space, kind, register, next, moment)).unwrap_or(register.into())
                }
            }
        };
        let arguments: Vec<Value> = kinds.iter().enumerate().map(decode).collect();

        let absolute = |position: usize| {
            let directory = position.checked_sub(1).filter(|&before| kinds[before] == Argument::Directory);
            self.absolute(task, directory.map(|before| int(registers[before])), arguments[position].as_str()?)
        };
        let positions_of = |kind| kinds.iter().enumerate().filter(move |&(_, &own)| own == kind).map(|(at, _)| at);
        let mut paths: Vec<_> = positions_of(Argument::Path).map_while(absolute).collect();
        let descriptor = match moment {
            Moment::Entry => positions_of(Argument::Descriptor).next().map(|position| registers[position]),
            Moment::Return(result) => result.filter(|_| signatures::opens_file(&name)),
        };
        let file = descriptor.and_then(|number| self.descriptor(task, int(number)));
        let is_regular_file = file.as_ref().is_some_and(|file| file.is_regular);
        let has_created = moment != Moment::Entry && file.as_ref().is_some_and(|file| file.was_created);
        if !kinds.contains(&Argument::Path) {
            paths.extend(file.map(|file| file.path));
        }
        Call { name, arguments, paths, is_regular_file, has_created }
    }

    /// What an argument points to. `next` is the argument after it, which tells the size of some.
    fn pointee(&self, space: AddressSpace, kind: Argument, address: u64, next: u64, moment: Moment) -> Option<Value> {
        let ram = self.linux.ram;
        let bytes = |length: u64, most: usize| {
            let length = usize::try_from(length).unwrap_or(most).min(most);
            Some(space.bytes(ram, address).take(length).collect::<Vec<_>>()).filter(|bytes| bytes.len() == length)
        };
        // Each byte becomes the character with its number, so that nothing is lost of binary data.
        let data =
            |length| Some(bytes(length, MOST_DATA_BYTES)?.into_iter().map(char::from).collect::<String>().into());
        let socket = |length| socket_address::decode(&bytes(length & 0xffff_ffff, socket_address::MOST_BYTES)?);
        match (kind, moment) {
            _ if address == 0 => None,
            (Argument::Path | Argument::Text, _) => Some(text(&space.text(ram, address, MOST_PATH_BYTES)?)),
            (Argument::TextList, Moment::Entry) => {
                let pointers =
                    (0..MOST_LIST_ITEMS).map(|item| space.read(ram, address.wrapping_add(item * WORD_BYTES)));
                let item =
                    |pointer: u64| space.text(ram, pointer, MOST_ITEM_BYTES).map_or(pointer.into(), |it| text(&it));
                pointers.take_while(|&pointer| pointer != Some(0)).map(|pointer| pointer.map(item)).collect()
            }
            (Argument::Input, _) => data(next),
            (Argument::Output, Moment::Return(result)) => data(result?),
            (Argument::SocketAddress, _) => socket(next),
            (Argument::ReturnedSocketAddress, Moment::Return(Some(_))) => socket(space.read(ram, next)?),
            _ => None,
        }
    }

    /// A thread leaves the kernel, or is about to get a signal, with this in the register for results.
    pub(crate) fn returned(&self, task: TaskAddress, result: Option<u64>) -> Happening {
        const ERRORS: std::ops::Range<i64> = -4095..0;
        let success = result.filter(|result| !ERRORS.contains(&result.cast_signed()));
        let call = match self.linux.entry(task) {
            Some(Entry::Call(call)) => {
                let kinds = signatures::arguments(&signatures::name(self.linux.arch, int(call.number)));
                let has_pointers = kinds.iter().any(|kind| kind.is_decoded_pointer());
                has_pointers.then(|| self.call(task, call.number, &call.registers.general, Moment::Return(success)))
            }
            _ => None,
        };
        Happening::Returned { result: result.map(u64::cast_signed), call }
    }
}
