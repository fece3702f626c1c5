//! What a job should give for the records that are in the input topics, worked out in the plainest way.
//!
//! Every stage treats each location apart, so a sample of the locations can be checked exactly. An output is compared
//! by its key, its time, its number of lanes, its flow, its speed and their changes.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use itertools::{Itertools, iproduct};
use rdkafka::Message;
use serde::Deserialize;
use serde_json::Value;

use super::kafka::{Kafka, PAUSE, Reader, Topics};
use super::{Evaluator, FAULT, Job, Stage};
use crate::{Error, Result};

/// About how many input records a check keeps.
const SAMPLE_RECORDS: u64 = 200_000;
/// Watermarks trail the slowest partition, so a window that ends this near the last input need never close.
const WATERMARK_MARGIN_MS: i64 = 1000;
/// The `due_ms` of an output that waits for no watermark.
const AT_ONCE: i64 = i64::MIN;
const SILENCE_MAX: Duration = Duration::from_secs(30);

/// The locations that are checked: one in so many.
#[derive(Clone, Copy, Debug)]
pub struct Sample(u64);

impl Sample {
    /// No location.
    pub const NONE: Self = Self(0);

    /// The sample for a run of so many input records.
    pub fn of(records: u64) -> Self {
        Self(records.div_ceil(SAMPLE_RECORDS).max(1))
    }

    /// The sample for the input that the topics hold now.
    pub fn of_topics(kafka: &Kafka, topics: &Topics) -> Result<Self> {
        Ok(Self::of(Reader::new(kafka, &[&topics.flow, &topics.speed])?.records()))
    }

    pub(super) fn has(self, key: &[u8]) -> bool {
        key != FAULT.as_bytes() && xxhash_rust::xxh3::xxh3_64(key).is_multiple_of(self.0)
    }
}

/// An output, as far as it is compared. Fractions are in millionths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Output {
    key: Vec<u8>,
    time_ms: i64,
    lanes: usize,
    /// Flow and speed, then their changes over the short and over the long lookback.
    numbers: [Option<i64>; 6],
}

fn millionths(number: Option<f64>) -> Option<i64> {
    // Means often lie exactly half-way, where the last bit of a float would decide the rounding.
    number.filter(|number| number.is_finite()).map(|number| (number * 1e6 + 1e-3).round() as i64)
}

impl Output {
    pub fn parse(key: &[u8], time_ms: i64, value: &[u8]) -> Self {
        let value: Value = serde_json::from_slice(value).unwrap_or_default();
        let observation = value.get("aggregatedObservation").unwrap_or(&value);
        let either = |names: [&str; 2]| names.iter().find_map(|name| observation[name].as_f64());
        let change = |lookback: &str, name: &str| value[lookback][name].as_f64();
        let numbers = [
            either(["flow", "accumulatedFlow"]),
            either(["speed", "averageSpeed"]),
            change("shortDiff", "flowPct"),
            change("shortDiff", "speedPct"),
            change("longDiff", "flowPct"),
            change("longDiff", "speedPct"),
        ];
        let count = observation["laneCount"].as_u64().map(|count| count as usize);
        let lanes = count.or(observation["lanes"].as_array().map(Vec::len)).unwrap_or(0);
        Self { key: key.to_vec(), time_ms, lanes, numbers: numbers.map(millionths) }
    }
}

/// An input record.
#[derive(Deserialize)]
struct Reading {
    #[serde(skip)]
    time_ms: i64,
    #[serde(rename = "internalId")]
    lane: String,
    flow: Option<f64>,
    speed: Option<f64>,
    num_lanes: f64,
}

/// An output of one location.
#[derive(Clone, Copy, Default)]
struct Observation {
    time_ms: i64,
    /// The watermark that it waits for.
    due_ms: i64,
    lanes: usize,
    lanes_declared: usize,
    flow: Option<f64>,
    speed: Option<f64>,
    changes: [[Option<f64>; 2]; 2],
}

/// The outputs of the sampled locations: how many of each there may be, and whether they must be there.
pub struct Reference {
    stage: Stage,
    expected: HashMap<Output, (u64, bool)>,
}

/// How the sampled outputs differ from the reference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Comparison {
    /// The outputs that must be there.
    pub checked: u64,
    /// Those of them that are not.
    pub missing: u64,
    /// Repeats of right outputs, which at-least-once delivery allows.
    pub duplicates: u64,
    /// Other outputs: wrong ones, or those that the engine revised when a late input came.
    pub unexpected: u64,
}

impl Reference {
    /// Reads the input topics to their end, so the generator must have stopped. There is no reference if the broker has deleted some of them.
    pub fn read(kafka: &Kafka, topics: &Topics, job: Job, sample: Sample) -> Result<Option<Self>> {
        let reader = Reader::new(kafka, &[&topics.flow, &topics.speed])?;
        if reader.is_truncated() {
            return Ok(None);
        }
        let (mut locations, mut newest_ms) = (HashMap::<Vec<u8>, Vec<Reading>>::new(), 0);
        let (mut unread, mut heard) = (reader.records(), Instant::now());
        // Some brokers state an end that leaves out most of their last batch, so a pause must follow it too.
        while unread > 0 || heard.elapsed() < PAUSE {
            let Some(message) = reader.poll()? else {
                if heard.elapsed() > SILENCE_MAX {
                    return Err(Error::Kafka("the input topics lack records that they had".into()));
                }
                continue;
            };
            (unread, heard) = (unread.saturating_sub(1), Instant::now());
            let time_ms = message.timestamp().to_millis().unwrap_or_default();
            newest_ms = newest_ms.max(time_ms);
            if let Some(key) = message.key().filter(|key| sample.has(key))
                && let Ok(reading) = serde_json::from_slice(message.payload().unwrap_or_default())
            {
                locations.entry(key.to_vec()).or_default().push(Reading { time_ms, ..reading });
            }
        }
        let mut expected = HashMap::new();
        for (key, readings) in locations {
            for Observation { time_ms, due_ms, lanes, flow, speed, changes: [short, long], .. } in
                job.run(&readings)
            {
                let numbers = [flow, speed, short[0], short[1], long[0], long[1]].map(millionths);
                let is_due = due_ms <= newest_ms - WATERMARK_MARGIN_MS;
                expected
                    .entry(Output { key: key.clone(), time_ms, lanes, numbers })
                    .or_insert((0, is_due))
                    .0 += 1;
            }
        }
        Ok(Some(Self { stage: job.stage, expected }))
    }

    /// Compares what the evaluator has read so far.
    pub fn compare(&self, evaluator: &Evaluator) -> Comparison {
        let (mut found, mut comparison) = (HashMap::<_, u64>::new(), Comparison::default());
        for (output, count) in evaluator.sampled() {
            // Stage 0 may echo the payload or drop it.
            let numbers = if self.stage == Stage::Ingest { [None; 6] } else { output.numbers };
            *found.entry(Output { numbers, ..output.clone() }).or_default() += count;
        }
        for (output, &(count, _)) in self.expected.iter().filter(|(_, (_, is_due))| *is_due) {
            comparison.checked += count;
            comparison.missing += count.saturating_sub(found.get(output).copied().unwrap_or(0));
        }
        for (output, count) in &found {
            match self.expected.get(output) {
                Some((expected, _)) => comparison.duplicates += count.saturating_sub(*expected),
                None => comparison.unexpected += count,
            }
        }
        comparison
    }
}

fn second(time_ms: i64) -> i64 {
    time_ms.div_euclid(1000)
}

/// The nearest second.
fn rounded(time_ms: i64) -> i64 {
    second(time_ms + 500)
}

fn second_end_ms(time_ms: i64) -> i64 {
    (second(time_ms) + 1) * 1000
}

impl Job {
    /// The outputs for the readings of one location.
    fn run(self, readings: &[Reading]) -> Vec<Observation> {
        let seen = |reading: &Reading| Observation {
            time_ms: reading.time_ms,
            due_ms: AT_ONCE,
            ..Observation::default()
        };
        let parsed = readings.iter().map(|reading| Observation {
            flow: reading.flow.map(f64::trunc),
            speed: reading.speed,
            ..seen(reading)
        });
        match self.stage {
            Stage::Ingest => readings.iter().map(seen).collect(),
            Stage::Parse => parsed.collect(),
            Stage::Join => self.join(readings),
            Stage::Tumbling => tumble(&self.join(readings)),
            Stage::EarlyTumbling => tumble_early(&self.join(readings)),
            Stage::Sliding => self.slide(&tumble(&self.join(readings))),
            Stage::EarlySliding => self.slide_early(&tumble_early(&self.join(readings))),
            Stage::Incremental | Stage::NonIncremental => {
                self.long_windows(parsed.filter(|one| one.flow.is_some()))
            }
        }
    }

    /// Each pair of a flow and a speed of one lane and second, in order of time.
    fn join(self, readings: &[Reading]) -> Vec<Observation> {
        let slot = if self.has_tumbling_join { second } else { rounded };
        let slots = readings.iter().into_group_map_by(|reading| (&reading.lane, slot(reading.time_ms)));
        let pair = |(flow, speed): (&&Reading, &&Reading)| {
            let time_ms = flow.time_ms.max(speed.time_ms);
            Some(Observation {
                time_ms,
                due_ms: if self.has_tumbling_join { second_end_ms(time_ms) } else { AT_ONCE },
                lanes: 1,
                lanes_declared: if flow.num_lanes == speed.num_lanes { flow.num_lanes as usize } else { 0 },
                flow: Some(flow.flow?.trunc()),
                speed: Some(speed.speed?),
                ..Observation::default()
            })
        };
        slots
            .values()
            .flat_map(|slot| iproduct!(slot, slot).filter_map(pair))
            .sorted_by_key(|one| one.time_ms)
            .collect()
    }

    /// The last observation of each second, compared within a window that ends with that second.
    fn slide(self, observations: &[Observation]) -> Vec<Observation> {
        let lasts =
            observations.chunk_by(|a, b| second(a.time_ms) == second(b.time_ms)).filter_map(<[_]>::last);
        lasts
            .map(|last| self.compared(*last, observations, second_end_ms(last.time_ms) - self.reach_ms()))
            .collect()
    }

    fn slide_early(self, observations: &[Observation]) -> Vec<Observation> {
        observations
            .iter()
            .map(|one| self.compared(*one, observations, one.time_ms - self.reach_ms() - 49))
            .collect()
    }

    fn reach_ms(self) -> i64 {
        (self.lookbacks_s[1] + 1) * 1000
    }

    /// `now`, with its changes from the first observation since `since_ms` that is each lookback older.
    fn compared(self, now: Observation, observations: &[Observation], since_ms: i64) -> Observation {
        let window = &observations[observations.partition_point(|one| one.time_ms < since_ms)..];
        let changes = self.lookbacks_s.map(|lookback_s| {
            let mut earlier = window.iter().take_while(|one| one.time_ms < now.time_ms);
            let then = earlier.find(|one| rounded(one.time_ms) == rounded(now.time_ms) - lookback_s);
            let change = |of: fn(&Observation) -> Option<f64>| Some((of(&now)? - of(then?)?) / of(then?)?);
            [change(|one| one.flow), change(|one| one.speed)]
        });
        Observation { changes, ..now }
    }

    fn long_windows(self, flows: impl Iterator<Item = Observation>) -> Vec<Observation> {
        let mut windows = BTreeMap::<i64, Vec<Observation>>::new();
        for flow in flows {
            let (first, last) = (second(flow.time_ms), second(flow.time_ms) + self.window_s);
            for slide in first.div_euclid(self.slide_s) + 1..=last.div_euclid(self.slide_s) {
                windows
                    .entry(slide * self.slide_s * 1000)
                    .or_default()
                    .push(Observation { lanes: 1, ..flow });
            }
        }
        windows.into_iter().map(|(due_ms, flows)| Observation { due_ms, ..combined(&flows) }).collect()
    }
}

/// The runs of lanes that share both their second and their nearest second.
fn groups(lanes: &[Observation]) -> impl Iterator<Item = &[Observation]> {
    lanes.chunk_by(|a, b| second(a.time_ms) == second(b.time_ms) && rounded(a.time_ms) == rounded(b.time_ms))
}

fn tumble(lanes: &[Observation]) -> Vec<Observation> {
    groups(lanes)
        .map(|group| Observation { due_ms: second_end_ms(group[0].time_ms), ..combined(group) })
        .collect()
}

fn tumble_early(lanes: &[Observation]) -> Vec<Observation> {
    let declared = groups(lanes).filter(|group| group[0].lanes_declared > 0);
    declared.flat_map(|group| group.chunks_exact(group[0].lanes_declared)).map(combined).collect()
}

/// Single lanes as one observation. There is at least one.
fn combined(lanes: &[Observation]) -> Observation {
    Observation {
        time_ms: lanes.iter().map(|lane| lane.time_ms).max().unwrap_or_default(),
        lanes: lanes.len(),
        flow: lanes.iter().map(|lane| lane.flow).sum(),
        speed: lanes.iter().map(|lane| lane.speed).sum::<Option<f64>>().map(|sum| sum / lanes.len() as f64),
        ..lanes[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Time, lanes, flow, speed, and the changes of flow and speed over both lookbacks.
    type Row = (i64, usize, Option<f64>, Option<f64>, [[Option<f64>; 2]; 2]);
    const NO_CHANGES: [[Option<f64>; 2]; 2] = [[None; 2]; 2];

    /// Two lanes over three seconds. The last speed rounds to the next second, so the interval join leaves it out.
    fn run(stage: Stage, has_tumbling_join: bool) -> Vec<Row> {
        let values = [[600.0, 100.0, 200.0, 60.0], [700.0, 110.0, 300.0, 90.0], [400.0, 50.0, 100.0, 70.0]];
        let reading = |(second, place): (usize, usize)| Reading {
            time_ms: if (second, place) == (2, 3) {
                12_600
            } else {
                (10_010 + 1000 * second + 10 * place) as i64
            },
            lane: format!("lane{}", 1 + place / 2),
            flow: (place % 2 == 0).then_some(values[second][place]),
            speed: (place % 2 == 1).then_some(values[second][place]),
            num_lanes: 2.0,
        };
        let job = Job { stage, has_tumbling_join, lookbacks_s: [1, 2], window_s: 2, slide_s: 1 };
        let outputs = job.run(&iproduct!(0..3, 0..4).map(reading).collect_vec());
        outputs.iter().map(|one| (one.time_ms, one.lanes, one.flow, one.speed, one.changes)).collect()
    }

    #[test]
    fn the_stages_give_the_rows_of_a_worked_example() {
        let sliding = [
            (10_040, 2, Some(800.0), Some(80.0), NO_CHANGES),
            (11_040, 2, Some(1000.0), Some(100.0), [[Some(0.25), Some(0.25)], [None, None]]),
            (12_020, 1, Some(400.0), Some(50.0), [[Some(-0.6), Some(-0.5)], [Some(-0.5), Some(-0.375)]]),
        ];
        let tumbling = sliding.map(|row| (row.0, row.1, row.2, row.3, NO_CHANGES));
        assert_eq!((run(Stage::Parse, false).len(), run(Stage::Join, false).len()), (12, 5));
        assert_eq!(run(Stage::Join, true).len(), 6);
        assert_eq!(run(Stage::Tumbling, false), tumbling);
        assert_eq!(run(Stage::Sliding, false), sliding);
        assert_eq!(run(Stage::EarlyTumbling, false), tumbling[..2]);
        assert_eq!(run(Stage::EarlySliding, false), sliding[..2]);
        let long = [(10_030, 2, 800.0), (11_030, 4, 1800.0), (12_030, 4, 1500.0), (12_030, 2, 500.0)];
        assert_eq!(
            run(Stage::Incremental, false),
            long.map(|row| (row.0, row.1, Some(row.2), None, NO_CHANGES))
        );
    }
}
