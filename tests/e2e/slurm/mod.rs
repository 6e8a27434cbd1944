//! Reading Slurm: saved output, polling and a real cluster.

pub mod imports;
mod polling;
mod real_slurm;
mod real_slurm_tutorial;
mod records;
