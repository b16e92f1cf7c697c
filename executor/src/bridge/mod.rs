//! Every reliance on tokio beyond its documented interface.
//!
//! A runtime has one tokio, where sockets, timers and libraries' tasks live. Each item that leans
//! on how tokio works names its test in `tests/tokio_assumptions`.
//!
//! | File | Its job |
//! |---|---|
//! | `runtime` | Starts, enters, drives and stops tokio |
//! | `cores` | What each of tokio's workers, a *core*, shows of itself |
//! | `slices`, `idle_tasks` | The tasks in which tokio's threads run dunlin's workers |
//! | `spares` | Cores that are held back until others are stuck |
//! | `budget`, `carried` | The cooperative budget |
//! | `entered` | A guard that makes tokio current, on a stack that may move |
//! | `helpers` | Counts the tasks that dunlin itself spawns |
//! | `sources` | Whether tokio waits for any socket |

pub(crate) mod budget;
mod carried;
mod cores;
mod entered;
mod helpers;
pub(crate) mod idle_tasks;
mod runtime;
mod slices;
mod sources;
mod spares;

pub(crate) use carried::CarriedBudget;
pub(crate) use cores::{Core, Cores, has_core, is_in_task, is_on_core};
pub(crate) use entered::Entered;
#[cfg(dunlin_loom)]
pub(crate) use runtime::ModelledCalls;
pub(crate) use runtime::{
    Tokio, block_in_place, current_tokio, is_in_multi_thread_tokio, try_block_in_place,
};
pub(crate) use slices::{Call, Next, Slice, defer};
pub(crate) use sources::has_sources;
