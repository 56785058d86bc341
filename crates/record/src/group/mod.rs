//! Several machines with one store, one switch and one cut.
//!
//! A coordinator and the machines' threads exchange [`Letter`]s, in the same way whether a machine is in this process
//! or on another host. A cut goes like this:
//!
//! 1. Each machine stops, forwards all that it has sent, and says so. It then fixes its state.
//! 2. When all have said so, every frame that was sent is in some machine's queue, or ahead of the order to resume.
//!    That order is given between two frames, and what a queue holds when it arrives is in flight.
//! 3. Each machine resumes, and sends its checkpoint in pieces. One manifest commits them all.

mod consoles;
mod coordinator;
mod host;
mod letter;
mod machine;
mod restore;
mod saver;
mod session;
mod setup;
mod shipper;

pub use host::{Host, Hosts, Link, Post, Task};
pub use letter::Letter;
pub(super) use restore::restore;
pub(super) use session::Session;
