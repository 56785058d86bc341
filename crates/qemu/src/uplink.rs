//! A network's way to the outside: a QEMU with no guest, which joins a socket to its user-mode network or to a TAP.

use crate::child::{Inherited, Process};
use crate::protocol::{CONTROL_FD, FIRMWARE_FD};
use crate::{Error, Program, Qmp, failed, memory_file};
use serde_json::json;
use simuboost_network::Network;
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::process::Command;

/// The preloaded library, which ends QEMU together with the supervisor, starts only with a block of RAM.
const RAM_BYTES: u64 = 1 << 20;
const MAX_INTERFACE_NAME: usize = 15;

/// What is outside.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outside {
    /// Whatever this host reaches, its own loopback included, through address translation.
    User,
    /// A TAP interface of this host.
    Tap(String),
}

impl std::str::FromStr for Outside {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            (1..=MAX_INTERFACE_NAME).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        match text.trim().split_once(':') {
            None if text.trim() == "user" => Ok(Self::User),
            Some(("tap", name)) if is_name(name) => Ok(Self::Tap(name.into())),
            _ => Err(format!("{text:?} is no uplink; use user, or tap:INTERFACE")),
        }
    }
}

/// Dropping it ends the connection.
pub struct Uplink {
    process: Process,
    _control: UnixStream,
}

impl Uplink {
    /// Also gives the socket that carries its frames.
    pub fn start(
        program: &Program,
        preload: &File,
        outside: &Outside,
        network: &Network,
    ) -> Result<(Self, UnixStream), Error> {
        let pair = || UnixStream::pair().map_err(failed("create a socket"));
        let frames = pair()?;
        let monitor = pair()?;
        let control = pair()?;
        let mut files = Inherited::default();
        files.at(CONTROL_FD, control.1)?;
        files.at(FIRMWARE_FD, memory_file("simuboost-firmware")?)?;
        let outside = match outside {
            Outside::User => {
                let subnet = network.subnet.trunc();
                let gateway = network.gateway();
                let name_server = network.name_server();
                format!("user,id=outside,ipv6=off,net={subnet},host={gateway},dns={name_server}")
            }
            Outside::Tap(name) => format!("tap,id=outside,ifname={name},script=no,downscript=no,vnet_hdr=off"),
        };
        let mut command = Command::new(&program.path);
        command.args(["-nodefaults", "-no-user-config", "-display", "none", "-machine", "none"]);
        command.args(["-object", &format!("memory-backend-ram,id=ram,size={RAM_BYTES}")]);
        command.args(["-chardev", &format!("socket,id=qmp,fd={}", files.number(monitor.1)?)]);
        command.args(["-mon", "qmp,mode=control", "-netdev", &outside]);
        command.args(["-netdev", &format!("socket,id=inside,fd={}", files.number(frames.1)?)]);
        for side in ["inside", "outside"] {
            command.args(["-netdev", &format!("hubport,id={side}-port,hubid=0,netdev={side}")]);
        }
        let mut process = Process::spawn(command, files, preload, RAM_BYTES)?;
        Qmp::new(monitor.0).call([("qmp_capabilities", json!({}))]).map_err(|error| process.explain(&error))?;
        Ok((Self { process, _control: control.0 }, frames.0))
    }

    /// Fails if it has ended.
    pub fn check(&mut self) -> Result<(), Error> {
        self.process.wait(std::time::Duration::ZERO).map_or(Ok(()), |_| Err(self.process.explain(&Error::Gone)))
    }
}
