//! Takes the recorder's place without the feature `timeline`.

use super::{RunnerShared, Scheduler};
use crate::job::Job;
use crate::sync::BusyTime;

impl Scheduler {
    pub(super) fn set_recording(&self, _: bool) {}

    #[inline(always)]
    pub(super) fn note_ready(&self, _: &mut Job) {}

    #[inline(always)]
    pub(super) fn note_sleep(&self, _: &BusyTime, _: bool) {}
}

impl RunnerShared {
    #[inline(always)]
    pub(super) fn routine_worker(&self, own: usize) -> usize {
        own
    }
}

#[inline(always)]
pub(crate) fn note_new_request() {}
