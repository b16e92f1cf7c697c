//! The coroutines: one frame for each folder, and one for each file.
//!
//! They read with plain blocking calls, a buffer at a time. That suits files in the page cache,
//! and when a read does wait for the disk, the worker's other tasks are stolen from it.

use crate::descriptors::{Budget, Permit};
use crate::tally::{Count, TALLY};
use dunlin::task::{self, JoinSet};
use dunlin::tls;
use std::fs::{self, File, FileType};
use std::hint::black_box;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::ThreadId;

/// A local of this type makes its coroutine's whole frame page-aligned.
#[repr(align(4096))]
struct Pages([u8; 16 * 4096]);

/// Counts everything under `path`. Being a coroutine, it can recurse with no `Box::pin`.
#[dunlin::coroutine]
pub(crate) async fn folder(path: PathBuf, descriptors: Arc<Budget>) {
    let tally = tls::address!(TALLY);
    let mut journey = Journey::begin();

    let permit = descriptors.acquire().await;
    let entries = match descriptors.open(permit, || list(&path)).await {
        Ok((_, entries)) => entries,
        Err(error) => return report(&path, &error),
    };

    let mut children = JoinSet::new();
    for (path, kind) in entries {
        // `kind` is that of a link itself, so links are skipped, and no loop of them can trap us.
        match kind {
            Ok(kind) if kind.is_dir() => drop(children.spawn(folder(path, descriptors.clone()))),
            Ok(kind) if kind.is_file() => {
                // Waiting here, before the file's frame exists, bounds the buffers too.
                let permit = descriptors.acquire().await;
                journey.note_thread();
                children.spawn(file(path, descriptors.clone(), permit));
            }
            Ok(_) => tally.add(Count::Skipped, 1),
            Err(error) => report(&path, &error),
        }
    }
    children.join_all().await;
    journey.note_thread();
}

/// Reads a folder whole, so that it is closed again before anything below it is opened.
fn list(path: &Path) -> io::Result<Vec<(PathBuf, io::Result<FileType>)>> {
    fs::read_dir(path)?
        .map(|entry| entry.map(|entry| (entry.path(), entry.file_type())))
        .collect()
}

#[dunlin::coroutine]
async fn file(path: PathBuf, descriptors: Arc<Budget>, permit: Permit) {
    // After each await, `tally` means the tally of whichever thread resumed this frame.
    let tally = tls::address!(TALLY);
    let mut journey = Journey::begin();

    let (_permit, mut file) = match descriptors.open(permit, || File::open(&path)).await {
        Ok(opened) => opened,
        Err(error) => return report(&path, &error),
    };
    let mut buffer = Pages([0; _]);
    assert!(
        black_box(&raw const buffer).is_aligned(),
        "the frame is page-aligned"
    );
    loop {
        let length = match file.read(&mut buffer.0) {
            Ok(0) => return tally.add(Count::Files, 1),
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return report(&path, &error),
        };
        // An idle worker may steal the frame here, and count what this one has read.
        task::yield_now().await;
        journey.note_thread();
        tally.add(Count::Bytes, length);
        tally.add(
            Count::Lines,
            memchr::memchr_iter(b'\n', &buffer.0[..length]).count(),
        );
    }
}

fn report(path: &Path, error: &io::Error) {
    eprintln!("tour: cannot read {path:?}: {error}");
    TALLY.with(|tally| tally.add(Count::Unreadable, 1));
}

/// Counts a frame, and counts it as moved the first time that it is seen on another thread.
struct Journey {
    home: Option<ThreadId>,
}

impl Journey {
    fn begin() -> Self {
        TALLY.with(|tally| tally.add(Count::Frames, 1));
        Self {
            home: Some(tls::thread_id()),
        }
    }

    fn note_thread(&mut self) {
        if self
            .home
            .take_if(|home| *home != tls::thread_id())
            .is_some()
        {
            TALLY.with(|tally| tally.add(Count::Moved, 1));
        }
    }
}
