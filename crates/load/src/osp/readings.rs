//! What the generator plays: the readings of some minutes, from an NDW file or made up.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde_json::{Map, Value, json};

use super::Quantity;
use crate::{Error, Result};

/// The lanes of each made-up location: 19 at 12, as in OSPBench's sample.
const LANES: [u32; 12] = [1, 2, 2, 1, 3, 1, 2, 1, 2, 1, 2, 1];
const MINUTES: u32 = 10;

/// The readings of each source minute, in order of time.
#[derive(Clone, Debug)]
pub struct Readings(Vec<Vec<Reading>>);

#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub quantity: Quantity,
    /// The measurement ID.
    pub location: String,
    /// The message, before and after the text of its timestamp.
    pub around_time: [String; 2],
}

impl Readings {
    /// Ten minutes of seeded readings, with the shape and the ranges of OSPBench's sample.
    pub fn synthetic() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut minute = |_| {
            let mut readings = Vec::new();
            for (place, lanes) in (0..).zip(LANES) {
                let location = format!("au/1/5/u/g/h/0/m/k/h/9/n/SYNTH_MONIBAS_{place:04}hrr1558ra_1");
                let (lat, long) = (f64::from(51_400 + place) / 1e3, f64::from(5_400 + place) / 1e3);
                for lane in 1..=lanes {
                    let flow =
                        json!({ "lat": lat, "long": long, "flow": 60 * random.u32(5..=40), "period": 60 });
                    let speed = json!({ "lat": lat, "long": long, "speed": f64::from(random.u32(7300..=12_600)) / 100.0 });
                    for mut body in [flow, speed] {
                        (body["accuracy"], body["timestamp"], body["num_lanes"]) =
                            (json!(100), json!(""), json!(lanes));
                        let line = format!("{location}/lane{lane}= {body}");
                        readings.push(Reading::parse(&line).expect("the line has the form of a file's").1);
                    }
                }
            }
            readings
        };
        Self((0..MINUTES).map(&mut minute).collect())
    }

    /// Reads lines of `<measurement ID>/<lane>= <JSON>`, from a plain file or one that ends in `.gz`.
    pub fn read(path: &Path) -> Result<Self> {
        let failure = |reason: String| Error::File { path: path.to_owned(), reason };
        let read = || {
            let file = std::fs::File::open(path)?;
            let is_gzip = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
            std::io::read_to_string(if is_gzip {
                Box::new(MultiGzDecoder::new(file)) as Box<dyn Read>
            } else {
                Box::new(file)
            })
        };
        let text = read().map_err(|error| failure(error.to_string()))?;
        let mut minutes = BTreeMap::<String, Vec<Reading>>::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            if !line.trim().is_empty() {
                let (time, reading) =
                    Reading::parse(line).map_err(|reason| failure(format!("line {number}: {reason}")))?;
                minutes.entry(time).or_default().push(reading);
            }
        }
        if minutes.is_empty() {
            return Err(failure("there are no readings".into()));
        }
        Ok(Self(minutes.into_values().collect()))
    }

    /// The minute that is played in a second of the run. After the last comes the first again.
    pub(super) fn played_in(&self, second: u64) -> &[Reading] {
        &self.0[(second % self.0.len() as u64) as usize]
    }
}

impl Reading {
    /// A line's source time, and its reading with the lane moved into the message.
    fn parse(line: &str) -> Result<(String, Self), String> {
        let form = "a line is `<measurement ID>/lane<n>= <JSON>`";
        let (name, body) = line.split_once('=').ok_or(form)?;
        let (location, lane) = name.trim().rsplit_once("/lane").ok_or(form)?;
        let mut body: Map<String, Value> =
            serde_json::from_str(body).map_err(|error| format!("{form}: {error}"))?;
        let quantity = match ["flow", "speed"].map(|name| body.get(name).is_some_and(Value::is_number)) {
            [true, false] => Quantity::Flow,
            [false, true] => Quantity::Speed,
            _ => return Err("a reading has a number in either `flow` or `speed`".into()),
        };
        let Some(Value::String(time)) = body.insert("timestamp".into(), json!("")) else {
            return Err("a reading has a text in `timestamp`".into());
        };
        let fields = Value::Object(body).to_string();
        let (before, after) = fields[1..].split_once(r#""timestamp":""#).expect("the field was just set");
        let before = format!(r#"{{"internalId": {}, {before}"timestamp":""#, json!(format!("lane{lane}")));
        Ok((time, Self { quantity, location: location.to_owned(), around_time: [before, after.to_owned()] }))
    }
}
