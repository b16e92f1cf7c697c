//! What the manual says of the `stacker` crate, which keeps the stack's limit in a thread-local.

use std::hint::black_box;

use dunlin::green;

use crate::support::isolated;
use crate::{checkpoint, finish, in_green, runtime, staying};

const GREEN_STACK: usize = 256 << 10;
const SEGMENT: usize = 1 << 20;

/// Takes a kibibyte or more for each level, as a library that relies on `stacker` does.
fn descend(levels: usize) -> usize {
    stacker::maybe_grow(32 << 10, SEGMENT, || match levels {
        0 => 0,
        _ => black_box(&[1_u8; 1024])[0] as usize + black_box(descend(levels - 1)),
    })
}

#[test]
fn stacker_measures_a_green_threads_stack_against_its_workers() {
    let remaining = in_green(1, stacker::remaining_stack).unwrap();
    assert!(remaining == 0 || remaining > GREEN_STACK, "{remaining}");
}

#[test]
fn inside_grow_stacker_is_right_and_recursion_outgrows_the_green_stack() {
    const LEVELS: usize = 20 * GREEN_STACK / 1024;
    isolated(|| {
        let (remaining, depth) = in_green(1, || {
            let measure = || (stacker::remaining_stack().unwrap(), descend(LEVELS));
            let measured = stacker::grow(SEGMENT, measure);
            green::yield_now();
            measured
        });
        assert!((SEGMENT / 2..=SEGMENT).contains(&remaining), "{remaining}");
        assert_eq!(depth, LEVELS);
    });
}

#[test]
fn a_suspension_inside_grow_misleads_other_work_on_the_worker() {
    let runtime = runtime(1);
    let in_a_task = || {
        let task = runtime.spawn(async {
            dunlin::task::migrate_to(0).await;
            stacker::remaining_stack().unwrap()
        });
        finish(&runtime, task).unwrap()
    };
    let right = in_a_task();
    let (checkpoint, arrivals) = checkpoint();
    staying(&runtime, move || {
        stacker::grow(SEGMENT, || checkpoint.wait_for_ever());
    });
    arrivals.expect(1);
    assert!(in_a_task().abs_diff(right) > SEGMENT / 2);
}
