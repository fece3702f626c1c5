//! The oracle is trusted only as far as it gives answers that were worked out on paper.

mod comparison;
mod semantics;

use bifrons_oracle::generate::Case;

#[test]
fn generated_queries_are_valid_and_most_have_rows() {
    let rows = |seed| {
        let case = Case::new(seed);
        case.expected().unwrap_or_else(|error| panic!("{error}\n{}", case.query)).rows.len()
    };
    assert!((0..40).filter(|seed| rows(*seed) > 0).count() >= 32);
}
