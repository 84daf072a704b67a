//! Copies of random trees that change, or are broken off.
