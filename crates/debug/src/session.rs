//! Answers gdb. Packets that only read go to QEMU's stub; none that writes does, since the replay would diverge.

use super::target::Target;
use super::timeline::StopReason;
use simuboost_qemu::{GdbLink, Packet};
use simuboost_run::{Context, Error, Result};
use std::net::TcpStream;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(100);
const FEATURES: &str = "PacketSize=1000;qXfer:features:read+;swbreak+;ReverseStep+;ReverseContinue+";
const READING: [&str; 8] = ["g", "p", "H", "T", "qC", "qfThreadInfo", "qsThreadInfo", "qXfer:features:read:"];
const MAX_POINTS: usize = 4096;
const HELP: &str = "monitor when      says where in the recording the guest stands\n\
                    monitor seek N    goes to instruction N; then type: maintenance flush register-cache\n";

/// Returns when gdb has left.
pub(super) fn serve(gdb: TcpStream, target: &mut Target<'_>, context: &Context) -> Result<()> {
    let mut gdb = GdbLink::new(gdb);
    while !context.interrupted() {
        let request = match gdb.receive(POLL) {
            Ok(Some(Packet::Data(request))) => String::from_utf8_lossy(&request).into_owned(),
            Ok(_) => continue,
            Err(error) if error.kind() == std::io::ErrorKind::Other => {
                return Err(Error::Gdb(error));
            }
            Err(_) => return Ok(()),
        };
        let mut should_stop = || context.interrupted() || !matches!(gdb.receive(Duration::ZERO), Ok(None));
        let answer = match request.as_bytes() {
            [b'c' | b'C', ..] => reply(target.run(&mut should_stop)?),
            [b's' | b'S', ..] => reply(target.step(&mut should_stop)?),
            b"bc" => reply(target.run_back(&mut should_stop)?),
            b"bs" => reply(target.step_back(&mut should_stop)?),
            b"k" => return Ok(()),
            [b'D', ..] => {
                // gdb may have left without waiting for the answer.
                let _ = gdb.send(b"OK");
                return Ok(());
            }
            _ => answer(&request, target)?,
        };
        if gdb.send(&answer).is_err() {
            return Ok(());
        }
    }
    Err(Error::Interrupted)
}

fn reply(reason: StopReason) -> Vec<u8> {
    let (signal, detail) = match reason {
        StopReason::Stepped | StopReason::Limit => (5, String::new()),
        StopReason::Signal(number) => (gdb_signal(number), String::new()),
        StopReason::Breakpoint => (5, "swbreak:;".into()),
        StopReason::Watchpoint(watch) => (5, watch + ";"),
        StopReason::Interrupted => (2, String::new()),
        StopReason::Beginning => (5, "replaylog:begin;".into()),
        StopReason::End => (5, "replaylog:end;".into()),
    };
    format!("T{signal:02x}thread:01;{detail}").into()
}

/// gdb has numbers of its own for signals. These are the ones that dump core and differ from Linux's.
fn gdb_signal(number: u64) -> u64 {
    const BUS: u64 = 7;
    const SYS: u64 = 31;
    match number {
        BUS => 10,
        SYS => 12,
        same => same,
    }
}

/// For a packet that does not move the guest. An empty answer says that it is not supported.
fn answer(request: &str, target: &mut Target<'_>) -> Result<Vec<u8>> {
    if let Some(command) = request.strip_prefix("qRcmd,") {
        let text = monitor(&String::from_utf8_lossy(&hex::decode(command).unwrap_or_default()), target)?;
        return Ok(hex::encode(text).into());
    }
    if let Some(answer) = target.files.as_mut().and_then(|files| files.answer(request)) {
        return Ok(answer);
    }
    if let Some(answer) = target.describe_as_linux(request)? {
        return Ok(answer);
    }
    let timeline = &mut target.timeline;
    Ok(match request.split_at_checked(1).unwrap_or_default() {
        ("?", _) => reply(StopReason::Stepped),
        ("Z", point) => {
            let new = timeline.points.insert(point.into());
            if timeline.points.len() <= MAX_POINTS && timeline.player.set_points(&timeline.points)? {
                return Ok("OK".into());
            }
            timeline.points.retain(|other| !new || other != point);
            timeline.player.set_points(&timeline.points)?;
            "E16".into()
        }
        ("z", point) => {
            timeline.points.remove(point);
            "OK".into()
        }
        ("m", _) => target.read_memory(request)?,
        ("G" | "P" | "M" | "X", _) => "E0d".into(),
        _ if request.starts_with("qSupported") => {
            [FEATURES, target.files.as_ref().map_or("", |files| files.features())].concat().into()
        }
        _ if request.starts_with("qAttached") => "1".into(),
        _ if READING.iter().any(|start| request.starts_with(start)) => timeline.player.ask(request.as_bytes())?,
        _ => Vec::new(),
    })
}

fn monitor(command: &str, target: &mut Target<'_>) -> Result<String> {
    let moved = match command.split_whitespace().collect::<Vec<_>>()[..] {
        ["when"] => Ok(()),
        ["seek", count] => match count.replace(['_', ','], "").parse() {
            Ok(count) => target.go_to(count),
            Err(_) => return Ok(HELP.into()),
        },
        _ => return Ok(HELP.into()),
    };
    match moved {
        Err(Error::Usage(problem)) => Ok(problem + "\n"),
        moved => moved.map(|()| format!("{}\n", target.timeline.whereabouts())),
    }
}
