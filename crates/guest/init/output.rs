//! The command's standard output and error: the first serial port, or a pipe that leads there.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::process::Command;
use std::thread;

use crate::system;

pub struct Output {
    /// It gets a byte once all output has been forwarded. Joining the thread would make a system call only now and then,
    /// and a joined interval could not find its end there.
    forwarded: Option<PipeReader>,
}

impl Output {
    pub fn connect(command: &mut Command, port: &File, through_pipe: bool) -> io::Result<Self> {
        let port = port.try_clone()?;
        if !through_pipe {
            command.stdout(port.try_clone()?).stderr(port);
            return Ok(Self { forwarded: None });
        }
        let (reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let (forwarded, mut done) = io::pipe()?;
        thread::spawn(move || forward(reader, port).and_then(|()| done.write_all(&[0])));
        Ok(Self { forwarded: Some(forwarded) })
    }

    /// Waits until all output has left the port. No process that could write more may be left.
    pub fn drain(self, port: &File) -> io::Result<()> {
        self.forwarded.into_iter().try_for_each(|mut forwarded| forwarded.read_exact(&mut [0]))?;
        system::drain(port)
    }
}

/// `io::copy` would splice, which keeps the pipe locked for as long as the slow port takes.
fn forward(mut pipe: PipeReader, mut port: File) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match pipe.read(&mut buffer)? {
            0 => return Ok(()),
            length => port.write_all(&buffer[..length])?,
        }
    }
}
