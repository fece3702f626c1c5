//! Generated expressions and aggregates. Some meet unbound variables, wrong types or a zero divisor.

use super::{Kind, Scope, Writer};

const NUMERIC: [Kind; 3] = [Kind::Integer, Kind::Decimal, Kind::Mixed];
const ORDERED: [Kind; 5] = [Kind::Iri, Kind::Integer, Kind::Decimal, Kind::Text, Kind::Time];

impl Writer {
    /// A variable of one of these kinds, or `otherwise`.
    fn variable(&mut self, scope: &Scope, kinds: &[Kind], otherwise: &str) -> String {
        let names = scope.of_kinds(kinds);
        if names.is_empty() { otherwise.to_owned() } else { self.random.pick(&names) }
    }

    fn any_variable(&mut self, scope: &Scope) -> (String, Kind) {
        if scope.0.is_empty() || self.random.one_in(25) {
            ("?never".to_owned(), Kind::Iri)
        } else {
            self.random.pick(&scope.0)
        }
    }

    fn number(&mut self, scope: &Scope, kinds: &[Kind], depth: usize) -> String {
        let constant = self.random.pick(&["0", "1", "2", "3", "-1"]);
        if depth == 0 || self.random.one_in(2) {
            return self.variable(scope, kinds, constant);
        }
        let [left, right] = [(); 2].map(|()| self.number(scope, kinds, depth - 1));
        match self.random.below(9) {
            0 => format!("({left} + {right})"),
            1 => format!("({left} - {constant} - {right})"),
            2 => format!("({left} * {})", self.random.pick(&["2", "3", "-1"])),
            3 => format!("ABS({left})"),
            4 => format!("(-({left}))"),
            5 => format!("COALESCE({left}, {constant})"),
            6 => format!("IF({}, {left}, {right})", self.condition(scope, depth - 1)),
            7 => format!("STRLEN({})", self.variable(scope, &[Kind::Text, Kind::Mixed], "\"ant\"")),
            _ => format!("xsd:integer({})", self.variable(scope, &NUMERIC, "\"12\"")),
        }
    }

    pub(super) fn condition(&mut self, scope: &Scope, depth: usize) -> String {
        let (variable, _) = self.any_variable(scope);
        let operator = self.random.pick(&["<", "<=", ">", ">=", "=", "!="]);
        match self.random.below(if depth == 0 { 10 } else { 14 }) {
            0..=2 => format!(
                "{} {operator} {}",
                self.number(scope, &NUMERIC, depth),
                self.random.pick(&["0", "2", "1.5", "2e0"])
            ),
            3 => format!(
                "{} {operator} {}",
                self.number(scope, &NUMERIC, 0),
                self.number(scope, &NUMERIC[..2], depth)
            ),
            4 => format!("{}BOUND({variable})", self.random.pick(&["", "!"])),
            5 => {
                format!("{}({variable})", self.random.pick(&["isIRI", "isLiteral", "isNumeric", "!isBlank"]))
            }
            6 => format!("{variable} {} (:s0, :s1, 2, \"ant\")", self.random.pick(&["IN", "NOT IN"])),
            7 => format!(
                "{} != {}",
                self.variable(scope, &[Kind::Iri], ":s0"),
                self.variable(scope, &[Kind::Iri, Kind::Mixed], ":s1")
            ),
            8 => {
                let text = self.variable(scope, &[Kind::Text, Kind::Mixed], "\"bee\"");
                self.random.pick(&[
                    format!("REGEX({text}, \"^b\", \"i\")"),
                    format!("CONTAINS({text}, \"e\")"),
                    format!("{text} > \"b\""),
                ])
            }
            9 => {
                let name = self.random.pick(&[
                    "absolute_threshold_exceeded",
                    "catch_up",
                    "relative_threshold_exceeded",
                ]);
                format!("fn:{name}({}, 2, 0.75)", self.number(scope, &NUMERIC, 0))
            }
            10 | 11 => {
                format!("({} || {})", self.condition(scope, depth - 1), self.condition(scope, depth - 1))
            }
            12 => format!("({} && {})", self.condition(scope, depth - 1), self.condition(scope, depth - 1)),
            _ => format!("!({})", self.condition(scope, depth - 1)),
        }
    }

    /// An expression for `BIND` or `SELECT`.
    pub(super) fn value(&mut self, scope: &Scope) -> (String, Kind) {
        match self.random.below(10) {
            0..=2 => (self.number(scope, &[Kind::Integer], 2), Kind::Integer),
            3 => (self.number(scope, &NUMERIC, 2), Kind::Mixed),
            4 => (
                format!(
                    "({} / {})",
                    self.number(scope, &[Kind::Integer], 1),
                    self.random.pick(&["2", "4", "0"])
                ),
                Kind::Decimal,
            ),
            5 => (format!("({})", self.condition(scope, 1)), Kind::Mixed),
            6 => (
                format!("CONCAT(UCASE({}), \"!\")", self.variable(scope, &[Kind::Text], "\"a\"")),
                Kind::Text,
            ),
            7 => (format!("STR({})", self.variable(scope, &[Kind::Iri, Kind::Integer], ":s0")), Kind::Text),
            8 => (format!("DATATYPE({})", self.any_variable(scope).0), Kind::Iri),
            _ => self.any_variable(scope),
        }
    }

    /// An aggregate whose result is exact.
    pub(super) fn aggregate(&mut self, scope: &Scope) -> (String, Kind) {
        let distinct = self.random.pick(&["", "", "", "", "DISTINCT "]);
        match self.random.below(12) {
            0 | 1 => (format!("COUNT({distinct}*)"), Kind::Integer),
            2 | 3 => (format!("COUNT({distinct}{})", self.any_variable(scope).0), Kind::Integer),
            4 => (format!("COUNT({})", self.number(scope, &NUMERIC, 1)), Kind::Integer),
            5 | 6 => (format!("SUM({distinct}{})", self.number(scope, &[Kind::Integer], 1)), Kind::Integer),
            7 => (format!("SUM({distinct}{})", self.number(scope, &NUMERIC, 1)), Kind::Mixed),
            8 => (format!("AVG({distinct}{})", self.number(scope, &NUMERIC, 0)), Kind::Mixed),
            9 => {
                let text = self.variable(scope, &[Kind::Text], "\"a\"");
                (format!("STRLEN(GROUP_CONCAT({distinct}{text}; SEPARATOR=\", \"))"), Kind::Integer)
            }
            _ => {
                let kind = self.any_variable(scope).1;
                let kind = if ORDERED.contains(&kind) { kind } else { Kind::Integer };
                (
                    format!(
                        "{}({})",
                        self.random.pick(&["MIN", "MAX"]),
                        self.variable(scope, &[kind], "?never")
                    ),
                    kind,
                )
            }
        }
    }

    /// An aggregate whose result is rounded.
    pub(super) fn statistic(&mut self, scope: &Scope) -> String {
        let value = self.number(scope, &NUMERIC, 1);
        match self.random.below(3) {
            0 => format!("fn:stddev({value})"),
            1 => format!("fn:variance({value})"),
            _ => format!("fn:quantile({value}, {})", self.random.pick(&["0", "0.5", "0.9", "1"])),
        }
    }
}
