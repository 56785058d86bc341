//! Answers gdb. Packets that only read go to QEMU's stub; none that writes does, since the replay would diverge.

use super::timeline::{StopReason, Timeline};
use simuboost_qemu::{GdbLink, Packet};
use simuboost_run::{Context, Error, Result};
use std::net::TcpStream;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(100);
const FEATURES: &str = "PacketSize=1000;qXfer:features:read+;swbreak+;ReverseStep+;ReverseContinue+";
const READING: [&str; 9] = ["g", "p", "m", "H", "T", "qC", "qfThreadInfo", "qsThreadInfo", "qXfer:features:read:"];
const MAX_POINTS: usize = 4096;
const HELP: &str = "monitor when      says where in the recording the guest stands\n\
                    monitor seek N    goes to instruction N; then type: maintenance flush register-cache\n";

/// Returns when gdb has left.
pub(super) fn serve(gdb: TcpStream, timeline: &mut Timeline<'_>, context: &Context) -> Result<()> {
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
            [b'c' | b'C', ..] => reply(timeline.run(&mut should_stop)?),
            [b's' | b'S', ..] => reply(timeline.step()?),
            b"bc" => reply(timeline.run_back(&mut should_stop)?),
            b"bs" => reply(timeline.step_back()?),
            b"k" => return Ok(()),
            [b'D', ..] => {
                // gdb may have left without waiting for the answer.
                let _ = gdb.send(b"OK");
                return Ok(());
            }
            _ => answer(&request, timeline)?,
        };
        if gdb.send(&answer).is_err() {
            return Ok(());
        }
    }
    Err(Error::Interrupted)
}

fn reply(reason: StopReason) -> Vec<u8> {
    let (signal, detail) = match reason {
        StopReason::Stepped => (5, String::new()),
        StopReason::Breakpoint => (5, "swbreak:;".into()),
        StopReason::Watchpoint(watch) => (5, watch + ";"),
        StopReason::Interrupted => (2, String::new()),
        StopReason::Beginning => (5, "replaylog:begin;".into()),
        StopReason::End => (5, "replaylog:end;".into()),
    };
    format!("T{signal:02x}thread:01;{detail}").into()
}

/// For a packet that does not move the guest. An empty answer says that it is not supported.
fn answer(request: &str, timeline: &mut Timeline<'_>) -> Result<Vec<u8>> {
    if let Some(command) = request.strip_prefix("qRcmd,") {
        let digits = command.as_bytes().as_chunks::<2>().0.iter();
        let bytes: Vec<_> = digits.filter_map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect();
        let text = monitor(&String::from_utf8_lossy(&bytes), timeline)?;
        return Ok(text.bytes().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect());
    }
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
        ("G" | "P" | "M" | "X", _) => "E0d".into(),
        _ if request.starts_with("qSupported") => FEATURES.into(),
        _ if request.starts_with("qAttached") => "1".into(),
        _ if READING.iter().any(|start| request.starts_with(start)) => timeline.player.ask(request.as_bytes())?,
        _ => Vec::new(),
    })
}

fn monitor(command: &str, timeline: &mut Timeline<'_>) -> Result<String> {
    let moved = match command.split_whitespace().collect::<Vec<_>>()[..] {
        ["when"] => Ok(()),
        ["seek", count] => match count.replace(['_', ','], "").parse() {
            Ok(count) => timeline.go_to(count),
            Err(_) => return Ok(HELP.into()),
        },
        _ => return Ok(HELP.into()),
    };
    match moved {
        Err(Error::Usage(problem)) => Ok(problem + "\n"),
        moved => moved.map(|()| format!("{}\n", timeline.whereabouts())),
    }
}
