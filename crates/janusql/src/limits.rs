//! Bounds on a query, so that parsing it is quick and any later pass may recurse over its algebra.

/// The length of the text.
pub const QUERY_BYTES_MAX: usize = 1 << 20;

/// The length of one IRI, once its prefix or base is applied.
pub const IRI_BYTES_MAX: usize = 4096;

/// The length of all IRIs together, once their prefixes and bases are applied.
pub const EXPANDED_BYTES_MAX: usize = 16 << 20;

/// How deep brackets of any kind may nest.
pub const NESTING_MAX: usize = 64;

/// The number of windows.
pub const WINDOWS_MAX: usize = 64;

/// The number of different variables.
pub const VARIABLES_MAX: usize = 1000;

/// The number of patterns, groups and operators. Rows of `VALUES` and items of `IN` do not count.
pub const PARTS_MAX: usize = 10_000;

/// The depth of the algebra.
///
/// Each link of a chain adds one: a triple pattern, `OPTIONAL`, `BIND`, step of a path or arithmetic
/// operator. Long chains of `||`, `&&` and `UNION` are balanced, and so add next to nothing.
pub const DEPTH_MAX: usize = 200;
