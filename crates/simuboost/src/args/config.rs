//! `--config`: the guest options as a TOML file.

use super::guest::{Boot, Bus, GuestArgs};
use super::{units, usage};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use simuboost_engine::Error;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,
    cpus: Option<u32>,
    cpu: Option<String>,
    arch: Option<String>,
    shift: Option<u8>,
    kernel: Option<PathBuf>,
    append: Option<String>,
    command: Vec<String>,
    copy: Vec<PathBuf>,
    #[serde(alias = "copy_out")]
    copy_out: Vec<PathBuf>,
    env: BTreeMap<String, Scalar>,
    #[serde(alias = "keep_free_pages")]
    keep_free_pages: bool,
    disk: Option<PathBuf>,
    #[serde(alias = "disk_bus")]
    disk_bus: Option<Bus>,
    firmware: Option<Boot>,
    vga: bool,
    initrd: Option<PathBuf>,
    #[serde(deserialize_with = "duration")]
    duration: Option<Duration>,
    #[serde(alias = "qemu_args")]
    qemu_args: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text or a number")]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
}

impl Scalar {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        }
    }
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    units::size(&Scalar::deserialize(from)?.text()).map(Some).map_err(D::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    units::duration(&Scalar::deserialize(from)?.text()).map(Some).map_err(D::Error::custom)
}

/// Supplies what the command line left out. Lists are joined. Paths mean what they mean on the command line.
pub(super) fn fill(args: &mut GuestArgs, path: &Path) -> Result<(), Error> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| usage(format!("cannot read {path:?} as UTF-8 text: {error}")))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(usage(format!("{path:?} is larger than 1 MiB, so it is no configuration file")));
    }
    let config: Config = toml::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| usage(format!("in {path:?}: {}", error.to_string().trim_end())))?;

    args.memory = args.memory.or(config.memory);
    args.cpus = args.cpus.or(config.cpus);
    args.shift = args.shift.or(config.shift);
    args.duration = args.duration.or(config.duration);
    args.disk_bus = args.disk_bus.or(config.disk_bus);
    args.firmware = args.firmware.or(config.firmware);
    args.vga |= config.vga;
    args.keep_free_pages |= config.keep_free_pages;
    for (given, default) in
        [(&mut args.cpu, config.cpu), (&mut args.arch, config.arch), (&mut args.append, config.append)]
    {
        *given = given.take().or(default);
    }
    for (given, default) in
        [(&mut args.kernel, config.kernel), (&mut args.initrd, config.initrd), (&mut args.disk, config.disk)]
    {
        *given = given.take().or(default);
    }
    if args.command.is_empty() {
        args.command.extend(config.command.into_iter().map(Into::into));
    }
    args.copy.splice(..0, config.copy);
    args.copy_out.splice(..0, config.copy_out);
    args.qemu_arg.splice(..0, config.qemu_args);
    args.env.splice(..0, config.env.into_iter().map(|(name, value)| format!("{name}={}", value.text()).into()));
    Ok(())
}
