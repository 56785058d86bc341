//! Finds out where a guest's Linux keeps its threads, from the kernel's own symbols and types in a checkpoint.

use simuboost_analysis::GuestImage;
use simuboost_landmark::{Hooks, Layout, TaskAddress, TaskMembers};
use simuboost_qemu::Arch;
use simuboost_run::{Result, View, on};
use simuboost_store::Checkpoint;
use simuboost_symbols::{Medium, RunningKernel};

/// Why a checkpoint gave no layout.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoLayout {
    #[error("no Linux with all its symbols and with BTF was found")]
    NoKernel,
    #[error("the kernel lacks {0}")]
    Lacks(String),
}

/// The outer result fails only if the checkpoint cannot be read.
pub(super) fn find_layout(arch: Arch, checkpoint: Checkpoint) -> Result<Result<Layout, NoLayout>> {
    let view = View(checkpoint);
    let ram = Medium::new(view.ram_size(), move |offset, into| view.read_ram(offset, into));
    let kernel = RunningKernel::find(arch, &ram).map_err(on("search", "the guest's RAM"))?;
    Ok(kernel.ok_or(NoLayout::NoKernel).and_then(|kernel| layout(&kernel)))
}

fn layout(kernel: &RunningKernel) -> Result<Layout, NoLayout> {
    let address = |name: &str| kernel.address(name).ok_or_else(|| NoLayout::Lacks(name.into()));
    let offset = |structure: &str, member: &str| {
        kernel.offset(structure, member).ok_or_else(|| NoLayout::Lacks(format!("{structure}.{member}")))
    };
    let task = |member| offset("task_struct", member);
    Ok(Layout {
        page_table: kernel.page_table,
        levels: kernel.levels,
        first_task: TaskAddress(address("init_task")?),
        hooks: Hooks {
            switch: address("__switch_to")?,
            birth: address("wake_up_new_task")?,
            tick: address("update_process_times")?,
        },
        task: TaskMembers {
            next_process: task("tasks")?,
            next_thread: task("thread_node")?,
            signal: task("signal")?,
            memory: task("mm")?,
            stack: task("stack")?,
            flags: task("flags")?,
            // It was renamed in Linux 5.14.
            state: task("__state").or_else(|_| task("state"))?,
            exit_state: task("exit_state")?,
            pid: task("pid")?,
            start_time: task("start_time")?,
            run_time: task("se.sum_exec_runtime")?,
            on_cpu: task("on_cpu")?,
            // It moved in Linux 5.16.
            cpu: task("thread_info.cpu").or_else(|_| task("cpu"))?,
            transferred: task("ioac.rchar").ok().zip(task("ioac.wchar").ok()).map(Into::into),
        },
        thread_list: offset("signal_struct", "thread_head")?,
        page_table_pointer: offset("mm_struct", "pgd")?,
        frame_bytes: kernel.size("pt_regs").ok_or_else(|| NoLayout::Lacks("pt_regs".into()))?,
    })
}
