//! Real clients and real servers around the gateway, at native speed.
