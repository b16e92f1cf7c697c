//! tracing's spans follow a task from worker to worker.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use dunlin::task::migrate_to;
use tracing::{Instrument, info, info_span};

use crate::fixture::run;
use crate::support::isolated;

/// What the process's global subscriber has written.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn install() -> Self {
        let log = Self::default();
        let writer = log.clone();
        tracing_subscriber::fmt()
            .with_writer(move || writer.clone())
            .with_target(false)
            .init();
        log
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_span_moves_with_its_task_and_stays_on_no_worker() {
    isolated(|| {
        let log = Log::install();
        run(async {
            let visit = async |label| {
                for worker in 0..2 {
                    migrate_to(worker).await;
                    info!("{label} on {worker}");
                }
            };
            dunlin::spawn(visit("inside").instrument(info_span!("request")))
                .await
                .unwrap();
            visit("outside").await;
        });
        let text = log.text();
        for worker in 0..2 {
            assert!(
                text.contains(&format!("INFO request: inside on {worker}")),
                "{text}"
            );
            assert!(
                text.contains(&format!("INFO outside on {worker}")),
                "{text}"
            );
        }
    });
}
