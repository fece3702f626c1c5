//! A term has one spelling and one id, however it was made, and each gives the term back.

use std::collections::HashMap;

use arrow::array::AsArray;
use arrow::datatypes::Decimal128Type;
use bifrons_term::column::{self, Forms};
use bifrons_term::spelling::{self, Spelled};
use bifrons_term::{Lexicon, Number, Packed, Term};
use fastrand::Rng;
use oxrdf::{Literal, NamedNode};
use oxsdatatypes::{DateTime, DayTimeDuration, Decimal, Double, Float};

use crate::support::{XSD, all_spellings, expand};

fn spell(term: &oxrdf::Term) -> String {
    let mut out = String::new();
    spelling::spell(term.as_ref(), &mut out);
    out
}

/// A literal that is a number or nearly one, often with zeros at either end.
fn random_number(rng: &mut Rng) -> oxrdf::Term {
    fn digits(rng: &mut Rng) -> String {
        let (length, zeros) = (rng.choice([1, 1, 2, 3, 8, 15, 17, 18, 19, 23, 35]).unwrap(), rng.usize(..4));
        (0..length).map(|_| if rng.usize(..3) < zeros { '0' } else { rng.digit(10) }).collect()
    }
    let mut lexical = rng.choice(["", "", "", "-", "-", "+"]).unwrap().to_owned() + &digits(rng);
    if rng.u8(..3) > 0 {
        lexical = lexical + "." + &digits(rng);
    }
    lexical += rng.choice(["", "", "", "", "", "", "", "E3"]).unwrap();
    let name = rng.choice(["integer", "decimal", "decimal", "double", "double", "float", "int"]).unwrap();
    Literal::new_typed_literal(lexical, NamedNode::new_unchecked(format!("{XSD}{name}"))).into()
}

fn terms() -> Vec<oxrdf::Term> {
    let mut rng = Rng::with_seed(1);
    let mut terms: Vec<_> =
        all_spellings().iter().map(|spelling| Spelled::parse(spelling).to_term()).collect();
    terms.extend((0..20_000).map(|_| random_number(&mut rng)));
    let characters: Vec<_> = "a\"\\u\n\r\t\u{8}\u{C}\0\u{7F}\u{FFFE}\u{FF21}é@^<>".chars().collect();
    let mut text = |_| (0..rng.usize(..6)).map(|_| *rng.choice(&characters).unwrap()).collect::<String>();
    terms.extend((0..2000).map(&mut text).map(|text| Literal::from(text).into()));
    let instants = "2014-02-29T00:00:00Z 2014-08-01T24:00:00Z 02014-08-01T00:00:00Z -0000-01-01T00:00:00Z \
        0000-01-01T00:00:00Z 2014-08-01T00:00:00.10Z 2014-08-01T00:00:00.1Z 2014-08-01T00:00:00.0001Z \
        2014-08-01T00:00:60Z 999999999-01-01T00:00:00Z 2014-08-01t00:00:00Z é014-08-01T00:00:00Z Z";
    terms.extend(
        instants.split(' ').map(|it| Spelled::parse(&expand(&format!("\"{it}\"^^dateTime"))).to_term()),
    );
    terms
}

#[test]
fn ids_are_equal_exactly_when_terms_are() {
    let (lexicon, mut seen) = (Lexicon::default(), HashMap::new());
    for term in terms() {
        let id = lexicon.intern(term.as_ref());
        assert_eq!(id, Term::of(&spell(&term)));
        assert_eq!(lexicon.resolve(id).as_ref(), Some(&term));
        assert_eq!(
            (id.is_iri(), id.is_blank(), id.is_literal()),
            (term.is_named_node(), term.is_blank_node(), term.is_literal())
        );
        assert_eq!(seen.entry(id).or_insert_with(|| term.clone()), &term);
    }
    let ids = column::from_terms(seen.keys().map(|id| id.0).collect());
    ids.as_primitive::<Decimal128Type>().validate_decimal_precision(38).unwrap();
}

#[test]
fn a_spelling_is_n_triples_or_a_bare_number() {
    for term in terms() {
        let spelling = spell(&term);
        assert!(spelling == term.to_string() || spelling::is_plain_number(&spelling), "{spelling}");
        assert_eq!(Spelled::parse(&spelling).to_term(), term);
    }
    assert!(["0", "-0", "52", "20.50"].into_iter().all(spelling::is_plain_number));
    assert!(!["", "-", "007", "+1", "1.", ".5", "1e3", "1.2.3"].into_iter().any(spelling::is_plain_number));
}

#[test]
fn a_packed_number_gives_back_its_term_without_a_lexicon() {
    let spellings: Vec<_> =
        terms().iter().map(spell).filter(|spelling| Packed::of(spelling).is_some()).collect();
    let (digits, forms): (Vec<_>, Vec<_>) =
        spellings.iter().filter_map(|it| Packed::of(it)).map(|packed| (packed.digits, packed.form)).unzip();
    assert!(spellings.len() > 1000);
    let ids = column::unpack(&digits, Forms::Each(&forms));
    assert!(column::spell(&ids, &Lexicon::default()).iter().flatten().eq(&spellings));
    for (row, &form) in forms.iter().enumerate() {
        assert_eq!(column::unpack(&digits[row..=row], Forms::All(form)).value(0), ids.value(row));
    }
}

#[test]
fn stored_forms_never_change() {
    let packed = |short| Packed::of(&expand(short)).map(|packed| (packed.digits, packed.form));
    assert_eq!(packed("-9223372036854775808"), Some((i64::MIN, 0)));
    assert_eq!(packed("20.50"), Some((2050, 34)));
    assert_eq!(packed(r#""7"^^decimal"#), Some((7, 32)));
    assert_eq!(packed(r#""-2.5"^^double"#), Some((-25, 65)));
    assert_eq!(packed(r#""0.300000000000000040"^^double"#), Some((0x3FD3_3333_3333_3334, 97)));
    for unpacked in ["-0", "9223372036854775808", r#""1E3"^^double"#, r#""7"^^int"#, r#""7""#, "<urn:x:7>"] {
        assert_eq!(packed(unpacked), None, "{unpacked}");
    }
}

#[test]
fn an_id_carries_the_value_that_oxigraph_reads() {
    let lexicon = Lexicon::default();
    for term in terms() {
        let ours = lexicon.number(lexicon.intern(term.as_ref()));
        let theirs = match term.clone().into() {
            spareval::ExpressionTerm::DecimalLiteral(it) => {
                Number::Decimal(i128::from_be_bytes(it.to_be_bytes()))
            }
            spareval::ExpressionTerm::DoubleLiteral(it) => Number::Double(it.into()),
            spareval::ExpressionTerm::FloatLiteral(it) => Number::Float(it.into()),
            _ => continue,
        };
        assert_eq!(format!("{ours:?}"), format!("{:?}", Some(theirs)), "{term}");
    }
}

#[test]
fn a_computed_term_has_the_id_of_the_literal_that_oxigraph_makes() {
    let (mut rng, lexicon) = (Rng::with_seed(2), Lexicon::default());
    let check = |id: Term, literal: Literal| {
        assert_eq!(lexicon.resolve(id), Some(literal.clone().into()));
        assert_eq!(id, Term::of(&spell(&literal.into())));
    };
    let epoch: DateTime = "1970-01-01T00:00:00Z".parse().unwrap();
    for _ in 0..3000 {
        let integer = rng.i64(..) >> rng.u32(..64);
        check(Term::integer(integer), integer.into());
        let step = 10_i128.pow(rng.u32(..20));
        let decimal = (rng.i128(..) >> rng.u32(..128)) / step * step;
        check(
            lexicon.of_number(Number::Decimal(decimal)),
            Decimal::from_be_bytes(decimal.to_be_bytes()).into(),
        );
        let double =
            [f64::from_bits(rng.u64(..)), integer as f64 / 100.0, -f64::NAN, f64::INFINITY][rng.usize(..4)];
        check(Term::double(double), Double::from(double).into());
        check(lexicon.of_number(Number::Float(double as f32)), Float::from(double as f32).into());
        let since = DayTimeDuration::new(Decimal::new(integer.into(), 3).unwrap());
        check(Term::date_time(integer), epoch.checked_add_day_time_duration(since).unwrap().into());
    }
    check(Term::boolean(false), false.into());
}

#[test]
fn damaged_input_does_not_panic() {
    let (mut rng, lexicon) = (Rng::with_seed(3), Lexicon::default());
    for spelling in all_spellings() {
        for (cut, _) in spelling.char_indices() {
            for piece in [&spelling[..cut], &spelling[cut..]] {
                assert!(lexicon.resolve(lexicon.intern_spelling(piece)).is_some(), "{piece}");
            }
        }
    }
    for form in 0..=u8::MAX {
        let id = Term::from_packed(Packed { digits: rng.i64(..), form });
        assert_eq!(lexicon.resolve(id).is_some(), id.is_bound());
    }
}
