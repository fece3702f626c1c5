//! Prometheus's remote write 1.0 and remote read: Protocol Buffers in a Snappy block.
//!
//! The outer messages are walked in place, so that a sample of a known series costs no allocation.

use std::ops::RangeInclusive;

use bifrons_log::{Error, Result};
use bifrons_time::RANGE_MS;
use prost::Message;

use crate::labels::{Label, Labels, NAME};
use crate::metadata::Metadata;
use crate::writer::Writer;

/// The names of the values of `MetricMetadata.MetricType`.
const KINDS: [&str; 8] =
    ["unknown", "counter", "gauge", "histogram", "gaugehistogram", "summary", "info", "stateset"];

/// What a message held beside the samples that were added.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    /// The samples of native histograms.
    pub native_histograms: u64,
    /// The samples with labels or times that are not valid.
    pub invalid: u64,
    /// Names the first series with either, and the cause.
    pub first: Option<String>,
}

/// Whether a block says that it holds more than `bytes_max`.
pub fn exceeds(block: &[u8], bytes_max: usize) -> bool {
    snap::raw::decompress_len(block).is_ok_and(|bytes| bytes > bytes_max)
}

/// Undoes the compression of a message, unless that would give more than `bytes_max`.
pub fn decompress(block: &[u8], bytes_max: usize) -> Result<Vec<u8>> {
    let invalid = |error| Error::Invalid(format!("the body is not in Snappy's block format: {error}"));
    if exceeds(block, bytes_max) {
        return Err(Error::Invalid(format!("the body holds more than the limit of {} MiB", bytes_max >> 20)));
    }
    snap::raw::Decoder::new().decompress_vec(block).map_err(invalid)
}

/// The body of a remote read of the metrics whose names match `pattern`.
pub fn read_request(pattern: &str, times_ms: RangeInclusive<i64>) -> Result<Vec<u8>> {
    const MATCHES: i32 = 2;
    let matchers = vec![wire::Matcher { operator: MATCHES, name: NAME.into(), value: pattern.into() }];
    let query = wire::Query { start_ms: *times_ms.start(), end_ms: *times_ms.end(), matchers };
    let request = wire::ReadRequest { queries: vec![query] }.encode_to_vec();
    snap::raw::Encoder::new().compress_vec(&request).map_err(|error| Error::Internal(error.to_string()))
}

impl Writer {
    /// Adds the samples and metadata of a decompressed `WriteRequest`, or none if it is malformed.
    pub fn add_write_request(&mut self, message: &[u8]) -> Result<LeftOut> {
        let mut left_out = LeftOut::default();
        let outcome = self.add_list(message, &mut left_out);
        self.conclude(outcome, left_out)
    }

    /// The same for a `ReadResponse`, whose samples are kept whichever replica they are from.
    pub fn add_read_response(&mut self, message: &[u8]) -> Result<LeftOut> {
        let mut left_out = LeftOut::default();
        let outcome = fields(
            message,
            |tag, result, _| if tag == 1 { self.add_list(result, &mut left_out) } else { Some(()) },
        );
        self.exempt_from_election();
        self.conclude(outcome, left_out)
    }

    fn conclude(&mut self, outcome: Option<()>, left_out: LeftOut) -> Result<LeftOut> {
        outcome.map(|()| left_out).ok_or_else(|| {
            self.discard();
            Error::Invalid(
                "the body is not a Protocol Buffers message of Prometheus's remote protocol 1.0".into(),
            )
        })
    }

    /// Reads a `WriteRequest` or a `QueryResult`.
    fn add_list(&mut self, message: &[u8], left_out: &mut LeftOut) -> Option<()> {
        fields(message, |tag, content, _| match tag {
            1 => self.add_series(content, left_out),
            3 => {
                let wire::Metadata { kind, name, help, unit } = Message::decode(content).ok()?;
                let kind = (*KINDS.get(kind as usize).unwrap_or(&KINDS[0])).to_owned();
                self.describe(Metadata { name, kind, help, unit });
                Some(())
            }
            // Only the second version of the protocol has these, and ignoring them would lose its samples.
            4 | 5 => None,
            _ => Some(()),
        })
    }

    /// Reads a `TimeSeries`. Exemplars are ignored.
    fn add_series(&mut self, message: &[u8], left_out: &mut LeftOut) -> Option<()> {
        let (mut labels_end, mut first_sample, mut histograms, mut start) = (0, None, 0, 0);
        fields(message, |tag, _, end| {
            match tag {
                1 => labels_end = end,
                2 => first_sample = first_sample.or(Some(start)),
                4 => histograms += 1,
                _ => {}
            }
            start = end;
            Some(())
        })?;
        let spelling = &message[..labels_end];
        let mut blame = |cause: &str| {
            let series = || labels(spelling).map_or_else(|_| "a series".into(), |labels| labels.to_string());
            left_out.first.get_or_insert_with(|| format!("{:.200}: {cause}", series()));
        };
        if histograms > 0 {
            left_out.native_histograms += histograms;
            blame("native histograms are not supported");
        }
        let Some(first_sample) = first_sample else { return Some(()) };
        let sender = self.spelled(spelling, || labels(spelling));
        fields(&message[first_sample..], |tag, content, _| {
            if tag == 2 {
                let wire::Sample { value, time_ms } = Message::decode(content).ok()?;
                match &sender {
                    Ok(sender) if RANGE_MS.contains(&time_ms) => self.push(*sender, time_ms, value),
                    refused => {
                        left_out.invalid += 1;
                        blame(
                            refused
                                .as_ref()
                                .err()
                                .map_or("a time is outside the years 1 to 9999", |cause| cause),
                        );
                    }
                }
            }
            Some(())
        })
    }
}

fn labels(spelling: &[u8]) -> Result<Labels, String> {
    let mut labels = Vec::new();
    let outcome = fields(spelling, |tag, content, _| {
        if tag == 1 {
            let mut texts = ["", ""];
            fields(content, |tag, text, _| {
                if let 1 | 2 = tag {
                    texts[tag - 1] = str::from_utf8(text).ok()?;
                }
                Some(())
            })?;
            labels.push(Label::new(texts[0], texts[1]));
        }
        Some(())
    });
    outcome.map(|()| labels.into_iter().collect()).ok_or_else(|| "a label is not UTF-8 text".into())
}

/// Calls `visit` with the tag and content of each field that has a length, and with the place of its end. `None`
/// means that the message is malformed.
#[inline]
fn fields<'a>(message: &'a [u8], mut visit: impl FnMut(usize, &'a [u8], usize) -> Option<()>) -> Option<()> {
    let varint = |rest: &mut &[u8]| match **rest {
        [byte, ..] if byte < 0x80 => rest.split_off_first().map(|_| usize::from(byte)),
        _ => prost::decode_length_delimiter(rest).ok(),
    };
    let mut rest = message;
    while !rest.is_empty() {
        let key = varint(&mut rest)?;
        match key & 7 {
            0 => _ = varint(&mut rest)?,
            1 => _ = rest.split_off(..8)?,
            2 => {
                let length = varint(&mut rest)?;
                visit(key >> 3, rest.split_off(..length)?, message.len() - rest.len())?;
            }
            5 => _ = rest.split_off(..4)?,
            _ => return None,
        }
    }
    Some(())
}

/// The small messages of the package `prometheus`.
mod wire {
    use prost::Message;

    #[derive(Message)]
    pub struct Sample {
        #[prost(double, tag = 1)]
        pub value: f64,
        #[prost(int64, tag = 2)]
        pub time_ms: i64,
    }

    #[derive(Message)]
    pub struct Metadata {
        #[prost(uint32, tag = 1)]
        pub kind: u32,
        #[prost(string, tag = 2)]
        pub name: String,
        #[prost(string, tag = 4)]
        pub help: String,
        #[prost(string, tag = 5)]
        pub unit: String,
    }

    #[derive(Message)]
    pub struct ReadRequest {
        #[prost(message, repeated, tag = 1)]
        pub queries: Vec<Query>,
    }

    #[derive(Message)]
    pub struct Query {
        #[prost(int64, tag = 1)]
        pub start_ms: i64,
        #[prost(int64, tag = 2)]
        pub end_ms: i64,
        #[prost(message, repeated, tag = 3)]
        pub matchers: Vec<Matcher>,
    }

    #[derive(Message)]
    pub struct Matcher {
        #[prost(int32, tag = 1)]
        pub operator: i32,
        #[prost(string, tag = 2)]
        pub name: String,
        #[prost(string, tag = 3)]
        pub value: String,
    }
}
