//! The scheduler's and the sockets' work at many sizes and worker counts, so that no dip can hide
//! between two rows.

use crate::harness::{Comparison, Figure, Params, Point, Workload};
use crate::io::{echo_contenders, echo_figure};
use crate::runtimes::{Dunlin, Tokio};
use crate::scheduler::{ping_pong_among, spawn_among, yields_among};

const WORKERS: [usize; 3] = [1, 2, 8];
const CONNECTIONS: (&str, &[usize]) = ("connections", &[1, 2, 4, 8, 16, 32, 64, 128, 256]);
const TASKS: (&str, &[usize]) = ("tasks", &[100, 300, 1000, 3000, 10_000, 30_000, 100_000]);

type SetUp = fn(Params, usize) -> Workload;

pub(crate) fn comparisons() -> Vec<Comparison> {
    let timed = |operation, dunlin: SetUp, tokio: SetUp| {
        move |comparison: Comparison, Point { size: tasks, .. }| {
            comparison
                .figure(Figure::time_per(operation))
                .timed("dunlin", move |params| dunlin(params, tasks))
                .timed("tokio", move |params| tokio(params, tasks))
        }
    };
    let echo = |comparison: Comparison, point: Point| {
        // Echo's bar is set for the usual number of workers.
        let figure = if point.workers == Params::default().workers {
            echo_figure(point.size)
        } else {
            Figure::time_per("round trip")
        };
        echo_contenders(comparison.figure(figure), point.size)
    };
    let spawn = timed("task", spawn_among::<Dunlin>, spawn_among::<Tokio>);
    let yields = timed("yield", yields_among::<Dunlin>, yields_among::<Tokio>);
    let ping_pong = timed(
        "round trip",
        ping_pong_among::<Dunlin>,
        ping_pong_among::<Tokio>,
    );
    let sweeps = [
        sweep("echo", "TCP echo", CONNECTIONS, echo),
        #[cfg(feature = "http")]
        sweep(
            "http",
            "requests to `dunlin::hyper::serve`",
            CONNECTIONS,
            |it, point| crate::http::rate_contenders(it.rounds(3), point.size),
        ),
        sweep("spawn", "spawn and join", TASKS, spawn),
        sweep("yield", "tasks that wake themselves", TASKS, yields),
        sweep("ping-pong", "pairs over tokio's channels", TASKS, ping_pong),
    ];
    sweeps.into_iter().flatten().collect()
}

fn sweep(
    sweep: &'static str,
    title: &'static str,
    (axis, sizes): (&'static str, &[usize]),
    add_contenders: impl Fn(Comparison, Point) -> Comparison,
) -> Vec<Comparison> {
    let curve = |workers| {
        sizes.iter().map(move |&size| Point {
            sweep,
            axis,
            size,
            workers,
        })
    };
    let points = WORKERS.into_iter().flat_map(curve);
    (points.map(|point| add_contenders(Comparison::at(point, title), point))).collect()
}
