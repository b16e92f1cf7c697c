//! Programs that run on dunlin.
