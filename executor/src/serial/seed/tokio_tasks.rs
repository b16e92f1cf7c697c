//! Has a seed reach tokio's own tasks, through hooks that only `--cfg tokio_unstable` has.

use tokio::runtime::{Builder, RngSeed, TaskMeta};

use super::SeededRun;
use crate::bridge::budget;
use crate::scheduler::{Scheduler, current};
use crate::serial::AsSerial;
use crate::sync::Arc;

/// Test: `the_hook_before_a_poll_can_spend_its_budget`.
pub(crate) fn follow_tokios_tasks(builder: &mut Builder, scheduler: &Arc<Scheduler>) {
    let Some(run) = AsSerial::of(scheduler).and_then(AsSerial::run) else {
        return;
    };
    // tokio keeps its hooks, and the scheduler keeps tokio.
    let hook = |call: fn(&SeededRun, AsSerial<'_>, &TaskMeta<'_>)| {
        let (run, link) = (run.clone(), Arc::downgrade(scheduler));
        move |task: &TaskMeta<'_>| {
            if let Some(owner) = link.upgrade().as_ref().and_then(AsSerial::of) {
                call(&run, owner, task);
            }
        }
    };
    builder
        .rng_seed(RngSeed::from_bytes(&run.options.seed.number.to_le_bytes()))
        .on_task_spawn(hook(|run, owner, task| {
            run.tokio_spawns(task, owner.is_participant())
        }))
        .on_before_task_poll(hook(|run, _, task| {
            let name = run.tokio_name(task.id());
            if let Some(left) =
                name.and_then(|it| run.begin_poll(it, current::worker_index()).budget)
            {
                budget::cut_to(left);
            }
        }))
        .on_after_task_poll(hook(|run, _, task| run.tokio_poll_ends(task.id())))
        .on_task_terminate(hook(|run, _, task| run.tokio_task_ends(task.id())));
}
