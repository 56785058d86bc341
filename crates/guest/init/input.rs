//! The command's standard input: a file on the disk, continued from the serial port if the host has more.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use crate::control::announce;
use crate::protocol::{InputDecoder, STDIN_PATH, Signal};
use crate::system;

pub fn open(continued_on: Option<File>) -> io::Result<Stdio> {
    let Some(serial) = continued_on else {
        return File::open(STDIN_PATH).or_else(|_| File::open("/dev/null")).map(Stdio::from);
    };
    // A serial port has no back-pressure, so input waits in the file until the command wants it.
    let spool = File::options().append(true).create(true).open(STDIN_PATH)?;
    let spooled = File::open(STDIN_PATH)?;
    fs::remove_file(STDIN_PATH)?;
    let (reader, writer) = io::pipe()?;
    let (grown, wait_for_growth) = mpsc::sync_channel(1);
    thread::spawn(move || {
        if let Err(error) = receive(&serial, spool, &grown) {
            announce(&Signal::Failed(format!("cannot receive the standard input: {error}")));
        }
    });
    // An error here means that the command closed its input.
    thread::spawn(move || feed(spooled, writer, &wait_for_growth));
    Ok(reader.into())
}

fn receive(mut serial: &File, mut spool: File, grown: &SyncSender<()>) -> io::Result<()> {
    let mut decoder = InputDecoder::default();
    let mut framed = [0; 4096];
    while !decoder.ended {
        let length = serial.read(&mut framed)?;
        if length == 0 || system::overran(serial)? {
            return Err(io::Error::other("the serial port lost bytes"));
        }
        spool.write_all(&decoder.decode(&framed[..length]))?;
        let _ = grown.try_send(());
    }
    Ok(())
}

fn feed(mut spooled: File, mut pipe: PipeWriter, wait_for_growth: &Receiver<()>) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    let mut growing = true;
    loop {
        match spooled.read(&mut buffer)? {
            0 if growing => growing = wait_for_growth.recv().is_ok(),
            0 => return Ok(()),
            length => pipe.write_all(&buffer[..length])?,
        }
    }
}
