//! Ethernet frames in, judged connections out.
