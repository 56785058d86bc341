//! Tells whether the NBD server has work, so that a cut can pick a moment without requests in flight.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Default)]
pub struct Activity {
    state: Mutex<State>,
    became_idle: Condvar,
}

#[derive(Default)]
struct State {
    socket: Option<Arc<UnixStream>>,
    /// Set before the server reads, so that a request is always either in the socket or covered by this.
    busy: bool,
    waiters: u32,
    requests: u64,
}

impl Activity {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn connect(&self, socket: Arc<UnixStream>) {
        self.state().socket = Some(socket);
    }

    pub fn disconnect(&self) {
        self.state().socket = None;
        self.set_idle();
    }

    pub fn set_busy(&self) {
        self.state().busy = true;
    }

    pub fn set_idle(&self) {
        let mut state = self.state();
        state.busy = false;
        if state.waiters > 0 {
            self.became_idle.notify_all();
        }
    }

    pub fn count_request(&self) {
        self.state().requests += 1;
    }

    pub fn requests(&self) -> u64 {
        self.state().requests
    }

    pub fn wait_idle(&self, timeout: Duration) -> bool {
        let has_unread = |socket: &UnixStream| rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0);
        let has_work = |state: &mut State| state.busy || state.socket.as_deref().is_some_and(has_unread);
        let mut state = self.state();
        state.waiters += 1;
        let (mut state, wait) =
            self.became_idle.wait_timeout_while(state, timeout, has_work).unwrap_or_else(PoisonError::into_inner);
        state.waiters -= 1;
        !wait.timed_out()
    }
}
