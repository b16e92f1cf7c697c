//! Why a task gave no result.

use std::any::Any;
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use super::Id;

pub(crate) type Payload = Box<dyn Any + Send + 'static>;

/// A task was cancelled, or it panicked.
pub struct JoinError(Box<Failure>);

struct Failure {
    id: Id,
    /// The mutex is there to make the error `Sync`.
    panic: Option<Mutex<Payload>>,
}

impl JoinError {
    #[cold]
    pub(crate) fn new(id: Id, panic: Option<Payload>) -> Self {
        let panic = panic.map(Mutex::new);
        Self(Box::new(Failure { id, panic }))
    }

    /// Whether the task was aborted, or dropped by a shutdown.
    pub fn is_cancelled(&self) -> bool {
        !self.is_panic()
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        self.0.panic.is_some()
    }

    /// The panic's payload, ready for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    ///
    /// If the task was cancelled.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send + 'static> {
        self.try_into_panic()
            .expect("`into_panic` on the error of a task that did not panic")
    }

    /// The panic's payload, or the error itself if the task was cancelled.
    pub fn try_into_panic(mut self) -> Result<Box<dyn Any + Send + 'static>, JoinError> {
        match self.0.panic.take() {
            Some(payload) => Ok(payload.into_inner().unwrap_or_else(PoisonError::into_inner)),
            None => Err(self),
        }
    }

    /// The id of the task.
    pub fn id(&self) -> Id {
        self.0.id
    }

    fn message(&self) -> Option<String> {
        message_of(&*self.0.panic.as_ref()?.lock().ok()?).map(str::to_owned)
    }
}

pub(crate) fn message_of(payload: &Payload) -> Option<&str> {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(|| Some(payload.downcast_ref::<String>()?))
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.id();
        match self.message() {
            Some(message) => write!(f, "task {id} panicked with message {message:?}"),
            None if self.is_panic() => write!(f, "task {id} panicked"),
            None => write!(f, "task {id} was cancelled"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.id();
        match self.message() {
            Some(message) => write!(f, "JoinError::Panic({id:?}, {message:?}, ...)"),
            None if self.is_panic() => write!(f, "JoinError::Panic({id:?}, ...)"),
            None => write!(f, "JoinError::Cancelled({id:?})"),
        }
    }
}

impl std::error::Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        Self::other(error)
    }
}
