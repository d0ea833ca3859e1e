//! The seams, and the driver that joins core, store, workers and hosts through them.
