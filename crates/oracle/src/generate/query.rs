//! Generated queries: their windows, form, grouping and modifiers.

use super::pattern::Place;
use super::{Kind, Scope, Writer};
use crate::table::Order;

const PROLOGUE: &str =
    "PREFIX : <urn:x:> PREFIX fn: <https://janus.rs/fn#> PREFIX xsd: <http://www.w3.org/2001/XMLSchema#>";

pub(super) struct Select {
    pub projection: String,
    /// `WHERE` and the modifiers.
    pub rest: String,
    pub scope: Scope,
    order: Order,
}

impl Writer {
    pub(super) fn query(mut self) -> (String, Order) {
        self.windows = self.random.pick(&[0, 1, 1, 1, 1, 1, 2, 2, 2, 3]);
        let mut from: String =
            (0..self.windows).map(|index| self.window(&format!(":w{index}"), index > 0)).collect();
        if self.random.one_in(12) {
            from += self.random.pick(&["FROM :g0\n", "FROM :g0 FROM :g1 FROM NAMED :g1\n"]);
        }
        let place =
            Place { depth: self.random.pick(&[1, 2, 2, 3]), is_in_window: false, is_in_exists: false };
        let operator =
            if self.windows > 0 { self.random.pick(&["R", "R", "R", "R", "R", "R", "I", "D"]) } else { "R" };
        let (text, order) = match self.random.below(20) {
            0 => (format!("ASK\n{from}WHERE {{ {} }}", self.group(place).0), Order::Any),
            1 => (
                format!(
                    "CONSTRUCT {{ ?s :has ?n, ?m . ?m :of ?t . :s0 a :Seen }}\n{from}WHERE {{ {} }}",
                    self.group(place).0
                ),
                Order::Any,
            ),
            5 if self.random.one_in(2) => {
                (format!("DESCRIBE ?s :s2\n{from}WHERE {{ {} }}", self.group(place).0), Order::Any)
            }
            2 | 3 if self.windows > 0 && operator == "R" => (self.timed(&from), Order::Any),
            4 if self.windows > 0 && operator == "R" => (self.with_baseline(&from), Order::Any),
            _ => {
                let select = self.select(place, operator == "R");
                (
                    format!("{}\n{from}{}", select.projection, select.rest),
                    if operator == "R" { select.order } else { Order::Any },
                )
            }
        };
        (format!("{PROLOGUE}\nREGISTER {operator}STREAM :out AS\n{text}"), order)
    }

    fn window(&mut self, name: &str, prefers_past: bool) -> String {
        let extent = match self.random.below(if prefers_past { 4 } else { 12 }) {
            0 | 1 => self.past_extent(),
            _ => self.sliding(),
        };
        let stream = self.random.pick(&[":a", ":a", ":b"]);
        format!(
            "FROM NAMED WINDOW {name} ON {stream} [{extent}{}]\n",
            if self.random.one_in(6) { " DISTINCT" } else { "" }
        )
    }

    fn sliding(&mut self) -> String {
        let range_ms = self.random.pick(&[700, 1000, 2000, 2500, 3000, 4000, 5000]);
        let step_ms = self.random.pick(&[1000, 1000, 1500, 2000, 2000, 3000]);
        format!("RANGE {range_ms} STEP {step_ms}{}", self.random.pick(&["", "", "", "", " ORIGIN 500"]))
    }

    fn past_extent(&mut self) -> String {
        if self.random.one_in(2) {
            return format!("OFFSET {} {}", self.random.pick(&[5000, 5500, 7000]), self.sliding());
        }
        let start_ms = self.start_ms + self.random.pick(&[0, 2000, 3500]);
        format!("START {start_ms} END {}", start_ms + self.random.pick(&[0, 3000, 5000, 5000, 20000, 20000]))
    }

    /// A `SELECT`. With `may_round`, nothing compares its values afterwards.
    pub(super) fn select(&mut self, place: Place, may_round: bool) -> Select {
        let (body, inner) = self.group(place);
        let mut rest = format!("WHERE {{ {body} }}");
        let groups = self.random.one_in(2);
        let mut scope = Scope(inner.0.iter().filter(|_| self.random.one_in(3) == groups).cloned().collect());
        let mut members = scope.list();
        if groups && !scope.0.is_empty() {
            rest += &format!(" GROUP BY {members}");
        }
        if groups && self.random.one_in(4) {
            let count = self.random.pick(&["COUNT(*)", "COUNT(?s)", "SUM(?n)"]);
            rest += &format!(" HAVING({count} > {})", self.random.below(3));
        }
        let computed = if groups {
            1 + self.random.below(3)
        } else {
            usize::from(members.is_empty() || self.random.one_in(4))
        };
        for _ in 0..computed {
            let ((expression, kind), name) =
                (if groups { self.aggregate(&inner) } else { self.value(&inner) }, self.fresh());
            members += &format!(" ({expression} AS {name})");
            scope.add(&name, kind);
        }
        let mut order = Order::Any;
        if groups && may_round && self.random.one_in(3) {
            members += &format!(" ({} AS ?statistic)", self.statistic(&inner));
        } else if self.random.one_in(4) {
            members.insert_str(0, "DISTINCT ");
        }
        if scope.of_kinds(&[Kind::Mixed]).is_empty() && self.random.one_in(3) {
            order = Order::Same;
            rest += " ORDER BY";
            for (name, _) in &scope.0 {
                rest += &format!(" {}({name})", self.random.pick(&["ASC", "DESC"]));
            }
            rest += self.random.pick(&["", " LIMIT 1", " LIMIT 3", " LIMIT 2 OFFSET 1", " OFFSET 2"]);
        }
        Select { projection: format!("SELECT {members}"), rest, scope, order }
    }

    /// A query that reads the times of events.
    fn timed(&mut self, from: &str) -> String {
        let other = self.random.pick(&[
            "",
            "",
            "?s a :A .",
            "{ ?s :label ?l } UNION { ?s :link ?u }",
            "OPTIONAL { ?s :label ?l }",
            "FILTER(?n > 0)",
        ]);
        let around = self.random.pick(&[
            "",
            "",
            "?s :link ?t .",
            "FILTER(fn:time(?n) > \"1970-01-01T00:00:03Z\"^^xsd:dateTime)",
        ]);
        let (members, modifiers) = self.random.pick(&[
            ("?s ?n (fn:time(?n) AS ?time)", ""),
            ("?s (SECONDS(fn:time(?n)) AS ?second)", ""),
            ("?s (fn:slope(?n) AS ?slope) (COUNT(?n) AS ?count)", "GROUP BY ?s"),
            ("(fn:slope(?n) AS ?slope) (AVG(?n) AS ?mean)", ""),
            ("?s (MAX(fn:time(?n)) AS ?latest) (COUNT(*) AS ?count)", "GROUP BY ?s"),
            ("?s ?n (NOW() AS ?now)", ""),
        ]);
        let readings = self.random.pick(&[
            "?s :count ?n .",
            "?s :count ?n .",
            "{ ?s :count ?n } UNION { ?s :level ?n }",
            "{ SELECT ?s ?n { ?s :count ?n } }",
        ]);
        // NOW() is the clock's time in a query that has no instants.
        let clock = if members.contains("NOW") {
            "FROM NAMED WINDOW :clock ON :a [RANGE 2000 STEP 2000]\n"
        } else {
            ""
        };
        format!(
            "SELECT {members}\n{from}{clock}WHERE {{ WINDOW :w0 {{ {readings} {other} }} {around} }} {modifiers}"
        )
    }

    /// A query that sets readings against one of Janus's baselines.
    fn with_baseline(&mut self, from: &str) -> String {
        let distinct = self.random.pick(&["", "", " DISTINCT"]);
        let past = format!("FROM NAMED WINDOW :past ON LOG :a [{}{distinct}]\n", self.past_extent());
        let live = "WINDOW :w0 { ?s :count ?n }";
        let readings = self.random.pick(&["?s :count ?old", "?s :level ?old", "?s :count ?old ; a :A"]);
        if self.random.one_in(2) {
            let mode = self.random.pick(&["LAST", "AGGREGATE"]);
            return format!(
                "SELECT ?s ?n ?old\n{from}{past}USING BASELINE :past {mode}\n\
                 WHERE {{ WINDOW :past {{ {readings} }} {live} ?s <https://janus.rs/baseline#old> ?old }}"
            );
        }
        let aggregate = self.random.pick(&["AVG", "MAX", "SUM"]);
        format!(
            "DEFINE BASELINE :usual ON WINDOW :past AS SELECT ?s ({aggregate}(?old) AS ?usual) WHERE {{ {readings} }} GROUP BY ?s\n\
             SELECT ?s ?n ?usual\n{from}{past}USING BASELINE :usual\n\
             WHERE {{ {live} GRAPH :usual {{ ?s :usual ?usual }} FILTER(?n != ?usual) }}"
        )
    }
}
