//! Spawning, joining and moving tasks.
//!
//! Where tokio has a function of the same name, this one has its signature and its behaviour.

mod abort_on_drop;
mod builder;
mod join;
mod join_set;
mod local;
mod pinned;
mod spawn;
mod suspend;

pub use abort_on_drop::AbortOnDropHandle;
pub use builder::Builder;
pub use join_set::JoinSet;
pub use local::{AccessError, LocalKey, TaskLocalFuture};
pub use pinned::spawn_pinned;
pub use spawn::{block_in_place, id, spawn, spawn_blocking, try_id};
pub use suspend::{migrate_to, yield_now};

pub use crate::job::{AbortHandle, Id, JoinError, JoinHandle, Priority};
