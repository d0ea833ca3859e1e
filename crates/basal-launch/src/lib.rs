//! Starting confined processes.
