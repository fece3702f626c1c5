//! The benchmarks' queries: their texts for each system, and their answers as worked out from the generator.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use itertools::Itertools;

use super::data::{Dataset, EX, Layout, Series};
use super::rows::{Row, number, row};

/// Janus closes its stream with an event this long after the last.
pub const SENTINEL_DELAY_MS: i64 = 20_000;
/// The column of [`Select::Means`] that counts the readings.
pub const READINGS: &str = "readings";

/// What a [`Lookup`] gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Select {
    /// Each distinct pair of a sensor and a value.
    Pairs,
    /// The distinct values of one sensor.
    ValuesOf(u64),
    /// For each sensor, the mean and the number of all its readings.
    Means,
}

/// A query over a fixed window of the history.
#[derive(Clone)]
pub struct Lookup {
    pub history: Series,
    /// The indexes of the events in the window, of which there is at least one.
    pub events: Range<u64>,
    pub select: Select,
    /// The variable of the values or their mean.
    pub column: &'static str,
}

impl Lookup {
    /// The times of the first and the last event.
    pub fn bounds_ms(&self) -> [i64; 2] {
        [self.events.start, self.events.end - 1].map(|index| self.history.event(index).time_ms)
    }

    pub fn janus_ql(&self) -> String {
        let (columns, pattern, grouping) = self.clauses();
        let window = self.window();
        format!(
            "PREFIX ex: <{EX}>\nSELECT {columns}\n{window}\nWHERE {{ WINDOW ex:past {{ {pattern} }} }} {grouping}"
        )
    }

    pub fn sparql(&self, layout: Layout) -> String {
        let ((columns, pattern, grouping), [start_ms, end_ms]) = (self.clauses(), self.bounds_ms());
        let graph = if layout == Layout::GraphPerEvent {
            format!("?event ex:timestamp ?time FILTER(?time >= {start_ms} && ?time <= {end_ms}) GRAPH ?event")
        } else {
            format!("GRAPH ex:{}", self.history.graph)
        };
        format!("PREFIX ex: <{EX}>\nSELECT DISTINCT {columns} WHERE {{ {graph} {{ {pattern} }} }} {grouping}")
    }

    pub fn expected(&self) -> Vec<Row> {
        let Self { history, column, .. } = self;
        let readings =
            self.events.clone().map(|index| history.event(index)).map(|event| (event.sensor, event.value));
        let sensor = |number| ("sensor", history.sensor_iri(number));
        match self.select {
            Select::Pairs => readings
                .unique()
                .map(|(number, value)| row([sensor(number), (column, value.to_string())]))
                .collect(),
            Select::ValuesOf(wanted) => {
                let own = readings.filter(|(number, _)| *number == wanted);
                own.unique().map(|(_, value)| row([(column, value.to_string())])).collect()
            }
            Select::Means => means(readings.map(|(number, value)| (number, value as f64)))
                .map(|(number, mean, count)| {
                    row([sensor(number), (column, mean.to_string()), (READINGS, count.to_string())])
                })
                .collect(),
        }
    }

    /// The projection, the pattern and the grouping.
    fn clauses(&self) -> (String, String, &'static str) {
        let Self { column, history: Series { predicate, .. }, .. } = self;
        match self.select {
            Select::Pairs => (format!("?sensor ?{column}"), format!("?sensor ex:{predicate} ?{column}"), ""),
            Select::ValuesOf(sensor) => (
                format!("?{column}"),
                format!("<{}> ex:{predicate} ?{column}", self.history.sensor_iri(sensor)),
                "",
            ),
            Select::Means => (
                format!("?sensor (AVG(?old) AS ?{column}) (COUNT(?old) AS ?{READINGS})"),
                format!("?sensor ex:{predicate} ?old"),
                "GROUP BY ?sensor",
            ),
        }
    }

    fn window(&self) -> String {
        let ([start_ms, end_ms], log) = (self.bounds_ms(), self.history.graph);
        let distinct = if self.select == Select::Means { "" } else { " DISTINCT" };
        format!("FROM NAMED WINDOW ex:past ON LOG ex:{log} [START {start_ms} END {end_ms}{distinct}]")
    }
}

/// The mean and the number of the values of each key.
fn means<Key: Ord>(values: impl Iterator<Item = (Key, f64)>) -> impl Iterator<Item = (Key, f64, u64)> {
    let mut totals = BTreeMap::<Key, (f64, u64)>::new();
    for (key, value) in values {
        let (sum, count) = totals.entry(key).or_default();
        (*sum, *count) = (*sum + value, *count + 1);
    }
    totals.into_iter().map(|(key, (sum, count))| (key, sum / count as f64, count))
}

/// How a hybrid query names the mean of the history.
#[derive(Clone, Copy)]
pub enum Form {
    /// `USING BASELINE … AGGREGATE`, over [`Select::Pairs`].
    Aggregate,
    /// A nested `SELECT` of [`Select::Means`].
    Subquery,
    /// The same as `DEFINE BASELINE`.
    Defined,
}

/// A live window, joined with each sensor's mean in the history.
#[derive(Clone)]
pub struct Hybrid {
    pub past: Lookup,
    pub form: Form,
    pub live: Series,
    pub range_ms: i64,
    pub step_ms: i64,
    /// The time of the event after the last, which matches nothing.
    pub sentinel_ms: i64,
    /// The variable of the live values, or of their mean if there is a `difference`.
    pub column: &'static str,
    /// With this, a row is a sensor whose live mean is the higher one, and this variable says by how much.
    pub difference: Option<&'static str>,
}

/// An instance of the live window.
#[derive(Clone, Copy)]
pub struct Window {
    /// Its instant.
    pub end_ms: i64,
    /// The time of its newest event, from which Janus takes its name.
    pub newest_ms: i64,
}

/// The mean of each sensor in the history.
pub struct Baseline(HashMap<String, f64>);

impl Hybrid {
    /// The query of the paper for a data set, over all of `history`.
    pub fn of(dataset: Dataset, history: Series, live: Series, range_ms: i64, step_ms: i64) -> Self {
        let (column, past_column, difference) = match dataset {
            Dataset::Flow => ("liveFlow", "baselineFlow", None),
            Dataset::Congestion => ("liveAvgCongestion", "historicalAvgCongestion", Some("congestionDelta")),
        };
        let past = Lookup { history, events: 0..history.count, select: Select::Pairs, column: past_column };
        let sentinel_ms = live.end_ms() + SENTINEL_DELAY_MS;
        Self { past, form: Form::Aggregate, live, range_ms, step_ms, sentinel_ms, column, difference }
    }

    /// The whole query, for Bifrons.
    pub fn janus_ql(&self) -> String {
        let (past, (columns, pattern, grouping)) = (self.past.column, self.past.clauses());
        let (baseline, joined) = match self.form {
            Form::Aggregate => (
                "USING BASELINE ex:past AGGREGATE\n".into(),
                format!("WINDOW ex:past {{ {pattern} }}\n?sensor <https://janus.rs/baseline#{past}> ?{past}"),
            ),
            Form::Subquery => (
                String::new(),
                format!("{{ SELECT {columns} WHERE {{ WINDOW ex:past {{ {pattern} }} }} {grouping} }}"),
            ),
            Form::Defined => (
                format!(
                    "DEFINE BASELINE ex:dayBaseline ON WINDOW ex:past AS\n\
                     SELECT {columns} WHERE {{ {pattern} }} {grouping}\nUSING BASELINE ex:dayBaseline\n"
                ),
                format!("GRAPH ex:dayBaseline {{ ?sensor ex:{past} ?{past} }}"),
            ),
        };
        let (difference, grouping) = self.difference.map_or_else(Default::default, |name| {
            let grouping = format!("GROUP BY ?sensor ?{past} HAVING (AVG(?new) > ?{past})");
            (format!("((AVG(?new) - ?{past}) AS ?{name})"), grouping)
        });
        let (columns, block) = self.live_clauses();
        let (live_window, past_window) = (self.live_window(&self.as_in_janus()), self.past.window());
        format!(
            "PREFIX ex: <{EX}>\n{live_window}\n{past_window}\n{baseline}REGISTER RStream <{EX}output> AS\n\
             SELECT {columns} ?{past} {difference}\nWHERE {{\n{block}\n{joined}\n}} {grouping}"
        )
    }

    /// The live half alone. `options` follow the window's step.
    pub fn live_only(&self, options: &str) -> String {
        let ((columns, block), window) = (self.live_clauses(), self.live_window(options));
        let grouping = if self.difference.is_some() { "GROUP BY ?sensor" } else { "" };
        format!(
            "PREFIX ex: <{EX}>\nREGISTER RStream <{EX}output> AS\nSELECT {columns}\n{window}\n\
             WHERE {{\n{block}\n}} {grouping}"
        )
    }

    /// What makes a window of Bifrons one of Janus's: it is a set, and its steps count from the first event.
    pub fn as_in_janus(&self) -> String {
        format!(" ORIGIN {} DISTINCT", self.live.start_ms)
    }

    fn live_window(&self, options: &str) -> String {
        format!(
            "FROM NAMED WINDOW ex:now ON STREAM ex:live [RANGE {} STEP {}{options}]",
            self.range_ms, self.step_ms
        )
    }

    /// The projection and the block.
    fn live_clauses(&self) -> (String, String) {
        let (columns, variable) = match self.difference {
            Some(_) => (format!("?sensor (AVG(?new) AS ?{})", self.column), "new"),
            None => (format!("?sensor ?{}", self.column), self.column),
        };
        (columns, format!("WINDOW ex:now {{ ?sensor ex:{} ?{variable} }}", self.live.predicate))
    }

    /// The windows with events that Janus evaluates: of those that one event closes, only the latest. An event closes
    /// the windows that end before it.
    pub fn windows(&self) -> Vec<Window> {
        let Self { live, range_ms, step_ms, .. } = *self;
        let times = (0..live.count).map(|index| live.event(index).time_ms).chain([self.sentinel_ms]);
        let closed = |(newest_ms, next_ms): (i64, i64)| {
            let latest_ms = (next_ms - 1).min(newest_ms + range_ms);
            let end_ms = latest_ms - (latest_ms - live.start_ms) % step_ms;
            let events = self.events_in(end_ms);
            (end_ms >= newest_ms && !events.is_empty())
                .then(|| Window { end_ms, newest_ms: live.event(events.end - 1).time_ms })
        };
        times.tuple_windows().filter_map(closed).collect()
    }

    fn events_in(&self, end_ms: i64) -> Range<u64> {
        self.live.index_at(end_ms - self.range_ms)..self.live.index_at(end_ms)
    }

    /// Whether the stream began before the window did.
    pub fn is_full(&self, window: Window) -> bool {
        window.end_ms - self.range_ms >= self.live.start_ms
    }

    /// The answer of the live half.
    pub fn expected_live(&self, window: Window) -> Vec<Row> {
        let events = self.events_in(window.end_ms);
        let pairs =
            Lookup { history: self.live, events, select: Select::Pairs, column: self.column }.expected();
        if self.difference.is_none() {
            return pairs;
        }
        let mean = |(sensor, mean, _): (&String, f64, _)| {
            row([("sensor", sensor.clone()), (self.column, mean.to_string())])
        };
        means(readings(&pairs, self.column)).map(mean).collect()
    }

    /// The answer at each of [`Self::windows`].
    pub fn expected(&self) -> Vec<Vec<Row>> {
        let baseline = self.baseline(&self.past.expected());
        self.windows().into_iter().map(|window| self.join(&self.expected_live(window), &baseline)).collect()
    }

    pub fn baseline(&self, history: &[Row]) -> Baseline {
        Baseline(
            means(readings(history, self.past.column))
                .map(|(sensor, mean, _)| (sensor.clone(), mean))
                .collect(),
        )
    }

    /// The join that a decomposed system makes outside its engines.
    pub fn join(&self, live: &[Row], baseline: &Baseline) -> Vec<Row> {
        let joined = |(sensor, now): (&String, f64)| {
            let usual = *baseline.0.get(sensor).filter(|usual| self.difference.is_none() || now > **usual)?;
            let mut row = row([
                ("sensor", sensor.clone()),
                (self.column, now.to_string()),
                (self.past.column, usual.to_string()),
            ]);
            row.extend(self.difference.map(|name| (name.to_owned(), (now - usual).to_string())));
            Some(row)
        };
        readings(live, self.column).filter_map(joined).collect()
    }
}

fn readings<'a>(rows: &'a [Row], column: &'a str) -> impl Iterator<Item = (&'a String, f64)> {
    rows.iter().filter_map(move |row| Some((row.get("sensor")?, number(row, column)?)))
}
