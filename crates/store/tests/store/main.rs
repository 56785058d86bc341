//! Tests of the store through its public interface.

mod damage;
mod failure;
mod fixture;
mod fork;
mod model;
mod scale;
mod size;
