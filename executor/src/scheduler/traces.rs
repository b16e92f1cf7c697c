//! Where traced polls leave their answers for a dump.

use std::collections::HashSet;

use crate::frame::trace::Trace;
use crate::job::Id;
use crate::sync::{Arc, Mutex};

/// `Some` while a dump is being taken.
#[derive(Default)]
pub(crate) struct Traces(Mutex<Option<Collection>>, Mutex<()>);

#[derive(Default)]
struct Collection {
    answers: Vec<(Id, Arc<Trace>)>,
    /// So that a million tasks which wait in one place take the memory of one trace.
    distinct: HashSet<Arc<Trace>>,
}

impl Traces {
    /// Collects answers until the result is dropped. Another dump waits for that.
    pub(crate) fn open(&self) -> impl Sized {
        let one_at_a_time = self.1.lock();
        *self.0.lock() = Some(Collection::default());
        scopeguard::guard(one_at_a_time, |_held| drop(self.0.lock().take()))
    }

    #[cold]
    pub(crate) fn record(&self, id: Id, trace: Trace) {
        if let Some(Collection { answers, distinct }) = &mut *self.0.lock() {
            let shared = distinct.get(&trace).cloned().unwrap_or_else(|| {
                let new = Arc::new(trace);
                distinct.insert(new.clone());
                new
            });
            answers.push((id, shared));
        }
    }

    /// The answers since the last call, oldest first.
    pub(crate) fn take(&self) -> Vec<(Id, Arc<Trace>)> {
        let mut collection = self.0.lock();
        (collection.as_mut()).map_or_else(Vec::new, |it| std::mem::take(&mut it.answers))
    }
}
