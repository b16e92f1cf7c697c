//! What a comparison is made of: contenders, figures and bars.

use super::process;
use std::hint::black_box;
use std::time::{Duration, Instant};

/// The settings that all contenders of a run share.
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// Worker threads on each side.
    pub workers: usize,
    /// Multiplies the size of each workload.
    pub size: f64,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            workers: 2,
            size: 1.0,
        }
    }
}

impl Params {
    /// `usual` times the size multiplier, and at least 1.
    pub fn scaled(self, usual: usize) -> usize {
        ((usual as f64 * self.size).round() as usize).max(1)
    }
}

/// Work that is set up once and then repeated under a clock.
pub struct Workload {
    operations: usize,
    run: Box<dyn FnMut()>,
}

impl Workload {
    /// Each call of `run` performs `operations` operations. It should take 10 µs or more, so that
    /// reading the clock does not count, and should assert its result.
    pub fn new<R>(operations: usize, mut run: impl FnMut() -> R + 'static) -> Self {
        Self {
            operations,
            run: Box::new(move || drop(black_box(run()))),
        }
    }

    /// The operations in one [`run`](Self::run).
    pub fn operations(&self) -> usize {
        self.operations
    }

    /// Does the work once.
    pub fn run(&mut self) {
        (self.run)();
    }

    /// Repeats the work until `duration` has passed. Returns the nanoseconds for each operation: by
    /// the clock, and of all threads' processor time.
    pub fn time(&mut self, duration: Duration) -> [f64; 2] {
        let (start, cpu_before) = (Instant::now(), process::cpu_time());
        let mut operations = 0;
        loop {
            self.run();
            operations += self.operations;
            let elapsed = start.elapsed();
            if elapsed >= duration {
                let times = [elapsed, process::cpu_time() - cpu_before];
                return times.map(|time| time.as_nanos() as f64 / operations as f64);
            }
        }
    }
}

/// One quantity that a comparison reports, with the bars set for it.
#[derive(Clone, Debug)]
pub struct Figure {
    pub(super) name: String,
    pub(super) unit: &'static str,
    pub(super) higher_is_better: bool,
    pub(super) limit: Option<f64>,
    pub(super) bars: Vec<Bar>,
}

#[derive(Clone, Debug)]
pub(super) struct Bar {
    /// `None` is the first contender.
    pub(super) subject: Option<&'static str>,
    pub(super) peer: &'static str,
    pub(super) ratio: f64,
}

impl Figure {
    /// The figure of timed contenders: nanoseconds for each `operation`.
    pub fn time_per(operation: &str) -> Self {
        Self::lower(&format!("time per {operation}"), "ns")
    }

    /// A figure where less is better. Reports rescale the units `"ns"` and `"B"`.
    pub fn lower(name: &str, unit: &'static str) -> Self {
        Self {
            name: name.into(),
            unit,
            higher_is_better: false,
            limit: None,
            bars: Vec::new(),
        }
    }

    /// A figure where more is better.
    pub fn higher(name: &str, unit: &'static str) -> Self {
        Self {
            higher_is_better: true,
            ..Self::lower(name, unit)
        }
    }

    /// The first contender should be at least `ratio` times as good as `peer`.
    pub fn bar(mut self, peer: &'static str, ratio: f64) -> Self {
        self.bars.push(Bar {
            subject: None,
            peer,
            ratio,
        });
        self
    }

    /// As [`bar`](Self::bar), for another of [several subjects](Comparison::subjects).
    pub fn bar_for(mut self, subject: &'static str, peer: &'static str, ratio: f64) -> Self {
        self.bars.push(Bar {
            subject: Some(subject),
            peer,
            ratio,
        });
        self
    }

    /// The subject's own value should not exceed `limit`, at the usual size and worker count.
    pub fn at_most(mut self, limit: f64) -> Self {
        self.limit = Some(limit);
        self
    }
}

/// One side of a comparison.
pub struct Contender {
    name: &'static str,
    method: Method,
    allocator: Option<&'static str>,
}

enum Method {
    Timed(Box<dyn Fn(Params) -> Workload>),
    Probe(Box<dyn Fn(Params) -> Vec<f64>>),
}

impl Contender {
    pub(super) const WARM_UP: Duration = Duration::from_millis(40);
    pub(super) const SAMPLE: Duration = Duration::from_millis(120);

    /// The name in reports and on the command line.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Sets up the workload; `None` for a probe.
    pub fn workload(&self, params: Params) -> Option<Workload> {
        match &self.method {
            Method::Timed(set_up) => Some(set_up(params)),
            Method::Probe(_) => None,
        }
    }

    /// Whether this contender has a [`workload`](Self::workload).
    pub fn is_timed(&self) -> bool {
        matches!(self.method, Method::Timed(_))
    }

    /// The library that must be preloaded, if the contender does not use the system's allocator.
    pub fn allocator(&self) -> Option<&'static str> {
        self.allocator
    }

    /// Takes one sample in this process: a value for each figure, and then the processor time of
    /// an operation, which a probe may leave out.
    pub fn sample(&self, params: Params) -> Vec<f64> {
        if let Some(library) = self.allocator {
            assert!(process::has_loaded(library), "LD_PRELOAD lacks {library}");
        }
        match &self.method {
            Method::Timed(set_up) => {
                let mut workload = set_up(params);
                workload.time(Self::WARM_UP);
                workload.time(Self::SAMPLE).into()
            }
            Method::Probe(probe) => probe(params),
        }
    }
}

/// Where a comparison lies in a sweep.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// The name of the plot.
    pub sweep: &'static str,
    /// What `size` counts.
    pub axis: &'static str,
    /// The place on the horizontal axis.
    pub size: usize,
    /// Each count of workers has a curve. It replaces that of the run.
    pub workers: usize,
}

/// The same work, done by dunlin and by its peers.
pub struct Comparison {
    name: &'static str,
    pub(super) title: &'static str,
    pub(super) figures: Vec<Figure>,
    pub(super) subjects: usize,
    pub(super) rounds: usize,
    pub(super) point: Option<Point>,
    pub(super) is_in_matrix: bool,
    contenders: Vec<Contender>,
}

impl Comparison {
    /// `name` is `area/work`; `title` describes the work at its usual size.
    pub fn new(name: &'static str, title: &'static str) -> Self {
        Self {
            name,
            title,
            figures: Vec::new(),
            subjects: 1,
            rounds: 7,
            point: None,
            is_in_matrix: false,
            contenders: Vec::new(),
        }
    }

    /// One point of a sweep. Only its first figure is plotted.
    pub fn at(point: Point, title: &'static str) -> Self {
        let name = format!("sweep/{}-w{}-{}", point.sweep, point.workers, point.size);
        Self {
            rounds: 5,
            point: Some(point),
            ..Self::new(name.leak(), title)
        }
    }

    /// The settings of this comparison, in a run that has `params`.
    pub fn params(&self, params: Params) -> Params {
        let workers = self.point.map_or(params.workers, |point| point.workers);
        Params { workers, ..params }
    }

    /// Adds a figure. Timed contenders have exactly one, [`Figure::time_per`].
    pub fn figure(mut self, figure: Figure) -> Self {
        self.figures.push(figure);
        self
    }

    /// Adds a contender whose workload the harness times.
    pub fn timed(self, name: &'static str, set_up: impl Fn(Params) -> Workload + 'static) -> Self {
        self.contender(name, Method::Timed(Box::new(set_up)))
    }

    /// Adds a contender that measures itself, and returns a value for each figure. One more value,
    /// if there is any, is the processor time of an operation.
    pub fn probe<const FIGURES: usize>(
        self,
        name: &'static str,
        probe: impl Fn(Params) -> [f64; FIGURES] + 'static,
    ) -> Self {
        self.contender(
            name,
            Method::Probe(Box::new(move |params| probe(params).into())),
        )
    }

    fn contender(mut self, name: &'static str, method: Method) -> Self {
        self.contenders.push(Contender {
            name,
            method,
            allocator: None,
        });
        self
    }

    /// Has the contender that was added last use the allocator in the shared `library`.
    pub fn with_allocator(mut self, library: &'static str) -> Self {
        let last = self.contenders.last_mut();
        last.expect("a contender comes first").allocator = Some(library);
        self
    }

    /// Makes the first `count` contenders subjects, each set against every later one.
    pub fn subjects(mut self, count: usize) -> Self {
        self.subjects = count;
        self
    }

    /// Takes `rounds` samples of each contender instead of 7: for slow or steady figures.
    pub fn rounds(mut self, rounds: usize) -> Self {
        self.rounds = rounds;
        self
    }

    /// Has the manual show it as one cell of a matrix: its area is the column, and its work the row.
    pub fn in_matrix(mut self) -> Self {
        self.is_in_matrix = true;
        self
    }

    /// The name that filters match.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Subjects first, then peers.
    pub fn contenders(&self) -> &[Contender] {
        &self.contenders
    }
}
