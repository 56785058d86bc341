//! Which `--qemu-arg` options checkpoints can honour. What is not known to be safe is refused.

use crate::Error;

const SWITCHES: &[&str] = &["no-reboot", "no-acpi", "no-hpet", "no-user-config"];
const WITH_VALUE: &[&str] =
    &["acpitable", "bios", "boot", "d", "fw_cfg", "global", "L", "name", "option-rom", "seed", "smbios", "uuid"];
/// Their whole state is in the device state or in a RAM block, and they take nothing from the host.
const DEVICES: &[&str] = &["pvpanic", "pvpanic-pci"];

pub(crate) fn check(args: &[String]) -> Result<(), Error> {
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        let option = arg.strip_prefix("--").or(arg.strip_prefix('-')).unwrap_or("");
        if SWITCHES.contains(&option) {
            continue;
        }
        let value = args.next();
        let device = value.map(|value| value.trim_start_matches("driver=")).and_then(|value| value.split(',').next());
        let why = match option {
            _ if WITH_VALUE.contains(&option) && value.is_some() => continue,
            "device" if device.is_some_and(|device| DEVICES.contains(&device)) => continue,
            _ if WITH_VALUE.contains(&option) => "it needs a value, in a --qemu-arg of its own".into(),
            "device" => format!("its state could be lost at a checkpoint (safe devices: {})", DEVICES.join(", ")),
            "smp" => "use --cpus".into(),
            "enable-kvm" | "accel" => "use --mode fast and --accel".into(),
            "m" => "use --memory".into(),
            "vga" => "use --vga".into(),
            "cpu" | "kernel" | "initrd" | "append" => format!("use --{option}"),
            "drive" | "blockdev" | "cdrom" | "hda" | "hdb" | "hdc" | "hdd" | "fda" | "pflash" | "virtfs" | "fsdev" => {
                "storage other than --disk would not be in the checkpoints".into()
            }
            "net" | "netdev" | "nic" => "network traffic is not recorded".into(),
            _ => format!(
                "it is not known to replay (accepted: -device, -{})",
                [SWITCHES, WITH_VALUE].concat().join(", -")
            ),
        };
        let value = value.filter(|value| !value.starts_with('-')).map(|value| format!(" {value}")).unwrap_or_default();
        return Err(Error::Refused(format!("a checkpoint cannot honour --qemu-arg {arg}{value}: {why}")));
    }
    Ok(())
}
