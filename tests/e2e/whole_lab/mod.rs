//! Tests that need the lab to themselves.

mod chaos;
mod nodes;
mod package;
