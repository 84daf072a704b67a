//! Whose rights a file call has, and what it may be given.
