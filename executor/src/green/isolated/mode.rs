//! The choice between the fast switch and OS threads.

use std::io;
// A static, which loom's types cannot be.
use std::sync::LazyLock;

use super::switch;
use crate::green::turn;

const VARIABLE: &str = "DUNLIN_ISOLATION";

/// How an isolated green thread comes by its thread-locals. Safe code means the same under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// It runs on the workers, which switch to its thread-locals along with its stack. This needs
    /// x86-64 or aarch64 Linux with a dynamically linked glibc.
    Switch,
    /// It runs on an OS thread of its own.
    OsThread,
}

impl Isolation {
    /// The nearest that this system has.
    #[inline]
    pub(in crate::green) fn or_fallback(self) -> Self {
        if switch::is_available() {
            self
        } else {
            Self::OsThread
        }
    }
}

/// How the calling green thread is isolated. Anywhere else, how a new one would be by default.
///
/// The default is [`Isolation::Switch`] where the system has it, unless the environment variable
/// `DUNLIN_ISOLATION` is `os-thread`. [`Builder::isolation`](crate::green::Builder::isolation)
/// chooses for one green thread.
///
/// # Panics
///
/// If it needs the default, and that variable is neither `switch`, `os-thread` nor empty.
///
/// ```
/// use dunlin::green::{self, Builder, Isolation};
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let builder = Builder::new().isolation(Isolation::OsThread);
/// let asker = builder.spawn_isolated(green::isolation).unwrap();
/// assert_eq!(asker.await.unwrap(), Isolation::OsThread);
/// # });
/// ```
#[must_use]
#[track_caller]
pub fn isolation() -> Isolation {
    match running_isolation().map_or_else(default_isolation, Ok) {
        Ok(isolation) => isolation,
        Err(error) => panic!("{error}"),
    }
}

/// `None` outside an isolated green thread.
pub(in crate::green) fn running_isolation() -> Option<Isolation> {
    let mut isolation = None;
    turn::with_running(|control| isolation = control.isolated.as_ref().map(|it| it.isolation));
    isolation
}

#[inline]
pub(super) fn default_isolation() -> io::Result<Isolation> {
    static DEFAULT: LazyLock<Result<Isolation, String>> = LazyLock::new(|| {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
        parse(&value.to_string_lossy()).map(Isolation::or_fallback)
    });
    (DEFAULT.clone()).map_err(|message| io::Error::new(io::ErrorKind::InvalidInput, message))
}

fn parse(value: &str) -> Result<Isolation, String> {
    match &*value.trim().to_ascii_lowercase() {
        "" | "switch" => Ok(Isolation::Switch),
        "os-thread" => Ok(Isolation::OsThread),
        _ => Err(format!(
            "`{VARIABLE}` must be `switch` or `os-thread`, but it is {value:?}"
        )),
    }
}
