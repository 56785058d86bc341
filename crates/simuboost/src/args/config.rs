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
use toml::Spanned;

const MAX_BYTES: u64 = 1 << 20;

/// The top of the file, or a machine's table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Config {
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,
    #[serde(deserialize_with = "number")]
    cpus: Option<u32>,
    #[serde(deserialize_with = "text")]
    cpu: Option<String>,
    arch: Option<String>,
    #[serde(deserialize_with = "number")]
    shift: Option<u8>,
    kernel: Option<PathBuf>,
    append: Option<String>,
    #[serde(deserialize_with = "command")]
    command: Vec<String>,
    isolate: Option<Switch>,
    copy: Vec<PathBuf>,
    #[serde(alias = "copy_out")]
    copy_out: Vec<PathBuf>,
    env: BTreeMap<String, Scalar>,
    #[serde(alias = "keep_free_pages")]
    keep_free_pages: Switch,
    disk: Option<PathBuf>,
    #[serde(alias = "disk_bus")]
    disk_bus: Option<Bus>,
    firmware: Option<Boot>,
    vga: Switch,
    reboots: Switch,
    initrd: Option<PathBuf>,
    #[serde(deserialize_with = "duration")]
    pub duration: Option<Duration>,
    #[serde(alias = "qemu_args")]
    qemu_args: Vec<Scalar>,
    #[serde(alias = "machines")]
    pub machine: Named<Config>,
    #[serde(alias = "networks")]
    pub network: Named<NetworkTable>,
    pub background: Option<Spanned<Switch>>,
    pub address: Option<Spanned<String>>,
    pub addresses: Option<Spanned<Named<Spanned<String>>>>,
}

/// Tables by name. Their order in the file is in the spans.
pub(super) type Named<T> = BTreeMap<Spanned<String>, T>;

/// A network's table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NetworkTable {
    pub subnet: Option<Spanned<String>>,
    pub uplink: Option<Spanned<String>>,
}

/// A single value. It means what its text would mean on the command line, with or without quotes.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected one value: text, a number, true or false")]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Boolean(bool),
}

impl Scalar {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
            Self::Boolean(value) => value.to_string(),
        }
    }
}

/// A setting that is on or off.
#[derive(Clone, Copy, Default)]
pub(super) struct Switch(pub bool);

impl<'de> Deserialize<'de> for Switch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Scalar::deserialize(from)?.text();
        match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(Self(true)),
            "false" | "no" | "off" | "0" => Ok(Self(false)),
            _ => Err(D::Error::custom(format!("{text:?} is neither true nor false"))),
        }
    }
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Scalar::deserialize(from)?.text()))
}

fn number<'de, D: Deserializer<'de>, T: TryFrom<u64>>(from: D) -> Result<Option<T>, D::Error> {
    let text = Scalar::deserialize(from)?.text();
    let whole = text.trim().trim_end_matches(".0").parse::<u64>();
    let whole = whole.map_err(|_| D::Error::custom(format!("{text:?} is not a whole number such as 2")))?;
    T::try_from(whole).map(Some).map_err(|_| D::Error::custom(format!("{whole} is too large")))
}

/// A list of words, or one line for the guest's shell.
fn command<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of words, or text for a shell")]
    enum Command {
        Script(String),
        Words(Vec<Scalar>),
    }
    Ok(match Command::deserialize(from)? {
        Command::Script(script) => vec!["sh".into(), "-c".into(), script],
        Command::Words(words) => words.into_iter().map(Scalar::text).collect(),
    })
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    units::size(&Scalar::deserialize(from)?.text()).map(Some).map_err(D::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    units::duration(&Scalar::deserialize(from)?.text()).map(Some).map_err(D::Error::custom)
}

/// A file's text, for saying where in it something is wrong.
pub(super) struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .map_err(|error| usage(format!("cannot read {path:?} as UTF-8 text: {error}")))?;
        if text.len() as u64 > MAX_BYTES {
            return Err(usage(format!("{path:?} is larger than 1 MiB, so it is no configuration file")));
        }
        // A carriage return in a string of several lines would reach the guest's shell.
        Ok(Self { path: path.into(), text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n") })
    }

    pub(super) fn parse(&self) -> Result<Config, Error> {
        let config: Config = toml::from_str(&self.text)
            .map_err(|error| usage(format!("in {:?}: {}", self.path, error.to_string().trim_end())))?;
        let Config { background, address, addresses, machine, network, .. } = &config;
        let spans = [background.as_ref().map(Spanned::span), address.as_ref().map(Spanned::span)];
        if let Some(span) = spans.into_iter().flatten().chain(addresses.as_ref().map(Spanned::span)).next() {
            return Err(self.at(&Spanned::new(span, ()), "this key belongs in a [machine.NAME] table"));
        }
        match network.keys().next() {
            Some(name) if machine.is_empty() => Err(self.at(name, "a network needs [machine.NAME] tables")),
            _ => Ok(config),
        }
    }

    pub(super) fn at<T>(&self, place: &Spanned<T>, problem: impl std::fmt::Display) -> Error {
        let line = 1 + self.text.bytes().take(place.span().start).filter(|&byte| byte == b'\n').count();
        usage(format!("in {:?}, line {line}: {problem}", self.path))
    }
}

impl Config {
    /// Refuses, in a machine's table, the keys that are for the whole group.
    pub(super) fn check_is_machine(&self, name: &Spanned<String>, source: &Source) -> Result<(), Error> {
        if let Some(inner) = self.machine.keys().chain(self.network.keys()).next() {
            return Err(source.at(inner, "machines and networks belong at the top; a machine names its `addresses`"));
        }
        match self.duration {
            Some(_) => Err(source.at(name, "duration is for the whole group, so it belongs before the first table")),
            None => Ok(()),
        }
    }

    /// Supplies what `args` leave out. Lists are joined. Paths mean what they mean on the command line.
    pub(super) fn fill(&self, args: &mut GuestArgs) {
        let config = self.clone();
        args.memory = args.memory.or(config.memory);
        args.cpus = args.cpus.or(config.cpus);
        args.shift = args.shift.or(config.shift);
        args.duration = args.duration.or(config.duration);
        args.disk_bus = args.disk_bus.or(config.disk_bus);
        args.firmware = args.firmware.or(config.firmware);
        if let (Some(Switch(isolate)), false) = (config.isolate, args.isolate || args.host_view) {
            args.isolate = isolate;
            args.host_view = !isolate;
        }
        args.vga |= config.vga.0;
        args.reboots |= config.reboots.0;
        args.keep_free_pages |= config.keep_free_pages.0;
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
        args.qemu_arg.splice(..0, config.qemu_args.into_iter().map(Scalar::text));
        args.env.splice(..0, config.env.into_iter().map(|(name, value)| format!("{name}={}", value.text()).into()));
    }

    /// The same for the top of a group's file, which gives each machine only what suits its kind.
    pub(super) fn fill_machine(&self, args: &mut GuestArgs) {
        let mut shared = self.clone();
        if args.disk.is_some() {
            (shared.command, shared.copy, shared.copy_out, shared.env, shared.isolate) = Default::default();
        } else if !args.command.is_empty() {
            (shared.disk, shared.initrd, shared.disk_bus, shared.firmware) = Default::default();
        }
        shared.fill(args);
    }
}
