//! Starts jailed VMM processes, on this host's KVM or on an emulated host.
