//! What `spareval` cannot vouch for: stated results, fresh terms, errors of compilation and size.

use std::collections::HashSet;
use std::sync::Arc;

use bifrons_term::{Expression, Lexicon, Term, column};
use oxrdf::{Literal, Variable};
use spargebra::algebra;

use crate::support::{compile, expand, flat, parse, spellings};

fn assert_result(text: &str, expected: &str) {
    let expected = match expected {
        "error" => None,
        "true" | "false" => Some(expand(&format!("\"{expected}\"^^boolean"))),
        short => Some(expand(short)),
    };
    let lexicon = Arc::new(Lexicon::default());
    let expression =
        Expression::compile(&parse(text), Some("http://example.org/a/"), lexicon.clone()).unwrap();
    // The constants must outlive a clearing.
    lexicon.clear();
    assert_eq!(spellings(&expression.evaluate(&[], 2), &lexicon), [expected.clone(), expected], "{text}");
}

#[test]
fn expressions_have_their_stated_results() {
    for line in
        include_str!("expressions.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let (text, expected) = line.split_once(" => ").unwrap();
        assert_result(text, expected);
    }
}

#[test]
fn the_manual_has_true_examples() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md")).unwrap();
    let examples: Vec<_> = manual.lines().filter_map(|line| line.split_once(" # ")).collect();
    assert!(examples.len() > 10);
    for (text, expected) in examples {
        assert_result(text, &expected.replace("^^xsd:", "^^"));
    }
}

#[test]
fn volatile_functions_give_each_row_its_own_term() {
    let lexicon = Arc::new(Lexicon::default());
    for text in ["RAND()", "UUID()", "STRUUID()", "BNODE()", "BNODE('a')", "STR(UUID())"] {
        let expression = compile(text, &lexicon);
        let batches = [(); 2].map(|()| spellings(&expression.evaluate(&[], 20), &lexicon));
        assert_eq!(batches.iter().flatten().flatten().collect::<HashSet<_>>().len(), 40, "{text}");
        assert!(expression.is_volatile());
    }
    assert!(!compile("MD5(?x)", &lexicon).is_volatile());
}

#[test]
fn a_label_names_one_blank_node_within_a_solution() {
    assert_result("sameTerm(BNODE('a b'), BNODE('a b'))", "true");
    assert_result("sameTerm(BNODE('a'), BNODE('b'))", "false");
    assert_result("sameTerm(BNODE(), BNODE())", "false");
    assert_result("BNODE(1)", "error");

    let lexicon = Arc::new(Lexicon::default());
    let solutions = [compile("BNODE()", &lexicon).evaluate(&[], 2)];
    let [first, second] = [(); 2].map(|()| {
        let call = algebra::Expression::FunctionCall(
            algebra::Function::BNode,
            vec![parse("'a'"), parse("?solution")],
        );
        column::terms(&Expression::compile(&call, None, lexicon.clone()).unwrap().evaluate(&solutions, 2))
    });
    assert!(first == second && first[0] != first[1] && Term(first[0]).is_blank());
}

#[test]
fn a_call_that_matches_no_function_is_explained() {
    let message = |text| Expression::compile(&parse(text), None, Arc::default()).unwrap_err().to_string();
    assert_eq!(
        message("1 + fn:z_score(1, 2, 3)"),
        "unknown function <https://janus.rs/fn#z_score>; did you mean <https://janus.rs/fn#zscore>?"
    );
    assert!(message("fn:stdev(1)").ends_with("<https://janus.rs/fn#stddev>?"));
    assert!(message("<http://janus.rs/fn/abs_diff>(1, 2)").ends_with("<https://janus.rs/fn#abs_diff>?"));
    assert!(message("xsd:int(1)").ends_with("#integer>?"));
    assert_eq!(message("<urn:x:qq>(1)"), "unknown function <urn:x:qq>");
    assert_eq!(
        message("fn:zscore(1, 2)"),
        "<https://janus.rs/fn#zscore> takes 3 arguments (x, mean, sigma), not 2"
    );
    assert!(message("xsd:double(1, 2)").ends_with("takes 1 argument (value), not 2"));
    assert_eq!(message("NOW()"), "NOW cannot be evaluated apart from its query");
}

#[test]
fn long_chains_and_lists_need_no_deep_stack() {
    use algebra::Expression::{Equal, In, Or};
    let lexicon = Arc::new(Lexicon::default());
    let x = || Box::new(Variable::new_unchecked("x").into());
    let evens = || (0..20_000).map(|half| algebra::Expression::from(Literal::from(2 * half)));
    let chain =
        evens().map(|even| Equal(x(), even.into())).reduce(|left, right| Or(left.into(), right.into()));
    let columns = [flat(&["0", "7", "39998.0", "40000"].map(|cell| Some(cell.to_owned())), &lexicon)];
    for mut tree in [chain.unwrap(), In(x(), evens().collect())] {
        let passed = Expression::compile(&tree, None, lexicon.clone()).unwrap().test(&columns, 4);
        assert_eq!(passed.values().iter().collect::<Vec<_>>(), [true, false, true, false]);
        // Dropping the tree whole would recurse.
        while let Or(left, _) = tree {
            tree = *left;
        }
    }
}
