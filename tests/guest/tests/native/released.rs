//! What the released commit stored opens in this build.
