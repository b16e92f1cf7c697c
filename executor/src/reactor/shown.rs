//! Reads a count that tokio shows only through `Debug`.
//!
//! Each use has a test in `tests/tokio_assumptions`, and a safe answer should the count go missing.

use std::fmt::{self, Debug, Write};

/// The last number in what `value` prints.
pub(super) fn last_number(value: &impl Debug) -> Option<usize> {
    struct LastNumber(Option<usize>);

    impl Write for LastNumber {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0 = piece.parse().ok().or(self.0);
            Ok(())
        }
    }

    let mut last = LastNumber(None);
    write!(last, "{value:?}").ok().and(last.0)
}
