//! What watches the guest in a simulation: the built-in analyses, and the user's own TCG plugins.

use crate::options::SimulateOptions;
use crate::pipe::Pipe;
use simuboost_analysis::Analyses;
use simuboost_model::InstructionCount;
use simuboost_qemu::{Plugin, Program};
use simuboost_run::{Result, on};
use simuboost_vm::embedded;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

pub(crate) struct Instruments {
    /// With a pipe, the trace that it is fed from.
    pub analyses: Analyses,
    pub pipe: Option<Pipe>,
    /// The plugin that runs the built-in analyses.
    pub analysis_library: File,
    /// The user's, with absolute paths. Their arguments still hold the placeholders.
    pub plugins: Vec<Plugin>,
    /// Identifies the code that makes the results, so that a resumed simulation never mixes two versions.
    pub code_hash: String,
}

impl Instruments {
    /// Fails unless each of the user's plugins loads in `program`.
    pub(crate) fn new(options: &SimulateOptions, program: &Program) -> Result<Self> {
        let mut code = blake3::Hasher::new();
        code.update(embedded::ANALYSES);
        let mut found = Vec::new();
        for plugin in &options.plugins {
            let library = plugin.library.canonicalize().map_err(on("find the plugin", &plugin.library))?;
            let file = File::open(&library).map_err(on("read the plugin", &library))?;
            code.update_reader(file).map_err(on("read the plugin", &library))?;
            let plugin = Plugin { library, args: plugin.args.clone() };
            let scratch = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
            fill_placeholders(&plugin, scratch.path(), InstructionCount(0)).try_out(program)?;
            found.push(plugin);
        }
        Ok(Self {
            analyses: options.pipe.as_ref().map_or_else(|| Ok(options.analyses.clone()), |_| Pipe::analyses())?,
            pipe: options.pipe.clone(),
            analysis_library: embedded::analyses()?,
            plugins: found,
            code_hash: code.finalize().to_string(),
        })
    }

    /// The user's plugins for an attempt that writes in `dir`, and whose first instructions are a `warmup`.
    pub(crate) fn plugins_for(&self, dir: &Path, warmup: InstructionCount) -> Vec<Plugin> {
        self.plugins.iter().map(|plugin| fill_placeholders(plugin, dir, warmup)).collect()
    }

    /// Each analysis and plugin with all its options.
    pub(crate) fn descriptions(&self) -> Vec<String> {
        if let Some(pipe) = &self.pipe {
            return vec![pipe.description()];
        }
        let plugins = self.plugins.iter().map(|plugin| format!("plugin:{}", plugin.option().display()));
        self.analyses.canonical().into_iter().chain(plugins).collect()
    }

    /// A name for the simulation's directory, such as `count-cache`.
    pub(crate) fn short_name(&self) -> String {
        let descriptions = self.descriptions();
        let mut names: Vec<_> = descriptions.iter().filter_map(|description| description.split(':').next()).collect();
        names.dedup();
        if names.is_empty() { "replay".into() } else { names.join("-") }
    }
}

/// The file in `dir` for what plugins print through QEMU, if there are any.
pub(crate) fn plugin_log(plugins: &[Plugin], dir: &Path) -> Result<Option<File>> {
    let path = dir.join("plugin.log");
    (!plugins.is_empty()).then(|| File::create(&path).map_err(on("create", &path))).transpose()
}

/// Replaces `{out}` and `{warmup}` in a plugin's arguments, which need not be UTF-8.
fn fill_placeholders(plugin: &Plugin, out: &Path, warmup: InstructionCount) -> Plugin {
    let warmup = warmup.to_string();
    let values: [(&[u8], &[u8]); 2] = [(b"{out}", out.as_os_str().as_bytes()), (b"{warmup}", warmup.as_bytes())];
    let fill = |arg: &OsStr| {
        let mut rest = arg.as_bytes();
        let mut filled = Vec::new();
        while !rest.is_empty() {
            let placeholder = values.into_iter().find(|(name, _)| rest.starts_with(name));
            let (taken, given) = placeholder.unwrap_or((&rest[..1], &rest[..1]));
            filled.extend_from_slice(given);
            rest = &rest[taken.len()..];
        }
        OsString::from_vec(filled)
    };
    Plugin { library: plugin.library.clone(), args: plugin.args.iter().map(|arg| fill(arg)).collect() }
}
