//! What gdb's commands do. Without a followed process they are the timeline's own. With one, a step passes over the
//! kernel, and a fatal signal stops the guest at the instruction that has caused it.

use crate::files::ProcessFiles;
use crate::follower::is_kernel;
use crate::player::{Breakpoints, StopCheck};
use crate::timeline::{StopReason, Timeline};
use simuboost_arch::Arch;
use simuboost_run::Result;

/// The kernel reaches one of its entry functions within so many instructions of leaving user code.
const ENTRY_INSTRUCTIONS: u64 = 100;
const MOST_READ_BYTES: usize = 2048;

pub(crate) struct Target<'a> {
    pub timeline: Timeline<'a>,
    pub files: Option<ProcessFiles>,
    /// Whether gdb has been told of the fatal signal, and has not gone back since.
    has_seen_crash: bool,
}

/// A thread of the followed process in its user code.
#[derive(Clone, Copy)]
struct InProcess {
    tid: u64,
    pc: u64,
    /// The size of a system call's instruction.
    call_bytes: u64,
}

impl<'a> Target<'a> {
    pub(crate) fn new(timeline: Timeline<'a>, files: Option<ProcessFiles>) -> Self {
        Self { timeline, files, has_seen_crash: false }
    }

    pub(crate) fn go_to(&mut self, count: u64) -> Result<()> {
        self.has_seen_crash = false;
        self.timeline.go_to(count)
    }

    fn in_process(&mut self) -> Result<Option<InProcess>> {
        let Timeline { player, follower: Some(follower), .. } = &mut self.timeline else { return Ok(None) };
        let pc = player.pc()?;
        let tid = if is_kernel(pc) { None } else { follower.running_thread(player)? };
        Ok(tid.map(|tid| InProcess { tid, pc, call_bytes: follower.arch.threads().call_bytes }))
    }

    /// Makes a move with breakpoints of our own for one thread, besides `kept`.
    fn with_breakpoints(
        &mut self,
        tid: u64,
        addresses: &[u64],
        mut kept: Breakpoints,
        make_move: impl FnOnce(&mut Self) -> Result<StopReason>,
    ) -> Result<StopReason> {
        kept.extend(addresses.iter().map(|address| format!("0,{address:x},1")));
        let points = std::mem::replace(&mut self.timeline.points, kept);
        let own = Some((tid, addresses.into()));
        let internal =
            self.timeline.follower.as_mut().and_then(|follower| std::mem::replace(&mut follower.internal, own));
        let reason = make_move(self);
        self.timeline.points = points;
        self.timeline.follower.iter_mut().for_each(|follower| follower.internal.clone_from(&internal));
        reason
    }

    pub(crate) fn run(&mut self, should_stop: StopCheck<'_>) -> Result<StopReason> {
        let ahead =
            self.timeline.follower.as_ref().and_then(|follower| Some((follower.followed.crash?, follower.arch)));
        let ahead = ahead.filter(|(crash, _)| !self.has_seen_crash && self.timeline.player.now < crash.instruction);
        let reason = self.timeline.run(ahead.map(|(crash, _)| crash.instruction), should_stop)?;
        let (StopReason::Limit, Some((crash, arch))) = (&reason, ahead) else { return Ok(reason) };

        // The kernel acts on the signal some time after the thread has last started this instruction. For a signal that
        // the thread has sent itself, it is the system call before that.
        let addresses = [crash.pc, crash.pc.wrapping_sub(arch.threads().call_bytes)];
        match self
            .with_breakpoints(crash.tid, &addresses, Breakpoints::new(), |it| it.timeline.run_back(should_stop))?
        {
            StopReason::Breakpoint => {}
            StopReason::Beginning => self.timeline.go_to(crash.instruction)?,
            other => return Ok(other),
        }
        self.has_seen_crash = true;
        Ok(StopReason::Signal(crash.signal))
    }

    pub(crate) fn run_back(&mut self, should_stop: StopCheck<'_>) -> Result<StopReason> {
        self.has_seen_crash = false;
        self.timeline.run_back(should_stop)
    }

    pub(crate) fn step(&mut self, should_stop: StopCheck<'_>) -> Result<StopReason> {
        let Some(InProcess { tid, pc, call_bytes }) = self.in_process()? else { return self.timeline.step() };
        loop {
            let reason = self.timeline.step()?;
            if !matches!(reason, StopReason::Stepped) || !is_kernel(self.timeline.player.pc()?) {
                return Ok(reason);
            }
            // After an interrupt or a fault the thread comes back to the same instruction, and after a system call to the
            // next.
            let after_call = pc.wrapping_add(call_bytes);
            let reason =
                self.with_breakpoints(tid, &[pc, after_call], self.timeline.points.clone(), |it| it.run(should_stop))?;
            match (reason, self.timeline.player.pc()?) {
                (StopReason::Breakpoint, now) if now == pc => {}
                (StopReason::Breakpoint, now) if now == after_call => return Ok(StopReason::Stepped),
                (other, _) => return Ok(other),
            }
        }
    }

    pub(crate) fn step_back(&mut self, should_stop: StopCheck<'_>) -> Result<StopReason> {
        self.has_seen_crash = false;
        let Some(InProcess { tid, pc, .. }) = self.in_process()? else { return self.timeline.step_back() };
        loop {
            let reason = self.timeline.step_back()?;
            if !matches!(reason, StopReason::Stepped) || !is_kernel(self.timeline.player.pc()?) {
                return Ok(reason);
            }
            let reason = self.back_out_of_kernel(tid, should_stop)?;
            // If the thread has left at the instruction that it came back to, nothing has been undone yet.
            if !matches!(reason, StopReason::Stepped) || self.timeline.player.pc()? != pc {
                return Ok(reason);
            }
        }
    }

    /// Goes back to where a thread was last in its user code.
    fn back_out_of_kernel(&mut self, tid: u64, should_stop: StopCheck<'_>) -> Result<StopReason> {
        let entries =
            self.timeline.follower.as_ref().map(|follower| follower.layout.entries.clone()).unwrap_or_default();
        loop {
            let reason =
                self.with_breakpoints(tid, &entries, Breakpoints::new(), |it| it.timeline.run_back(should_stop))?;
            if !matches!(reason, StopReason::Breakpoint) {
                return Ok(reason);
            }
            let timeline = &mut self.timeline;
            let entry = timeline.position()?;
            timeline.seek(&entry.count.saturating_sub(ENTRY_INSTRUCTIONS).max(timeline.beginning()).into())?;
            let mut in_user_code = None;
            while timeline.position()? != entry && timeline.player.now <= entry.count {
                if !is_kernel(timeline.player.pc()?) {
                    in_user_code = Some(timeline.position()?);
                }
                if !timeline.advance()? {
                    break;
                }
            }
            // Otherwise it was the kernel that had been interrupted there.
            timeline.seek(in_user_code.as_ref().unwrap_or(&entry))?;
            if in_user_code.is_some() {
                return Ok(StopReason::Stepped);
            }
        }
    }

    /// On x86-64, gdb looks for a process's libraries only if the target has a register that Linux's `ptrace` adds. This
    /// answers the two requests that concern it, and no other.
    pub(crate) fn describe_as_linux(&mut self, request: &str) -> Result<Option<Vec<u8>>> {
        const FEATURE: &str =
            r#"<feature name="org.gnu.gdb.i386.linux"><reg name="orig_rax" bitsize="64" regnum="4096"/></feature>"#;
        let Timeline { player, follower: Some(follower), .. } = &mut self.timeline else { return Ok(None) };
        Ok(match request {
            _ if follower.arch != Arch::X86_64 => None,
            "p1000" => Some("ff".repeat(size_of::<u64>()).into()),
            // The description only names other files, so it fits into one answer.
            _ if request.starts_with("qXfer:features:read:target.xml:0,") => {
                let description = player.ask(request.as_bytes())?;
                Some(String::from_utf8_lossy(&description).replace("</target>", &format!("{FEATURE}</target>")).into())
            }
            _ => None,
        })
    }

    /// Answers `mADDRESS,LENGTH`. What the process has not touched yet comes from its files.
    pub(crate) fn read_memory(&mut self, request: &str) -> Result<Vec<u8>> {
        let Timeline { player, follower, .. } = &mut self.timeline;
        let numbers = request[1..].split_once(',').and_then(|(address, length)| {
            Some((u64::from_str_radix(address, 16).ok()?, usize::from_str_radix(length, 16).ok()?.min(MOST_READ_BYTES)))
        });
        if let Some((follower, (address, length))) = follower.as_mut().zip(numbers)
            && !follower.belongs_to_machine(address)
        {
            let mut bytes = follower.read(player, address, length)?;
            if bytes.is_empty() && player.now < follower.followed.life.end {
                bytes =
                    self.files.as_ref().and_then(|files| files.mapped_at(address, length)).unwrap_or_default().into();
            }
            if !bytes.is_empty() {
                return Ok(hex::encode(bytes).into());
            }
        }
        player.ask(request.as_bytes())
    }
}
