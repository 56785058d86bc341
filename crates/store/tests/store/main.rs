//! Tests of the store through its public interface.

mod damage;
mod failure;
mod fixture;
mod forge;
mod fork;
mod hostile;
mod model;
mod prune;
mod repair;
mod scale;
mod size;
