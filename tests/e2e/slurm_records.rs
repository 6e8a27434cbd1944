//! Slurm's records as real centres write and save them.
