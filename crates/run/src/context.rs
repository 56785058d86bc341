//! How a caller follows and interrupts the work.

use simuboost_store::{CheckpointId, Hold};
use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Something that a user may want to see. Events come from several threads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A choice that was made, or trouble that was overcome.
    Note(&'a str),
    /// What is going on before the first checkpoint.
    Preparing(&'a str),
    /// The guest's console output.
    Output(&'a [u8]),
    /// The workload has started, and takes input.
    Running,
    /// A checkpoint is durable.
    Stored(CheckpointId),
    /// The last checkpoint is durable.
    Recorded,
    /// This much more [work](crate::Run::work) awaits simulation: instructions, or nanoseconds under KVM.
    Queued(u64),
    /// This much more has been simulated.
    Simulated(u64),
    /// This many more intervals have been verified and merged.
    Verified(u32),
}

/// A listener and an interrupt flag.
#[derive(Clone)]
pub struct Context {
    listener: Arc<dyn Fn(Event<'_>) + Send + Sync>,
    /// Setting it ends a recording with a last checkpoint, and abandons the intervals being simulated.
    pub interrupt: Arc<AtomicBool>,
    /// The oldest checkpoint of a recording that the caller still has to read; `u32::MAX` for none.
    #[deprecated(note = "use `Context::hold_recording`, which serves any number of readers")]
    pub needs: Arc<AtomicU32>,
    holds: Arc<Mutex<Vec<Weak<Hold>>>>,
}

impl Context {
    /// Reports to `listener`.
    pub fn new(listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        #[expect(deprecated, reason = "the field still has to be filled")]
        Self {
            listener: Arc::new(listener),
            interrupt: Arc::default(),
            needs: Arc::new(u32::MAX.into()),
            holds: Arc::default(),
        }
    }

    /// Protects the recording that is about to be made with this context from every prune, for a reader that follows it.
    ///
    /// The hold begins at the first checkpoint. The reader advances it, and drops it when it needs nothing more.
    pub fn hold_recording(&self) -> Arc<Hold> {
        let hold = Arc::default();
        self.holds.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&hold));
        hold
    }

    /// For the recorder, once `dir` has a checkpoint. It must not prune until this has succeeded.
    pub fn begin_holds(&self, dir: &Path) -> simuboost_store::Result<()> {
        let mut holds = self.holds.lock().unwrap_or_else(PoisonError::into_inner);
        holds.retain(|hold| hold.strong_count() > 0);
        holds.iter().filter_map(Weak::upgrade).try_for_each(|hold| hold.begin(dir))
    }

    /// The same, but each note is reported once, however many machines have cause for it.
    pub fn without_repeats(&self) -> Self {
        let listener = Arc::clone(&self.listener);
        let said = Mutex::new(HashSet::new());
        let is_new = move |text: &str| said.lock().is_ok_and(|mut said| said.insert(text.to_owned()));
        let filter = move |event: Event<'_>| match event {
            Event::Note(text) if !is_new(text) => {}
            event => listener(event),
        };
        Self { listener: Arc::new(filter), ..self.clone() }
    }

    /// Tells the listener.
    pub fn report(&self, event: Event<'_>) {
        (self.listener)(event);
    }

    /// Reports an [`Event::Note`].
    pub fn note(&self, text: impl AsRef<str>) {
        self.report(Event::Note(text.as_ref()));
    }

    /// Whether the work is to end.
    pub fn interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }
}
