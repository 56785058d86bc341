//! Finds out where a guest's Linux keeps its threads, processes and files, from its own symbols and types.

use simuboost_linux::{FileMembers, Hook, Hooks, Layout, ProcessLayout, ProcessMembers, TaskAddress, TaskMembers};

use crate::{Arch, RunningKernel};

/// Why a guest's kernel cannot be understood.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NoLayout {
    /// It may be no Linux at all.
    #[error("RAM holds no symbol table of Linux (CONFIG_KALLSYMS)")]
    NoSymbols,
    /// Or it has not got far enough in its boot.
    #[error("RAM holds no description of a running kernel's types (CONFIG_DEBUG_INFO_BTF)")]
    NoTypes,
    /// This function, variable or member is missing.
    #[error("the kernel lacks {0}")]
    Lacks(String),
}

impl RunningKernel {
    fn function(&self, name: &str) -> Result<u64, NoLayout> {
        self.address(name).ok_or_else(|| NoLayout::Lacks(name.into()))
    }

    fn member(&self, structure: &str, member: &str) -> Result<u64, NoLayout> {
        self.offset(structure, member).ok_or_else(|| NoLayout::Lacks(format!("{structure}.{member}")))
    }

    /// Where it keeps its threads.
    pub fn thread_layout(&self) -> Result<Layout, NoLayout> {
        let task = |member| self.member("task_struct", member);
        Ok(Layout {
            page_table: self.page_table,
            levels: self.levels,
            first_task: TaskAddress(self.first_task),
            hooks: Hooks {
                switch: self.function("__switch_to")?,
                birth: self.function("wake_up_new_task")?,
                tick: self.function("update_process_times")?,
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
            thread_list: self.member("signal_struct", "thread_head")?,
            page_table_pointer: self.member("mm_struct", "pgd")?,
            frame_bytes: self.size("pt_regs").ok_or_else(|| NoLayout::Lacks("pt_regs".into()))?,
        })
    }

    /// Where it keeps its processes and their files too.
    pub fn process_layout(&self, arch: Arch) -> Result<ProcessLayout, NoLayout> {
        let task = |member| self.member("task_struct", member);
        let memory = |member| self.member("mm_struct", member);
        Ok(ProcessLayout {
            threads: self.thread_layout()?,
            hooks: vec![
                (self.function(arch.threads().switch_function)?, Hook::Switch),
                (self.function("wake_up_new_task")?, Hook::Create),
                (self.function("finalize_exec")?, Hook::Execute),
                (self.function("get_signal")?, Hook::Signal),
                // It was renamed in Linux 6.17.
                (self.function("do_coredump").or_else(|_| self.function("vfs_coredump"))?, Hook::Crash),
                (self.function("do_exit")?, Hook::Exit),
            ],
            entries: arch.threads().entry_functions.iter().filter_map(|name| self.address(name)).collect(),
            process: ProcessMembers {
                pid: task("tgid")?,
                leader: task("group_leader")?,
                parent: task("real_parent")?,
                name: task("comm")?,
                executions: task("self_exec_id")?,
                live_threads: self.member("signal_struct", "live")?,
                exit_code: self.member("signal_struct", "group_exit_code")?,
                program: memory("exe_file")?,
                arguments: [memory("arg_start")?, memory("arg_end")?],
                auxiliary_vector: memory("saved_auxv")?,
            },
            file: self.file_members()?,
        })
    }

    fn file_members(&self) -> Result<FileMembers, NoLayout> {
        Ok(FileMembers {
            directories: self.member("task_struct", "fs")?,
            root: self.member("fs_struct", "root")?,
            current: self.member("fs_struct", "pwd")?,
            descriptors: self.member("task_struct", "files")?,
            table: self.member("files_struct", "fdt")?,
            table_length: self.member("fdtable", "max_fds")?,
            table_entries: self.member("fdtable", "fd")?,
            path: self.member("file", "f_path")?,
            mode: self.member("file", "f_mode")?,
            parent: self.member("dentry", "d_parent")?,
            name: self.member("dentry", "d_name.name")?,
            inode: self.member("dentry", "d_inode")?,
            inode_mode: self.member("inode", "i_mode")?,
            mount: self.member("mount", "mnt")?,
            mount_root: self.member("mount", "mnt.mnt_root")?,
            mount_parent: self.member("mount", "mnt_parent")?,
            mount_point: self.member("mount", "mnt_mountpoint")?,
        })
    }
}
