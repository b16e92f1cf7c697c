//! Models of the executor: first its parts alone, then whole runtimes through the public interface.
#![cfg(dunlin_loom)]

mod alarm;
mod carrier;
mod join;
mod offers;
mod page;
mod ring;
mod state;

mod fork;
mod green;
mod handover;
mod isolated;
mod migration;
mod parallel;
mod priority;
mod rescue;
mod scope;
mod serial;
mod shutdown;
mod sleep;
