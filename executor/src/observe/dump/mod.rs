//! Lists a runtime's tasks.
//!
//! | File | Its job |
//! |---|---|
//! | `gather` | Finds the tasks, and asks each where it waits |
//! | `fold` | Gives identical tasks one entry, and orders the entries |
//! | `place`, `print` | The text of where a task waits, and of the rest |
//! | `tasks` | The same as data |

mod fold;
mod gather;
mod place;
mod print;
pub(crate) mod tasks;

use std::fmt;

use self::gather::Findings;
use self::tasks::Tasks;
use super::on_helper_thread;
use super::symbols::Symbols;
use crate::job::Running;
use crate::scheduler::Scheduler;
use crate::sync::Arc;

/// The tasks of a runtime at one moment. Print it with `{}`; the format is for people, and may change.
#[derive(Clone, Debug)]
pub struct Dump {
    text: String,
    tasks: Tasks,
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Dump {
    /// What the text shows, with no task folded into another.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let runtime = dunlin::runtime::Runtime::new()?;
    /// let sleeper = runtime.spawn(async { tokio::time::sleep(Duration::from_secs(60)).await });
    ///
    /// let dump = runtime.handle().dump();
    /// for task in dump.tasks() {
    ///     println!("{} has waited for {:?}:\n{}", task.spawned_at(), task.waiting_for(), task.trace());
    /// }
    /// assert_eq!(dump.tasks()[0].id(), sleeper.id());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub(crate) fn take(scheduler: &Arc<Scheduler>) -> Self {
        let caller = Running::with(|running| running.map(Running::id));
        let take = |mut symbols: Symbols| {
            let mut findings = Findings::gather(scheduler, caller);
            place::name_places(&mut findings.tasks, &mut symbols);
            let mut text = print::text(&findings);
            if symbols.lacks_lines() {
                text += "For the program's own awaits and their lines, build with `debug = \"limited\"`.\n";
            }
            Self {
                text,
                tasks: Tasks::of(&findings),
            }
        };
        on_helper_thread("dunlin-dump", |has_stack| {
            take(if has_stack {
                Symbols::looked_up()
            } else {
                Symbols::addresses_only()
            })
        })
    }
}
