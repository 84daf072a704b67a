//! What a command's result and the trace say.
