//! Green threads' stack traces in dumps, and the folding of identical tasks.

use std::future::pending;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dunlin::green::{self, Isolation};
use dunlin::runtime::{Builder, Handle, Runtime};
use dunlin::task::{self, JoinHandle};
use tokio::sync::oneshot;

use crate::support::{DEADLINE, eventually};
use crate::{block_worker, gate, run, runtime};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Spawn {
    Pinned,
    Migrating,
    Isolated(Isolation),
}

const SPAWNS: [Spawn; 4] = [
    Spawn::Pinned,
    Spawn::Migrating,
    Spawn::Isolated(Isolation::Switch),
    Spawn::Isolated(Isolation::OsThread),
];

impl Spawn {
    pub(crate) fn on(
        self,
        runtime: &Runtime,
        body: impl FnOnce() + Send + 'static,
    ) -> JoinHandle<()> {
        self.with(green::Builder::new(), runtime, body)
    }

    fn with(
        self,
        builder: green::Builder,
        runtime: &Runtime,
        body: impl FnOnce() + Send + 'static,
    ) -> JoinHandle<()> {
        let _current = runtime.enter();
        let spawned = match self {
            // SAFETY: the bodies hold only `Send` values, and use thread-locals only through dunlin.
            Self::Pinned => unsafe { builder.spawn(body) },
            // SAFETY: as above.
            Self::Migrating => unsafe { builder.spawn_migrating(body) },
            Self::Isolated(isolation) => builder.isolation(isolation).spawn_isolated(body),
        };
        spawned.unwrap()
    }
}

#[inline(never)]
fn outer_landmark() {
    inner_landmark();
    black_box(1);
}

#[inline(never)]
fn inner_landmark() {
    green::wait(pending::<()>());
    black_box(2);
}

#[inline(never)]
fn descend(depth: usize) {
    match depth {
        0 => inner_landmark(),
        _ => descend(depth - 1),
    }
    black_box(depth);
}

#[dunlin::coroutine]
async fn recurse(depth: usize) {
    match depth {
        0 => pending().await,
        _ => recurse(depth - 1).await,
    }
}

/// The first dump that is as wanted. On a loaded machine, a worker may miss a dump's deadline.
#[track_caller]
pub(crate) fn dump_where(runtime: &Runtime, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut dump = String::new();
    eventually(|| {
        let last = std::mem::replace(&mut dump, runtime.handle().dump().to_string());
        if dump != last {
            println!("{dump}");
        }
        is_wanted(&dump)
    });
    dump
}

/// The indented lines under the first that begins with `heading`.
fn under<'a>(dump: &'a str, heading: &str) -> Vec<&'a str> {
    let lines = dump.lines().skip_while(|line| !line.starts_with(heading));
    Vec::from_iter(lines.skip(1).take_while(|line| line.starts_with(' ')))
}

fn shows_landmarks(dump: &str, heading: &str) -> bool {
    matches!(under(dump, heading)[..], [inner, outer, ..]
        if inner.contains("inner_landmark") && outer.contains("outer_landmark"))
}

#[test]
fn each_kind_of_green_thread_shows_its_own_calls_first() {
    for spawn in SPAWNS {
        let runtime = runtime(2);
        let heading = format!("green thread {} ", spawn.on(&runtime, outer_landmark).id());
        let dump = dump_where(&runtime, |dump| shows_landmarks(dump, &heading));
        assert_eq!(under(&dump, &heading).len(), 2, "{spawn:?}\n{dump}");
    }
}

#[test]
fn scoped_children_and_their_parents_show_their_calls() {
    #[inline(never)]
    fn parent_landmark() {
        green::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(outer_landmark))));
        black_box(3);
    }

    for spawn in SPAWNS {
        let runtime = runtime(2);
        let parent = format!("green thread {} ", spawn.on(&runtime, parent_landmark).id());
        dump_where(&runtime, |dump| {
            shows_landmarks(dump, "2 green threads ")
                && under(dump, &parent).concat().contains("parent_landmark")
        });
    }
}

#[test]
fn a_trace_passes_through_a_parallel_join() {
    #[inline(never)]
    fn joining_landmark() {
        dunlin::parallel::join(outer_landmark, || ());
        black_box(4);
    }

    let runtime = runtime(1);
    Spawn::Pinned.on(&runtime, joining_landmark);
    dump_where(&runtime, |dump| {
        shows_landmarks(dump, "green thread ") && dump.contains("joining_landmark")
    });
}

#[test]
fn runtimes_that_run_one_poll_at_a_time_show_traces() {
    for mut builder in [Builder::new_current_thread(), Builder::new()] {
        let runtime = builder.seed(1).build().unwrap();
        let threads = SPAWNS.map(|spawn| {
            let named = green::Builder::new().name(format!("{spawn:?}"));
            spawn.with(named, &runtime, outer_landmark)
        });
        let shows_all = |dump: &str| {
            (threads.iter()).all(|it| shows_landmarks(dump, &format!("green thread {} ", it.id())))
        };
        eventually(|| {
            let dump = runtime.spawn_blocking(|| Handle::current().dump().to_string());
            shows_all(&runtime.block_on(dump).unwrap())
        });
    }
}

#[test]
fn a_dump_ends_no_wait() {
    for spawn in SPAWNS {
        let (runtime, steps) = (runtime(2), Arc::new(AtomicUsize::new(0)));
        let ((release, released), theirs) = (oneshot::channel(), steps.clone());
        let sleeper = spawn.on(&runtime, move || {
            green::wait(released).unwrap();
            theirs.fetch_add(1, SeqCst);
            green::sleep(DEADLINE * 100);
            theirs.fetch_add(1, SeqCst);
        });
        let await_traces = || {
            for _ in 0..3 {
                dump_where(&runtime, |dump| !under(dump, "green thread ").is_empty());
            }
        };
        await_traces();
        assert_eq!(steps.load(SeqCst), 0);
        release.send(()).unwrap();
        eventually(|| steps.load(SeqCst) == 1);
        await_traces();
        sleeper.abort();
        assert!(runtime.block_on(sleeper).unwrap_err().is_cancelled());
        assert_eq!(steps.load(SeqCst), 1);
    }
}

#[test]
fn a_nearly_full_stack_is_traced() {
    const STACK: usize = 16 << 10;
    const LEFT: usize = 2 << 10;

    #[inline(never)]
    fn fill(top: usize, released: &mut oneshot::Receiver<()>) {
        let here = black_box([0_u8; 64]);
        match top - (&raw const here).addr() < STACK - 2 * LEFT {
            true => fill(top, released),
            false => green::wait(released).unwrap(),
        }
        black_box(&here);
    }

    for spawn in SPAWNS {
        let (runtime, (release, mut released)) = (runtime(1), oneshot::channel());
        let thread = spawn.with(
            green::Builder::new().stack_size(STACK),
            &runtime,
            move || {
                let top = black_box(0_u8);
                fill((&raw const top).addr(), &mut released);
            },
        );
        dump_where(&runtime, |dump| {
            under(dump, "green thread ").concat().contains(" times)")
        });
        release.send(()).unwrap();
        runtime.block_on(thread).unwrap();
    }
}

#[test]
fn a_green_thread_with_a_small_stack_can_take_a_dump() {
    let runtime = runtime(2);
    Spawn::Migrating.on(&runtime, outer_landmark);
    eventually(|| {
        let _current = runtime.enter();
        let small = green::Builder::new().stack_size(16 << 10);
        let dump = small.spawn_isolated(|| Handle::current().dump()).unwrap();
        runtime
            .block_on(dump)
            .unwrap()
            .to_string()
            .contains("inner_landmark")
    });
}

#[test]
fn green_threads_fold_however_deep_they_recurse() {
    let runtime = runtime(2);
    for depth in 2..502 {
        Spawn::Pinned.on(&runtime, move || descend(depth));
    }
    let dump = dump_where(&runtime, |dump| under(dump, "500 green threads ").len() > 2);
    assert!(
        dump.lines().count() < 15 && dump.contains("recursion varies"),
        "{dump}"
    );

    let roomy = green::Builder::new().stack_size(8 << 20);
    let deepest = Spawn::Migrating.with(roomy, &runtime, || descend(20_000));
    let heading = format!("green thread {} ", deepest.id());
    dump_where(
        &runtime,
        |dump| matches!(under(dump, &heading)[..], [_, _, _, last] if last.contains("left out")),
    );
}

#[test]
fn tasks_fold_across_numbers_in_names_and_depths_of_recursion() {
    let runtime = runtime(2);
    let spawn = |name: &str, depth| {
        let builder = task::Builder::new().name(name);
        builder
            .spawn_on(recurse(depth), runtime.handle())
            .unwrap()
            .id()
    };
    let janitor = spawn("janitor", 0);
    let ids = Vec::from_iter((0..2000).map(|n| spawn(&format!("conn-{n}"), n % 100)));
    let dump = dump_where(&runtime, |dump| {
        !under(dump, "2000 tasks \"conn-#\" spawned at ").is_empty()
    });
    assert!(
        dump.contains(&format!("ids {} \"conn-0\", ", ids[0])),
        "{dump}"
    );
    assert!(
        dump.contains(&format!("\ntask {janitor} \"janitor\" ")),
        "{dump}"
    );
    assert!(dump.lines().count() < 10, "{dump}");
}

#[test]
fn names_without_a_pattern_fold_once_they_are_many() {
    let runtime = runtime(1);
    for length in 1..=100 {
        let name = "x".repeat(length);
        let builder = task::Builder::new().name(&name);
        builder.spawn_on(pending::<()>(), runtime.handle()).unwrap();
    }
    let dump = dump_where(&runtime, |dump| dump.contains("\n100 tasks of many names "));
    assert!(dump.contains("\"xx\""), "{dump}");
}

#[test]
fn a_spawn_line_has_only_so_many_entries() {
    #[dunlin::coroutine]
    async fn place<const ROW: u8, const COLUMN: u8>() {
        pending().await
    }

    macro_rules! places {
        ($($row:literal)*) => {
            [$(place::<$row, 0>, place::<$row, 1>, place::<$row, 2>, place::<$row, 3>, place::<$row, 4>),*]
        };
    }

    let runtime = runtime(1);
    for place in places!(0 1 2 3 4 5 6 7 8) {
        runtime.spawn(place());
    }
    let dump = dump_where(&runtime, |dump| dump.contains("\nand 5 more spawned at "));
    assert_eq!(dump.matches("\ntask ").count(), 40, "{dump}");
}

#[test]
fn tasks_that_wait_in_different_places_stay_apart() {
    let runtime = runtime(1);
    for body in [outer_landmark, inner_landmark].repeat(3) {
        Spawn::Pinned.on(&runtime, body);
    }
    let dump = dump_where(&runtime, |dump| dump.matches("inner_landmark").count() == 2);
    assert_eq!(dump.matches("outer_landmark").count(), 1, "{dump}");
}

#[test]
fn running_tasks_come_first_and_are_not_folded() {
    let runtime = runtime(3);
    (0..10).for_each(|_| drop(runtime.spawn(pending::<()>())));
    let _latches = [0, 1].map(|worker| block_worker(&runtime, worker));
    let _own_threads = [(); 2].map(|()| {
        let (gate, latch) = gate();
        Spawn::Isolated(Isolation::OsThread).on(&runtime, || gate.block());
        latch.await_arrival();
        latch
    });
    dump_where(&runtime, |dump| {
        let entries = Vec::from_iter(dump.lines().skip(4));
        matches!(entries[..], [a, b, c, d, folded, ..]
            if [a, b].iter().all(|it| it.starts_with("task ") && it.contains("running on worker"))
                && [c, d].iter().all(|it| it.ends_with("running on its own thread"))
                && folded.starts_with("10 tasks "))
    });
}

#[test]
fn a_dump_counts_tokios_tasks() {
    let runtime = runtime(2);
    // One of dunlin's own may count for a moment as it ends.
    dump_where(&runtime, |dump| dump.contains("tokio holds 0 tasks"));
    run(&runtime, async {
        (0..3).for_each(|_| drop(tokio::spawn(pending::<()>())));
    });
    dump_where(&runtime, |dump| dump.contains("tokio holds 3 tasks"));
}
