//! The order of `ORDER BY` is total, extends `<`, and is the order of its keys.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::AsArray;
use bifrons_term::{Lexicon, Term, column};

use crate::support::{all_spellings, compile, expand, flat};

/// Terms in ascending order, among them numbers that a double cannot tell apart.
const ASCENDING: &str = r#"_:a <urn:x:a> <urn:x:a/b> "-INF"^^double -1000000000000000000000000 -2.5 "-0"^^double
    -0 0 0.0 "0.1"^^double 0.1 0.100000000000000001 "0.1"^^float "9007199254740992"^^double 9007199254740992
    9007199254740992.5 9007199254740993 99999999999999999999.5 1000000000000000000000000 "INF"^^float "NaN"^^double
    "false"^^boolean "1"^^boolean "2014-08-01T09:00:00+02:00"^^dateTime "2014-08-01T07:50:00Z"^^dateTime
    "2001-01-01"^^date "07:50:00"^^time "-P1D"^^duration "PT1H"^^dayTimeDuration "P1M"^^duration "P32D"^^duration
    "" "a" "a"@en "a\u0000" "a\n" "a!" "é" "x"^^integer "x"^^<urn:x:type>"#;

#[test]
fn terms_sort_by_class_then_value_then_spelling() {
    let lexicon = Lexicon::default();
    let intern = |short| (short, lexicon.intern_spelling(&expand(short)));
    let terms: Vec<_> =
        [("unbound", Term::UNBOUND)].into_iter().chain(ASCENDING.split_whitespace().map(intern)).collect();
    for (i, left) in terms.iter().enumerate() {
        for (j, right) in terms.iter().enumerate() {
            assert_eq!(lexicon.compare(left.1, right.1), i.cmp(&j), "{} and {}", left.0, right.0);
        }
    }
}

#[test]
fn keys_of_different_batches_compare_as_their_terms_do() {
    let lexicon = Arc::new(Lexicon::default());
    let spellings = all_spellings().into_iter().chain(ASCENDING.split_whitespace().map(expand));
    let cells: Vec<_> = spellings.map(Some).chain([None]).collect();
    let (rights, less) = (flat(&cells, &lexicon), compile("?left < ?right", &lexicon));
    let (ids, keys) = (column::terms(&rights), column::order_keys(&rights, &lexicon));
    for (cell, &left) in cells.iter().zip(&ids) {
        let lefts = column::from_terms(vec![left; cells.len()]);
        let key = column::order_keys(&lefts.slice(0, 1), &lexicon);
        let is_less = less.test(&[lefts, rights.clone()], cells.len());
        for (row, other) in cells.iter().enumerate() {
            let ordering = lexicon.compare(Term(left), Term(ids[row]));
            let by_key = key.as_binary::<i64>().value(0).cmp(keys.as_binary::<i64>().value(row));
            assert_eq!(by_key, ordering, "{cell:?} and {other:?}");
            assert_eq!(ordering.is_eq(), cell == other, "{cell:?} and {other:?}");
            assert!(!is_less.value(row) || ordering == Ordering::Less, "{cell:?} < {other:?}");
        }
    }
}
