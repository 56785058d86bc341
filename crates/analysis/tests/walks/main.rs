//! `trace`, `bbv` and `profile` on random walks through looping code, cut at random places, against naive models.

mod bbv;
mod profile;
mod requests;
mod trace;
mod walk;
