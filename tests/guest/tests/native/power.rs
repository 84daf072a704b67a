//! What was acknowledged holds after a loss of power.
