//! The QuickJS engine and its self-confinement.
