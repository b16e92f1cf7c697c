//! Spawning, joining and moving tasks.
//!
//! Where tokio has a function of the same name, this one has its signature and its behaviour.

mod abort_on_drop;
mod builder;
mod join;
mod join_set;
mod local;
mod local_set;
mod pinned;
mod scope;
mod spawn;
mod suspend;

pub use abort_on_drop::AbortOnDropHandle;
pub use builder::Builder;
pub use join_set::JoinSet;
pub use local::{AccessError, LocalKey, TaskLocalFuture};
pub use local_set::{LocalSet, spawn_local};
pub use pinned::spawn_pinned;
pub use scope::{Scope, ScopedJoinHandle};
pub use spawn::{block_in_place, id, spawn, spawn_blocking, try_id};
pub use suspend::{migrate_to, yield_now};
#[doc(no_inline)]
pub use tokio::task::LocalEnterGuard;
#[doc(no_inline)]
pub use tokio::task::coop::{self, Unconstrained, consume_budget, unconstrained};

#[doc(inline)]
pub use crate::__task_scope as scope;
pub use crate::job::{AbortHandle, Id, JoinError, JoinHandle, Priority};

/// The futures that this module's types return, where tokio has them.
pub mod futures {
    pub use super::TaskLocalFuture;
}
