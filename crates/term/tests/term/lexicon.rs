//! The lexicon's memory, its use by several threads, and the shapes of columns.

use std::sync::Arc;

use arrow::array::{Array, Decimal128Array, DictionaryArray, Int32Array};
use bifrons_term::{Lexicon, TERM_TYPE, Term, column};
use oxrdf::NamedNodeRef;

use crate::support::{compile, flat, spellings};

fn iris(prefix: &str, count: usize) -> Vec<Option<String>> {
    (0..count).map(|index| Some(format!("<urn:{prefix}:{index}>"))).collect()
}

#[test]
fn clearing_frees_all_but_the_pinned_terms() {
    let lexicon = Lexicon::default();
    let constant = NamedNodeRef::new_unchecked("urn:x:constant");
    let pinned = lexicon.pin(constant.into());
    let column = flat(&iris("x", 5000), &lexicon);
    let full_bytes = lexicon.bytes();
    flat(&iris("x", 5000), &lexicon);
    assert_eq!(lexicon.bytes(), full_bytes);

    lexicon.clear();
    assert!(lexicon.bytes() < full_bytes / 100);
    assert_eq!(lexicon.resolve(pinned), Some(constant.into()));
    assert_eq!(column::spell(&column, &lexicon).null_count(), 5000);
}

#[test]
fn threads_learn_compute_and_spell_at_once() {
    let lexicon = Arc::new(Lexicon::default());
    let expression = compile("IRI(CONCAT(STR(?x), '/y'))", &lexicon);
    let work = |thread: usize| {
        for batch in 0..30 {
            let cells = iris(&format!("t{}b{batch}", thread / 2), 50);
            let results = expression.evaluate(&[flat(&cells, &lexicon)], cells.len());
            let expected: Vec<_> = cells.iter().flatten().map(|iri| Some(iri.replace('>', "/y>"))).collect();
            assert_eq!(spellings(&results, &lexicon), expected);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
}

#[test]
fn a_null_is_unbound_whatever_lies_under_it() {
    let seven = Term::integer(7).0;
    let values =
        Decimal128Array::new(vec![seven; 2].into(), Some(vec![true, false].into())).with_data_type(TERM_TYPE);
    assert_eq!(column::terms(&values), [seven, 0]);

    let keys = Int32Array::new(vec![0, 1, -5, 0].into(), Some(vec![true, true, false, false].into()));
    let dictionary = Arc::new(DictionaryArray::new(keys, Arc::new(values)));
    assert_eq!(column::terms(dictionary.as_ref()), [seven, 0, 0, 0]);
    let bound = compile("BOUND(?x)", &Arc::default()).test(&[dictionary], 4);
    assert_eq!(bound.values().iter().collect::<Vec<_>>(), [true, false, false, false]);
    assert_eq!(column::from_terms(vec![seven, 0]).null_count(), 1);
}
