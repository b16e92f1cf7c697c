//! What a seed decides, and the record of what came of it.
//!
//! A run is the plain schedule, in which tasks take turns on one worker, with some *choices* made
//! on top. Each choice is a function of the seed and of a key, such as "the budget of the third poll
//! of the test's second child". So one choice can be left out and the others stay as they were,
//! which is what makes a failure shrink.
//!
//! | File | Its job |
//! |---|---|
//! | `choices` | Keys, the choices, and which of them a run makes |
//! | `options` | What a run is asked to do |
//! | `order` | Which entry comes next |
//! | `history` | The steps that were taken |
//! | `run` | Follows each task, and keeps the choices and the history |
//! | `tokio_tasks` | Reaches tokio's own tasks, under `--cfg tokio_unstable` |

mod choices;
mod history;
mod options;
mod order;
mod run;
#[cfg(tokio_unstable)]
mod tokio_tasks;

pub(crate) use choices::{Choice, Key, Label, Seed};
pub(crate) use history::{Actor, Cause, End, History, Name, Step};
pub(crate) use options::{Postponed, RunOptions};
pub(super) use order::SeededOrder;
pub(crate) use run::SeededRun;
#[cfg(tokio_unstable)]
pub(crate) use tokio_tasks::follow_tokios_tasks;
