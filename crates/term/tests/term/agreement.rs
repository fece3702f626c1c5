//! Generated expressions agree with `spareval`.
//!
//! Every node of a generated tree is evaluated as a whole expression, and must equal what `spareval`
//! makes of its operator and the values of its children. So a deliberate difference, each of which
//! is stated in `differs_on_purpose`, excuses one row of one node and hides nothing above it.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bifrons_term::spelling::Spelled;
use bifrons_term::{Lexicon, Number, Term};
use fastrand::Rng;
use oxrdf::Variable;
use spareval::{ExpressionTerm, QueryEvaluator};
use sparopt::algebra::GraphPattern;

use crate::support::{all_spellings, bind, compile, flat, random_column, spellings};

const ARITHMETIC: [&str; 4] = ["(?0 + ?1)", "(?0 - ?1)", "(?0 * ?1)", "(?0 / ?1)"];
const COMPARISONS: [&str; 7] =
    ["(?0 = ?1)", "(?0 < ?1)", "(?0 != ?1)", "(?0 <= ?1)", "(?0 > ?1)", "(?0 >= ?1)", "(?0 IN (?1, ?2))"];
const LOGIC: [&str; 4] = ["(?0 || ?1)", "(?0 && ?1)", "(!?0)", "IF(?0, ?1, ?2)"];
const FUNCTIONS: &str = "(-?0);(+?0);ABS(?0);CEIL(?0);FLOOR(?0);ROUND(?0);COALESCE(?0, ?1, ?2);sameTerm(?0, ?1);\
    STR(?0);LANG(?0);DATATYPE(?0);IRI(?0);isIRI(?0);isBlank(?0);isLiteral(?0);isNumeric(?0);STRDT(?0, ?1);\
    STRLANG(?0, ?1);LANGMATCHES(?0, ?1);STRLEN(?0);SUBSTR(?0, ?1);SUBSTR(?0, ?1, ?2);UCASE(?0);LCASE(?0);\
    CONTAINS(?0, ?1);STRSTARTS(?0, ?1);STRENDS(?0, ?1);STRBEFORE(?0, ?1);STRAFTER(?0, ?1);CONCAT(?0, ?1, ?2);\
    ENCODE_FOR_URI(?0);REGEX(?0, ?1);REGEX(?0, ?1, ?2);REPLACE(?0, ?1, ?2);MD5(?0);YEAR(?0);MONTH(?0);DAY(?0);\
    HOURS(?0);MINUTES(?0);SECONDS(?0);TZ(?0);TIMEZONE(?0);ADJUST(?0, ?1);xsd:string(?0);xsd:boolean(?0);\
    xsd:integer(?0);xsd:decimal(?0);xsd:float(?0);xsd:double(?0);xsd:dateTime(?0);xsd:date(?0)";

type Cell = Option<String>;

fn term(cell: &Cell) -> Option<oxrdf::Term> {
    cell.as_deref().map(|spelling| Spelled::parse(spelling).to_term())
}

fn canonical(term: oxrdf::Term) -> oxrdf::Term {
    ExpressionTerm::from(term).into()
}

fn arity(operator: &str) -> usize {
    operator.matches('?').count()
}

/// Whether Bifrons means to answer otherwise. `expressions.rs` and `numbers.rs` pin those answers.
fn differs_on_purpose(operator: &str, arguments: &[oxrdf::Term]) -> bool {
    use ExpressionTerm::*;
    let values: Vec<ExpressionTerm> = arguments.iter().cloned().map(Into::into).collect();
    let count = |test: fn(&ExpressionTerm) -> bool| values.iter().filter(|value| test(value)).count();
    let floating = count(|value| matches!(value, FloatLiteral(_) | DoubleLiteral(_)));
    let compares = COMPARISONS.contains(&operator);

    // Terms are kept as written, where spareval would first make them canonical.
    let as_written =
        ["STR(", "DATATYPE(", "sameTerm(", "xsd:string("].iter().any(|name| operator.starts_with(name))
            && arguments.iter().any(|term| canonical(term.clone()) != *term);
    // A comparison with NaN is false, not an error. Booleans have an order.
    let nan = count(|value| {
        matches!(value, DoubleLiteral(it) if it.is_nan()) || matches!(value, FloatLiteral(it) if it.is_nan())
    });
    let booleans = count(|value| matches!(value, BooleanLiteral(_))) == 2;
    let ordering = operator.contains(['<', '>']) && (nan > 0 || booleans);
    // Where a missing zone leaves equality undecided, it is an error, not false.
    let zoneless = count(|value| match value {
        DateTimeLiteral(it) => it.timezone().is_none(),
        DateLiteral(it) => it.timezone().is_none(),
        _ => false,
    });
    let temporal = count(|value| matches!(value, DateTimeLiteral(_) | DateLiteral(_)));
    let zones = compares && !operator.contains(['<', '>']) && 0 < zoneless && zoneless < temporal;
    // A tagged string, and a malformed number or boolean, have the truth that SPARQL 1.1 gives them.
    let truth = LOGIC.contains(&operator)
        && count(|value| match value {
            OtherTypedLiteral { datatype, .. } => {
                ["integer", "boolean"].iter().any(|it| datatype.as_str().ends_with(it))
            }
            other => matches!(other, LangStringLiteral { .. }),
        }) > 0;
    // A double is cast by the digits it shows, and not after a multiplication that rounds.
    let exact_cast = ["xsd:decimal(?0)", "xsd:integer(?0)"].contains(&operator) && floating > 0;
    as_written || ordering || zones || truth || exact_cast
}

/// Whether two results differ only in that decimals are truncated, or converted with correct rounding.
fn differs_in_precision(
    operator: &str,
    ours: &Cell,
    theirs: Option<&oxrdf::Term>,
    lexicon: &Lexicon,
) -> bool {
    let ours = ours.as_deref().and_then(|spelling| lexicon.number(Term::of(spelling)));
    match (ours, theirs.map(|term| lexicon.number(lexicon.intern(term.into())))) {
        (Some(Number::Decimal(_)), None) => operator.contains(['*', '/']),
        (Some(Number::Double(ours)), Some(Some(Number::Double(theirs)))) => {
            ours != theirs && (ours - theirs).abs() <= 1e-13 * ours.abs()
        }
        _ => false,
    }
}

/// Checks each row of `results`, and returns how many of those compared had a value.
fn check(
    operator: &str,
    arguments: &[Vec<Cell>],
    results: &[Cell],
    lexicon: &Lexicon,
    context: &str,
) -> usize {
    let GraphPattern::Extend { expression, .. } = GraphPattern::from(&bind(operator)) else {
        panic!("{operator}")
    };
    let (evaluator, variables) = (QueryEvaluator::new(), ["0", "1", "2"].map(Variable::new_unchecked));
    let passes_through =
        operator.starts_with("IF") || operator.starts_with("COALESCE") || operator.starts_with("STRDT");
    let mut valued = 0;
    for (row, result) in results.iter().enumerate() {
        let terms: Vec<_> = arguments.iter().map(|column| term(&column[row])).collect();
        if differs_on_purpose(operator, &terms.iter().flatten().cloned().collect::<Vec<_>>()) {
            continue;
        }
        let bound =
            variables.iter().zip(&terms).filter_map(|(variable, term)| Some((variable, term.clone()?)));
        let theirs = evaluator.evaluate_expression(&expression, bound);
        let ours = if passes_through { term(result).map(canonical) } else { term(result) };
        assert!(
            ours == theirs || differs_in_precision(operator, result, theirs.as_ref(), lexicon),
            "{context}: {operator} of {terms:?} is {ours:?}, and {theirs:?} in spareval"
        );
        valued += usize::from(ours.is_some());
    }
    valued
}

struct Generator {
    rng: Rng,
    seed: u64,
    rows: usize,
    lexicon: Arc<Lexicon>,
    columns: Vec<ArrayRef>,
    valued: usize,
}

impl Generator {
    /// A random expression and its values, with all its nodes checked.
    fn expression(&mut self, depth: usize) -> (String, Vec<Cell>) {
        if depth == 0 || self.rng.u8(..5) == 0 {
            return self.leaf();
        }
        let operator = match self.rng.u8(..8) {
            0 | 1 => self.rng.choice(ARITHMETIC),
            2 | 3 => self.rng.choice(COMPARISONS),
            4 => self.rng.choice(LOGIC),
            _ => self.rng.choice(FUNCTIONS.split(';').collect::<Vec<_>>()),
        };
        let operator = operator.unwrap();
        let (texts, arguments): (Vec<_>, Vec<_>) =
            (0..arity(operator)).map(|_| self.expression(depth - 1)).unzip();
        let fill =
            |text: String, (index, argument): (usize, &String)| text.replace(&format!("?{index}"), argument);
        let text = texts.iter().enumerate().fold(operator.to_owned(), fill);
        let results = self.evaluate(&text);
        self.valued +=
            check(operator, &arguments, &results, &self.lexicon, &format!("seed {}, {text}", self.seed));
        (text, results)
    }

    fn leaf(&mut self) -> (String, Vec<Cell>) {
        if self.rng.u8(..3) > 0 {
            let index = self.rng.usize(..self.columns.len());
            return (format!("?v{index}"), spellings(&self.columns[index], &self.lexicon));
        }
        let spelling = self
            .rng
            .choice(all_spellings().into_iter().filter(|it| !it.starts_with('_')).collect::<Vec<_>>());
        (term(&spelling).unwrap().to_string(), vec![spelling; self.rows])
    }

    fn evaluate(&self, text: &str) -> Vec<Cell> {
        let expression = compile(text, &self.lexicon);
        let column =
            |variable: &Variable| self.columns[variable.as_str()[1..].parse::<usize>().unwrap()].clone();
        let columns: Vec<_> = expression.variables().iter().map(column).collect();
        let passed: Vec<_> = expression.test(&columns, self.rows).iter().collect();
        let truths = compile(&format!("IF({text}, 1, 0)"), &self.lexicon).evaluate(&columns, self.rows);
        let truths: Vec<_> =
            spellings(&truths, &self.lexicon).iter().map(|it| Some(it.as_deref() == Some("1"))).collect();
        assert_eq!(passed, truths, "seed {}, {text}", self.seed);
        let results = spellings(&expression.evaluate(&columns, self.rows), &self.lexicon);
        assert_eq!(results.len(), self.rows);
        results
    }
}

#[test]
fn generated_expressions_agree() {
    let mut valued = 0;
    for seed in 0..500 {
        let (mut rng, lexicon) = (Rng::with_seed(seed), Arc::new(Lexicon::default()));
        let rows = rng.choice([0, 1, 2, 20, 20, 20, 20, 20]).unwrap();
        let columns = (0..3).map(|_| random_column(&mut rng, rows, &lexicon)).collect();
        let mut generator = Generator { rng, seed, rows, lexicon, columns, valued: 0 };
        let depth = generator.rng.usize(1..=3);
        generator.expression(depth);
        valued += generator.valued;
    }
    assert!(valued > 3000, "only {valued} of the rows compared had a value");
}

/// Checks `operators` on the cross product of `terms`.
fn check_all<'a>(operators: impl IntoIterator<Item = &'a str>, terms: &[String]) {
    let lexicon = Arc::new(Lexicon::default());
    let cells: Vec<Cell> = terms.iter().cloned().map(Some).chain([None]).collect();
    for operator in operators {
        let rows = cells.len().pow(arity(operator) as u32);
        let column =
            |place| (0..rows).map(|row| cells[row / cells.len().pow(place) % cells.len()].clone()).collect();
        let arguments: Vec<Vec<Cell>> = (0..arity(operator) as u32).map(column).collect();
        let columns: Vec<_> = arguments.iter().map(|cells| flat(cells, &lexicon)).collect();
        let results = spellings(&compile(operator, &lexicon).evaluate(&columns, rows), &lexicon);
        assert!(check(operator, &arguments, &results, &lexicon, "all") > 0, "{operator} never has a value");
    }
}

#[test]
fn functions_of_one_argument_agree_on_every_term() {
    check_all(FUNCTIONS.split(';').filter(|function| arity(function) == 1), &all_spellings());
}

#[test]
fn arithmetic_agrees_on_every_pair() {
    check_all(ARITHMETIC, &all_spellings());
}

#[test]
fn comparisons_agree_on_every_pair() {
    check_all(COMPARISONS.into_iter().take(2), &all_spellings());
}

#[test]
fn string_functions_agree_on_every_tuple_of_strings() {
    let strings = [
        r#""""#,
        r#""a""#,
        r#""Abc""#,
        r#""i""#,
        r#""^a.""#,
        r#""(""#,
        r#""abc"@en"#,
        r#""c"@en"#,
        r#""c"@fr"#,
        "2",
    ];
    let names = ["CON", "STRS", "STRE", "STRB", "STRA", "RE", "SUB"];
    let functions =
        FUNCTIONS.split(';').filter(|function| names.iter().any(|name| function.starts_with(name)));
    check_all(functions, &strings.map(str::to_owned));
}

#[test]
fn a_list_of_constants_means_equality_with_each() {
    let (mut rng, lexicon) = (Rng::with_seed(7), Arc::new(Lexicon::default()));
    let cells: Vec<Cell> = all_spellings().into_iter().map(Some).chain([None]).collect();
    let constants: Vec<_> =
        cells.iter().filter_map(term).filter(|it| !it.is_blank_node()).map(|it| it.to_string()).collect();
    let columns = [flat(&cells, &lexicon)];
    for _ in 0..60 {
        let list: Vec<_> = (0..rng.usize(1..12)).map(|_| rng.choice(&constants).unwrap().as_str()).collect();
        let [set, chain] =
            [format!("?x IN ({})", list.join(", ")), format!("?x = {}", list.join(" || ?x = "))]
                .map(|text| spellings(&compile(&text, &lexicon).evaluate(&columns, cells.len()), &lexicon));
        assert_eq!(set, chain, "{list:?}");
    }
}
