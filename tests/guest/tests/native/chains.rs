//! Random chains of snapshots, forks, rollbacks and policies.
