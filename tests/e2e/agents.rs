//! Agents' identity, states and counts of what they drop.
