//! HTCondor's records as production pools write them.
