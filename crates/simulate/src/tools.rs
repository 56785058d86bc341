//! What a simulation needs from the host, checked before any work starts.

use super::SimulateOptions;
use simuboost_memory::{Abilities, RestoreKind};
use simuboost_qemu::{Arch, Plugin, Program};
use simuboost_run::{Context, Error, Result, on};
use simuboost_vm::embedded;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// The QEMU, libraries and plugins of a simulation.
pub struct Tools {
    pub(crate) program: Program,
    pub(crate) abilities: Abilities,
    pub(crate) restore: RestoreKind,
    pub(crate) analyses: File,
    /// With absolute paths.
    pub(crate) plugins: Vec<Plugin>,
    /// Identifies the code that makes the results, so that a resumed simulation never mixes two.
    pub(crate) code_hash: String,
}

impl Tools {
    /// Finds them, and tries out each plugin.
    pub fn new(options: &SimulateOptions, arch: Arch, context: &Context) -> Result<Self> {
        if options.plugins.is_empty() && (options.warmup > 0 || options.merge.is_some()) {
            return Err(Error::Usage("--warmup and --merge are for --plugin; built-in analyses need neither".into()));
        }
        let program = Program::find(options.qemu.as_deref(), arch)?;
        let abilities = Abilities::probe();
        let here = options.site.is_none();
        let restore = abilities.restore(options.restore.filter(|_| here))?;
        if let (true, None, Err(reason)) = (here, options.restore, &abilities.lazy) {
            context
                .note(format!("restoring RAM before each interval, because lazy restore is not available: {reason}"));
        }
        if let (true, Err(reason)) = (here, &abilities.log) {
            context
                .note(format!("verifying all of RAM after each interval, because writes cannot be logged: {reason}"));
        }
        let mut code = blake3::Hasher::new();
        code.update(embedded::ANALYSES);
        let mut plugins = Vec::new();
        for plugin in &options.plugins {
            let library = plugin.library.canonicalize().map_err(on("find the plugin", &plugin.library))?;
            File::open(&library)
                .and_then(|file| code.update_reader(file).map(drop))
                .map_err(on("read the plugin", &library))?;
            let plugin = Plugin { library, args: plugin.args.clone() };
            let scratch = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
            for_interval(&plugin, scratch.path(), 0).try_out(&program)?;
            plugins.push(plugin);
        }
        let analyses = embedded::analyses()?;
        Ok(Self { program, abilities, restore, analyses, plugins, code_hash: code.finalize().to_string() })
    }
}

/// Fills in a plugin's placeholders.
pub(super) fn for_interval(plugin: &Plugin, out: &Path, warmup_instructions: u64) -> Plugin {
    let warmup = warmup_instructions.to_string();
    let values: [(&[u8], &[u8]); 2] = [(b"{out}", out.as_os_str().as_bytes()), (b"{warmup}", warmup.as_bytes())];
    let fill = |arg: &OsStr| {
        let (mut rest, mut filled) = (arg.as_bytes(), Vec::new());
        while !rest.is_empty() {
            let (taken, given) =
                values.into_iter().find(|(name, _)| rest.starts_with(name)).unwrap_or((&rest[..1], &rest[..1]));
            filled.extend_from_slice(given);
            rest = &rest[taken.len()..];
        }
        OsString::from_vec(filled)
    };
    Plugin { library: plugin.library.clone(), args: plugin.args.iter().map(|arg| fill(arg)).collect() }
}
