//! The planner against exhaustive search, and its rules one by one.
