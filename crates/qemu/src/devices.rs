//! The devices that a machine may or may not have: its disk controller, its display and its firmware.

use crate::{DiskBus, Error, Firmware, Machine, Qmp};
use serde_json::{Value, json};
use std::path::Path;

/// Builds of OVMF that hold their code and their variables in one file.
const OVMF: [&str; 4] = [
    "/usr/share/ovmf/OVMF.fd",
    "/usr/share/qemu/OVMF.fd",
    "/usr/share/edk2/x64/OVMF.4m.fd",
    "/usr/share/edk2/ovmf/OVMF.fd",
];
/// In the controller's memory: the first port's status, and five words on, its queued and its issued commands.
const AHCI_PORT_STATUS: u64 = 0x120;
const AHCI_BUSY: u64 = 0x88;

/// This host's UEFI firmware.
pub fn find_uefi() -> Result<&'static str, Error> {
    let found = OVMF.into_iter().find(|path| Path::new(path).is_file());
    found.ok_or_else(|| Error::Refused(format!("--firmware uefi needs {}; install ovmf", OVMF[0])))
}

/// QEMU's arguments for them. The disk's backend is called `drive`.
pub(crate) fn arguments(machine: &Machine, drive: &str) -> Result<Vec<String>, Error> {
    let mut devices = match machine.disk_bus {
        // The notification state of event_idx is in no saved state, so a replay would raise other interrupts.
        DiskBus::Virtio => vec![format!("virtio-blk-pci,drive={drive},id=disk,event_idx=off,num-queues=1")],
        DiskBus::Ahci => vec!["ahci,id=sata".into(), format!("ide-hd,drive={drive},bus=sata.0,bootindex=0")],
    };
    devices.extend(machine.vga.then(|| "VGA".into()));
    let mut arguments: Vec<_> = devices.into_iter().flat_map(|device| ["-device".into(), device]).collect();
    if machine.firmware == Firmware::Uefi {
        arguments.extend(["-bios", find_uefi()?].map(Into::into));
    }
    Ok(arguments)
}

/// Asks a stopped machine for disk requests that its device has taken and not completed. A checkpoint would lose them.
pub enum DiskProbe {
    /// The queue says.
    Virtio,
    /// The controller's registers say, which the guest has put at this address.
    Ahci(u64),
}

impl DiskProbe {
    pub(crate) fn new(bus: DiskBus, qmp: &mut Qmp) -> Result<Self, Error> {
        if bus == DiskBus::Virtio {
            return Ok(Self::Virtio);
        }
        let [buses] = qmp.call([("query-pci", json!({}))])?;
        let controller =
            buses[0]["devices"].as_array().into_iter().flatten().find(|device| device["qdev_id"] == "sata");
        let registers =
            controller.and_then(|device| device["regions"].as_array()?.iter().find(|region| region["bar"] == 5));
        // A controller that is not mapped does nothing, and neither does the memory at the end of the address space.
        Ok(Self::Ahci(registers.and_then(|region| region["address"].as_u64()).unwrap_or(1 << 60)))
    }

    /// The command whose reply [`DiskProbe::is_idle`] reads.
    pub fn command(&self) -> (&'static str, Value) {
        match self {
            Self::Virtio => {
                ("x-query-virtio-queue-status", json!({"path": "/machine/peripheral/disk/virtio-backend", "queue": 0}))
            }
            Self::Ahci(address) => (
                "human-monitor-command",
                json!({"command-line": format!("xp /7wx {:#x}", address.saturating_add(AHCI_PORT_STATUS))}),
            ),
        }
    }

    /// Whether there are none.
    pub fn is_idle(&self, reply: &Value) -> bool {
        if matches!(self, Self::Virtio) {
            return reply["inuse"].as_u64().unwrap_or(0) == 0;
        }
        let words = reply.as_str().unwrap_or_default().split_whitespace();
        match words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect::<Vec<_>>()[..] {
            // Before the port is started, its status is 0x7f.
            [status, _, _, _, _, queued, issued] => (status == 0x7f || status & AHCI_BUSY == 0) && queued | issued == 0,
            _ => true,
        }
    }
}
