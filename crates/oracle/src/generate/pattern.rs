//! Generated graph patterns, in and around windows.

use super::{Kind, Scope, Writer};

/// Where a pattern stands.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// How many more groups may nest.
    pub depth: usize,
    pub is_in_window: bool,
    /// SPARQL leaves open what `EXISTS` means around `MINUS`, `VALUES`, `BIND` and subqueries.
    pub is_in_exists: bool,
}

impl Writer {
    /// The inside of a pair of braces.
    pub(super) fn group(&mut self, place: Place) -> (String, Scope) {
        let mut scope = Scope::default();
        let mut text = self.source(place, &mut scope);
        for _ in 0..self.random.pick(&[0, 0, 1, 1, 2][..if place.depth == 0 { 3 } else { 5 }]) {
            text += &format!(" {}", self.element(place, &mut scope));
        }
        (text, scope)
    }

    /// A group one level down, in its braces. Its variables join `scope`.
    fn nested(&mut self, place: Place, scope: &mut Scope) -> String {
        let (text, inner) = self.group(Place { depth: place.depth.saturating_sub(1), ..place });
        scope.merge(&inner);
        format!("{{ {text} }}")
    }

    /// A group whose filter may also use the variables around it.
    fn correlated(&mut self, place: Place, scope: &mut Scope) -> String {
        let text = self.nested(place, scope);
        if self.random.one_in(2) {
            return text;
        }
        format!("{}FILTER({}) }}", &text[..text.len() - 1], self.condition(scope, 1))
    }

    /// Something that gives rows.
    fn source(&mut self, place: Place, scope: &mut Scope) -> String {
        match self.random.below(12) {
            0 if place.depth > 0 => {
                format!("{} UNION {}", self.nested(place, scope), self.nested(place, scope))
            }
            1 if place.depth > 0 && !place.is_in_exists => {
                let select = self.select(Place { depth: place.depth - 1, ..place }, false);
                scope.merge(&select.scope);
                format!("{{ {} {} }}", select.projection, select.rest)
            }
            2 if place.depth > 0 => {
                let name = self.random.pick(&["?g", "?g", ":g0"]);
                if name == "?g" {
                    scope.add(name, Kind::Iri);
                }
                let (inner, inner_scope) = self.group(Place { depth: 0, ..place });
                scope.merge(&inner_scope);
                format!("GRAPH {name} {{ {inner} }}")
            }
            3..=10
                if self.windows > 0 && (!place.is_in_window || place.depth > 0 && self.random.one_in(10)) =>
            {
                let mut name = format!(":w{}", self.random.below(self.windows));
                if self.random.one_in(15) && !place.is_in_exists {
                    name = "?window".to_owned();
                    scope.add(&name, Kind::Iri);
                }
                format!("WINDOW {name} {}", self.nested(Place { is_in_window: true, ..place }, scope))
            }
            _ => {
                (0..self.random.pick(&[1, 1, 1, 2])).map(|_| self.triple(scope)).collect::<Vec<_>>().join(" ")
            }
        }
    }

    /// Something that follows a source.
    fn element(&mut self, place: Place, scope: &mut Scope) -> String {
        match self.random.below(if place.depth == 0 { 6 } else { 13 }) {
            0 | 1 => format!("FILTER({})", self.condition(scope, 2)),
            2 if !place.is_in_exists => {
                let ((expression, kind), name) = (self.value(scope), self.fresh());
                scope.add(&name, kind);
                format!("BIND({expression} AS {name})")
            }
            3 if !place.is_in_exists && self.random.one_in(2) => {
                scope.add("?s", Kind::Iri);
                if self.random.one_in(2) {
                    return "VALUES ?s { :s0 :s1 :s1 :absent }".to_owned();
                }
                scope.add("?n", Kind::Integer);
                "VALUES (?s ?n) { (:s0 UNDEF) (UNDEF 2) (:s1 3) }".to_owned()
            }
            6..=8 => format!("OPTIONAL {}", self.correlated(place, scope)),
            9 if !place.is_in_exists => format!("MINUS {}", self.nested(place, &mut Scope::default())),
            10..=12 => {
                let inner = self.correlated(Place { is_in_exists: true, ..place }, &mut scope.clone());
                let test = format!("{}EXISTS {inner}", self.random.pick(&["", "NOT "]));
                if self.random.one_in(4) {
                    format!("FILTER({} || {test})", self.condition(scope, 0))
                } else {
                    format!("FILTER {test}")
                }
            }
            _ => self.source(place, scope),
        }
    }

    fn triple(&mut self, scope: &mut Scope) -> String {
        let subject = self.random.pick(&["?s", "?s", "?s", "?s", "?s", "?t", "?t", ":s0"]);
        let (predicate, objects, kind): (_, &[&str], _) = match self.random.below(16) {
            0..=4 => (":count", &["?n", "?n", "?n", "?n", "?k", "?k", "2", "[]"], Kind::Integer),
            5 | 6 => (":level", &["?d"], Kind::Decimal),
            7 => (":label", &["?l", "?l", "\"bee\""], Kind::Text),
            8 => ("a", &[":A", ":A", "?class"], Kind::Iri),
            9 | 10 => (":link", &["?t", "?t", "?s", ":s1"], Kind::Iri),
            11 | 12 => (":any", &["?m"], Kind::Mixed),
            13 => (self.random.pick(&["?p", "(:count|:any)", "!(:link|:count)"]), &["?o"], Kind::Mixed),
            _ => {
                let paths = [
                    ":link+",
                    ":link*",
                    ":link?",
                    ":link/:link",
                    "^:link",
                    "(:link|^:link)",
                    "(:link/:link)+",
                    "(:link+/:link?)",
                    "(:link/:link*|:link)",
                ];
                (self.random.pick(&paths), &["?t", "?t", "?s", ":s1"], Kind::Iri)
            }
        };
        let object = self.random.pick(objects);
        for (term, kind) in [(subject, Kind::Iri), (predicate, Kind::Iri), (object, kind)] {
            if term.starts_with('?') {
                scope.add(term, kind);
            }
        }
        // Left to itself, a path of no length would bind literals to the variables that are meant for IRIs.
        if predicate.ends_with(['*', '?']) && subject.starts_with('?') && object.starts_with('?') {
            return format!("{subject} a :A . {subject} {predicate} {object} .");
        }
        format!("{subject} {predicate} {object} .")
    }
}
