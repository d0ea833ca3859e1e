//! The core's promises, one input at a time, with the test playing worker, host and store.

mod admission;
mod approval;
mod calls;
mod journal;
mod mailbox;
mod recovery;
mod rig;
