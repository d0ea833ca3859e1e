//! What each part of the engine costs. The steps run on a real disk and a real confined worker.

mod commit;
mod decisions;
mod frames;
mod realm;
mod rig;
mod steps;

use criterion::Criterion;

fn main() {
    // The rig starts this same program as its worker, and a worker gets no arguments.
    if std::env::args_os().len() == 1 {
        basal_worker::serve(basal_module::VERSION);
    }
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    realm::bench(&mut criterion);
    frames::bench(&mut criterion);
    decisions::bench(&mut criterion);
    commit::bench(&mut criterion);
    steps::bench(&mut criterion);
    criterion.final_summary();
}
