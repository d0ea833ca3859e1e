//! ck-basal and ck-basal-worker: durable, approved, confined flows.
