//! Files of unsigned numbers, seven bits to a byte, that observers stream to their merges.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use crate::Error;

const CHUNK: usize = 1 << 16;
const LONGEST_WORD: usize = 10;

/// Collects numbers in memory, so that adding one cannot fail, and writes them out when asked.
pub(crate) struct WordWriter {
    path: PathBuf,
    file: File,
    pending: Vec<u8>,
}

impl WordWriter {
    pub fn create(path: PathBuf) -> Result<WordWriter, Error> {
        let file = File::create(&path).map_err(Error::io(&path))?;
        Ok(WordWriter { path, file, pending: Vec::new() })
    }

    pub fn put(&mut self, mut word: u64) {
        while word >= 0x80 {
            self.pending.push(word.to_le_bytes()[0] | 0x80);
            word >>= 7;
        }
        self.pending.push(word.to_le_bytes()[0]);
    }

    /// Writes what has collected, if it is worth a system call.
    pub fn spill(&mut self) -> Result<(), Error> {
        if self.pending.len() >= CHUNK { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.file.write_all(&self.pending).map_err(Error::io(&self.path))?;
        self.pending.clear();
        Ok(())
    }
}

/// Reads what a [`WordWriter`] wrote. The format on top must mark its own end.
pub(crate) struct WordReader {
    path: PathBuf,
    file: File,
    buffer: Vec<u8>,
    at: usize,
}

impl WordReader {
    pub fn open(path: PathBuf) -> Result<WordReader, Error> {
        let file = File::open(&path).map_err(Error::io(&path))?;
        Ok(WordReader { path, file, buffer: Vec::new(), at: 0 })
    }

    #[inline]
    pub fn take(&mut self) -> Result<u64, Error> {
        if self.buffer.len() - self.at < LONGEST_WORD {
            self.refill()?;
        }
        let mut word = 0;
        for (position, byte) in self.buffer[self.at..].iter().take(LONGEST_WORD).enumerate() {
            word |= u64::from(byte & 0x7f) << (7 * position);
            if byte & 0x80 == 0 {
                self.at += position + 1;
                return Ok(word);
            }
        }
        Err(self.damaged("it ends in the middle of a record"))
    }

    /// The choice that a word stands for.
    #[inline]
    pub fn one_of<T: Copy>(&self, choices: &[T], word: u64) -> Result<T, Error> {
        let choice = usize::try_from(word).ok().and_then(|position| choices.get(position));
        choice.copied().ok_or_else(|| self.damaged("it has an unknown record"))
    }

    pub fn damaged(&self, reason: &str) -> Error {
        Error::damaged(&self.path, reason)
    }

    #[cold]
    fn refill(&mut self) -> Result<(), Error> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        (&self.file).take(CHUNK as u64).read_to_end(&mut self.buffer).map(drop).map_err(Error::io(&self.path))
    }
}
