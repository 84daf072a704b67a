//! Damaged layers under a sandbox that runs.
