//! The second serial port, on which the guest announces its steps and the host answers.

use std::fs;
use std::io::{self, BufReader, PipeReader, Read, Write};
use std::thread;

use crate::protocol::{FLUSH, PROCEED, Signal};
use crate::{Doing, system};

pub struct Control {
    /// It is a pipe and no channel, so that waiting is always the same system call, which a joined interval can find.
    proceed: PipeReader,
}

impl Control {
    /// A thread waits for the host all the time, because a request to flush can come while the command runs.
    pub fn listen() -> io::Result<Self> {
        let port = system::open_raw_serial("/dev/ttyS1")?;
        let (proceed, mut sender) = io::pipe()?;
        thread::spawn(move || {
            for byte in BufReader::new(port).bytes().map_while(Result::ok) {
                if [byte] == FLUSH {
                    system::stop_all_others();
                    system::sync();
                    announce(&Signal::Finished);
                } else if [byte] == PROCEED && sender.write_all(PROCEED).is_err() {
                    return;
                }
            }
        });
        Ok(Self { proceed })
    }

    /// Announces a step, and waits until the host lets the guest proceed.
    pub fn ask(&self, signal: &Signal) -> Result<(), String> {
        announce(signal);
        (&self.proceed).read_exact(&mut [0]).doing("hear from the host")
    }
}

pub fn announce(signal: &Signal) {
    print_line(&signal.to_line());
}

/// Goes through the kernel log, which prints a line at once and in one piece, whatever else the kernel has to say.
pub fn print_line(line: &str) {
    if fs::write("/dev/kmsg", format!("<2>{line}")).is_err() {
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
