//! A runtime's donors.
//!
//! Each worker has a cache of idle ones. Half a cache at a time goes to, or comes from, a shared
//! reserve, so a warm spawn touches only its worker's memory. Idle donors retire by themselves, and
//! whoever next finds one here drops it.

use slab::Slab;

use super::donor::Donor;
use super::placement::Spawns;
use crate::runtime;
use crate::scheduler::{Extension, ExtensionSlot, Scheduler, current};
use crate::sync::{Arc, CachePadded, Mutex};

const CACHE_SIZE: usize = 32;

/// The most recently used is last.
type Idle = Mutex<Vec<Arc<Donor>>>;

pub(super) struct Donors {
    caches: Box<[CachePadded<Idle>]>,
    reserve: CachePadded<Idle>,
    members: Arc<Mutex<Members>>,
    pub(super) spawns: Arc<Spawns>,
}

/// Every donor whose thread has not stopped serving.
#[derive(Default)]
struct Members {
    donors: Slab<Arc<Donor>>,
    is_closed: bool,
}

/// Lets a shutdown reach a donor.
pub(super) struct Membership(Arc<Mutex<Members>>, usize);

impl Donors {
    #[inline]
    pub(super) fn of(scheduler: &Scheduler) -> &Self {
        scheduler.extensions.get(ExtensionSlot::Donors, || Self {
            caches: (0..scheduler.workers.len())
                .map(|_| CachePadded::default())
                .collect(),
            reserve: CachePadded::default(),
            members: Arc::default(),
            spawns: Arc::default(),
        })
    }

    /// Leases an idle donor from this thread's cache or from the reserve.
    #[inline]
    pub(super) fn take(&self) -> Option<Arc<Donor>> {
        let Some(cache) = self.cache() else {
            // A thread that spawns from outside gets nothing back, except through the workers.
            return self.take_any();
        };
        let mut cache = cache.lock();
        lease_last(&mut cache).or_else(|| self.refill(&mut cache))
    }

    #[cold]
    fn refill(&self, cache: &mut Vec<Arc<Donor>>) -> Option<Arc<Donor>> {
        let mut reserve = self.reserve.lock();
        let donor = lease_last(&mut reserve)?;
        let kept = reserve.len().saturating_sub(CACHE_SIZE / 2);
        cache.extend(reserve.drain(kept..));
        Some(donor)
    }

    /// Leases an idle donor from wherever there is one.
    pub(super) fn take_any(&self) -> Option<Arc<Donor>> {
        let mut lists = [&self.reserve].into_iter().chain(&self.caches);
        lists.find_map(|idle| lease_last(&mut idle.lock()))
    }

    /// Takes back a donor whose lease has ended.
    #[inline]
    pub(super) fn put(&self, donor: Arc<Donor>) {
        let Some(cache) = self.cache() else {
            return self.reserve.lock().push(donor);
        };
        let mut cache = cache.lock();
        if cache.len() >= CACHE_SIZE {
            self.reserve.lock().extend(cache.drain(..CACHE_SIZE / 2));
        }
        cache.push(donor);
    }

    #[inline]
    fn cache(&self) -> Option<&Idle> {
        Some(&**self.caches.get(current::worker_index()?)?)
    }

    pub(super) fn admit(&self, donor: &Arc<Donor>) -> Membership {
        let mut members = self.members.lock();
        if members.is_closed {
            donor.link.dismiss();
        }
        Membership(self.members.clone(), members.donors.insert(donor.clone()))
    }
}

pub(super) fn wake_sleepers() {
    let (scheduler, now) = (runtime::current(), tokio::time::Instant::now());
    let members = Donors::of(&scheduler).members.lock();
    let due =
        Vec::from_iter((members.donors.iter()).filter_map(|(_, it)| it.deadline.take_if_due(now)));
    drop(members);
    due.into_iter().for_each(std::task::Waker::wake);
}

#[inline]
fn lease_last(idle: &mut Vec<Arc<Donor>>) -> Option<Arc<Donor>> {
    std::iter::from_fn(|| idle.pop()).find(|donor| donor.link.try_lease())
}

impl Extension for Donors {
    fn close(&self) {
        let mut members = self.members.lock();
        members.is_closed = true;
        (members.donors.iter()).for_each(|(_, donor)| donor.link.dismiss());
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.lock().donors.remove(self.1);
    }
}
