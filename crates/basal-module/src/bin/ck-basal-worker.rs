//! The confined process in which scripts run. Only `ck-basal` starts it.

fn main() {
    basal_worker::serve(env!("BASAL_VERSION"))
}
