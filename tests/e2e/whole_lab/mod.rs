//! Tests that need the lab to themselves.

mod nodes;
mod package;
