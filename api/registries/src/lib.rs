//! Finds the package registries that grants stand for on this host.
