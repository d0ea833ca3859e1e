//! The core's promises, one input at a time, with the test playing worker, host and store.

mod admission;
mod approval;
mod calls;
mod events;
mod journal;
mod keys;
mod lifecycle;
mod mailbox;
mod recovery;
mod rig;
mod schedules;
mod vouching;
