//! What counts as the same result.

use bifrons_oracle::{Order, Row, Table, compare};

/// A table of two columns, from rows of terms as Turtle spells them.
fn table(rows: &[&str]) -> Table {
    let row = |text: &&str| Row {
        instant_ms: None,
        cells: text.split(' ').map(|term| term.parse().ok()).collect(),
    };
    Table { columns: vec!["a".to_owned(), "b".to_owned()], rows: rows.iter().map(row).collect() }
}

fn agree(expected: &[&str], actual: &[&str]) -> bool {
    compare(&table(expected), &table(actual), Order::Any).is_ok()
}

#[test]
fn rows_are_a_multiset_unless_ordered() {
    assert!(agree(&["1 2", "3 unbound"], &["3 unbound", "1 2"]));
    assert!(compare(&table(&["1 2", "3 4"]), &table(&["3 4", "1 2"]), Order::Same).is_err());
    let error = compare(&table(&["1 2", "1 2"]), &table(&["1 2", "1 unbound"]), Order::Any).unwrap_err();
    assert_eq!(error.to_string(), "expected 2 rows and got 2\n?a ?b\nmissing: 1 2\nsurplus: 1 -\n");
}

#[test]
fn numbers_agree_by_value_within_their_type() {
    assert!(agree(&["0.3 1e0"], &["0.30000000000001 1.0E0"]));
    assert!(!agree(&["0.3 1"], &["0.300001 1"]));
    assert!(!agree(&["1 1"], &["1.0 1"]));
    assert!(!agree(&["1700000000000 1"], &["1700000000001 1"]));
}

#[test]
fn blank_nodes_agree_under_one_renaming() {
    assert!(agree(&["_:a _:b", "_:b _:c"], &["_:y _:z", "_:x _:y"]));
    assert!(!agree(&["_:a _:b", "_:b _:c"], &["_:x _:y", "_:x _:z"]));
    assert!(!agree(&["_:a _:b"], &["_:x _:x"]));
}
