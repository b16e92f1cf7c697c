//! dunlin measured beside its peers.
