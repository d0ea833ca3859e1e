//! The manifest: what a flow asks to be allowed.

/// A decoded, valid manifest.
#[derive(Debug, Clone, PartialEq)]
pub struct Manifest {
    pub id: String,
    pub version: u32,
    pub concurrency: u32,
    pub deadline_ms: u64,
    pub limits: Limits,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Limits {
    pub calls_per_run: u32,
    pub cpu_ms: u64,
    pub memory_mb: u32,
}
