//! Cells that other threads free, against reuse, scans and the end of the allocator.

use std::future::{pending, poll_fn, ready};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use dunlin::__loom::{Cells, Job, run_woken};
use dunlin_loom_tests::{explore, race, saw};
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A job that frees its cell on the thread that runs it.
fn detached(cells: &mut Cells) -> Job {
    cells.spawn(ready(0_u8)).0
}

fn full_page(cells: &mut Cells) -> [Job; 3] {
    std::array::from_fn(|_| detached(cells))
}

#[test]
fn a_cell_freed_elsewhere_is_reused_once() {
    explore(2, &["none reused", "one reused", "two reused"], || {
        let mut cells = Cells::default();
        let [first, second, kept] = full_page(&mut cells);
        let freed = [first.address(), second.address()];
        let (new, ()) = race(
            move || (full_page(&mut cells), cells),
            || [first, second].into_iter().for_each(Job::run),
        );
        loom::skip_branch();
        let mut addresses = new.0.each_ref().map(Job::address).to_vec();
        let reused = addresses.iter().filter(|new| freed.contains(new)).count();
        saw(["none reused", "one reused", "two reused"][reused]);
        addresses.push(kept.address());
        addresses.sort_unstable();
        addresses.dedup();
        assert_eq!(addresses.len(), 4, "two tasks share a cell");
        new.0.into_iter().chain([kept]).for_each(Job::run);
    });
}

#[test]
fn the_last_of_two_threads_frees_the_page() {
    explore(3, &[], || {
        let [first, second, third] = full_page(&mut Cells::default());
        race(
            || first.run(),
            || [second, third].into_iter().for_each(Job::run),
        );
    });
}

#[test]
fn an_allocator_ends_while_its_cells_are_freed() {
    explore(3, &[], || {
        let mut cells = Cells::default();
        let jobs = [detached(&mut cells), detached(&mut cells)];
        race(|| drop(cells), || jobs.into_iter().for_each(Job::run));
    });
}

#[test]
fn a_scan_finds_whole_tasks_while_a_cell_is_reused() {
    explore(2, &["old occupant", "new occupant", "vacant"], || {
        let mut cells = Cells::default();
        let (old, handle) = cells.spawn(ready(0_u8));
        let (old_id, address) = (handle.id(), old.address());
        drop(handle);
        // Ended, so that a scan passes over them, but they keep the page.
        let neighbours = [(); 2].map(|()| {
            let (job, handle) = cells.spawn(ready(0_u8));
            job.run();
            handle
        });
        let scanner = cells.scanner();
        let ((new_id, was_reused), found) = race(
            move || {
                old.run();
                let (new, handle) = cells.spawn(ready(0_u8));
                let was_reused = new.address() == address;
                new.run();
                (handle.id(), was_reused)
            },
            move || scanner.abort_all(),
        );
        match found[..] {
            [] => saw("vacant"),
            [id] if id == old_id => saw("old occupant"),
            [id] if id == new_id && was_reused => saw("new occupant"),
            _ => assert!(found.iter().all(|id| [old_id, new_id].contains(id))),
        }
        drop(neighbours);
    });
}

#[test]
fn a_scan_aborts_a_task_as_it_suspends() {
    explore(3, &[], || {
        let mut cells = Cells::default();
        let (job, handle) = cells.spawn(pending::<()>());
        let scanner = cells.scanner();
        let sweep = move || {
            assert_eq!(scanner.abort_all().len(), 1);
            run_woken();
        };
        race(|| job.run(), sweep);
        assert!(handle.is_finished());
    });
}

#[test]
fn a_second_dump_gets_a_poll_that_begins_after_it() {
    explore(3, &["shared", "apart"], || {
        let (dumps, polls) = (
            Arc::new(AtomicU32::new(0)),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (mut cells, seen, log) = (Cells::default(), dumps.clone(), polls.clone());
        let (job, handle) = cells.spawn(poll_fn(move |_| {
            let dump = seen.load(Relaxed);
            log.lock().unwrap().push(dump);
            Poll::<()>::Pending
        }));
        let scanner = cells.scanner();
        scanner.trace_all();
        let second_dump = move || {
            dumps.store(2, Relaxed);
            scanner.trace_all();
            run_woken();
        };
        race(|| job.run(), second_dump);
        let polls = polls.lock().unwrap().clone();
        assert_eq!(polls.last(), Some(&2));
        saw(if polls.len() == 1 { "shared" } else { "apart" });
        handle.abort();
        run_woken();
    });
}

#[test]
fn the_polled_task_is_looked_up_while_it_ends_and_frees_its_page() {
    explore(3, &["found", "missed"], || {
        let mut cells = Cells::default();
        let (job, handle) = cells.spawn(ready(0_u8));
        let (id, runner, monitor) = (handle.id(), cells.scanner(), cells.scanner());
        drop((handle, cells));
        // SAFETY: the job is from the same cells.
        let ((), found) = race(move || unsafe { runner.run(job) }, move || monitor.polled());
        saw(if found.is_some() { "found" } else { "missed" });
        assert!(found.is_none_or(|found| found == id));
    });
}
