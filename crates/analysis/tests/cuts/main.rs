//! `count`, `cache`, `reuse` and `workingset` on random programs, cut at random places, against naive serial models.

mod cache;
mod count;
mod program;
mod requests;
mod traffic;
mod workingset;
