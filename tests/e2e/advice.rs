//! Advice that never hurts, and the right cause.
