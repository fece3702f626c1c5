//! Ballista for Bifrons.

fn main() {}
