//! Turns the messages for one stream into its next append. It knows no protocol.
//!
//! A message becomes events whole, or else a reject, so that no message can make the store refuse its neighbours.
//! That can still happen if another source changes the stream's columns meanwhile. The source then decodes the same
//! messages again, after [`Decoder::catch_up`].

use bifrons::StreamKind;
use bifrons::input::{
    Envelope, InputFormat, QuadBuilder, ReadError, ReadOptions, TableBuilder, Timing, time_predicate,
};
use bifrons::live::{Append, Live, Reject};
use bifrons::oxrdf::NamedNode;

use crate::error::{Result, invalid};

const MESSAGE_BYTES_MAX: u64 = 16 << 20;

/// What a source says about its messages. The stream's settings say the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    format: Option<InputFormat>,
    time: Option<Time>,
    /// What a message is if nothing tells: JSON, or else event lines.
    expects_json: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Time {
    Column(String),
    Predicate(NamedNode),
}

impl Reading {
    pub fn new(format: Option<&str>, time: Option<&str>, expects_json: bool) -> Result<Self> {
        let format: Option<InputFormat> = format.map(str::parse).transpose()?;
        if format == Some(InputFormat::Parquet) {
            return Err(invalid!("Parquet is a format of files, not of messages"));
        }
        let time = match time {
            Some(column) if format.map_or(expects_json, InputFormat::is_table) => {
                Some(Time::Column(column.into()))
            }
            predicate => predicate.map(time_predicate).transpose()?.map(Time::Predicate),
        };
        Ok(Self { format, time, expects_json })
    }
}

pub(crate) struct Decoder {
    live: Live,
    stream: String,
    /// The stream's own format and options.
    format: Option<InputFormat>,
    options: ReadOptions,
    predicate: Option<NamedNode>,
    /// Whether the stream holds rows, once that is settled.
    is_table: Option<bool>,
    quads: QuadBuilder,
    table: Option<TableBuilder>,
    rejects: Vec<Reject>,
}

impl Decoder {
    pub fn new(live: &Live, stream: &str) -> Result<Self> {
        let (format, options, predicate, is_table, quads, table, rejects) = Default::default();
        let (live, stream) = (live.clone(), stream.to_owned());
        let mut decoder = Self { live, stream, format, options, predicate, is_table, quads, table, rejects };
        decoder.catch_up().map(|()| decoder)
    }

    /// Learns what the stream holds by now. Call it between batches.
    pub fn catch_up(&mut self) -> Result<()> {
        // The scope counts up from a random start, so that no two messages share a blank node.
        let given = ReadOptions {
            blank_scope: fastrand::u128(..),
            bytes_max: Some(MESSAGE_BYTES_MAX),
            ..Default::default()
        };
        let decoding = self.live.store().decoding(&self.stream, given)?;
        (self.format, self.options) = (decoding.format, decoding.options);
        self.predicate = self.options.table.time.as_deref().and_then(|name| time_predicate(name).ok());
        self.is_table = match self.live.stream(&self.stream).ok().and_then(|stream| stream.kind) {
            None => None,
            Some(StreamKind::Rdf) => Some(false),
            Some(StreamKind::Table) => Some(true),
            Some(_) => return Err(invalid!("the stream \"{}\" takes neither rows nor RDF", self.stream)),
        };
        if let Some((table, schema)) = self.table.as_mut().zip(self.options.table.schema.as_ref()) {
            table.adopt(schema);
        }
        Ok(())
    }

    /// Takes a message and counts its events, or else keeps it as a reject and gives `None`.
    pub fn add(
        &mut self,
        payload: &[u8],
        content_type: Option<&str>,
        envelope: &Envelope<'_>,
        reading: &Reading,
    ) -> Option<u64> {
        let format = self.format(content_type, reading);
        let outcome = self.check_kind(format).and_then(|()| match format.is_table() {
            true => table(&mut self.table, &self.options, reading)?.add(payload, format, envelope),
            false => self.add_quads(payload, format, envelope, reading),
        });
        match outcome {
            Ok(events) => {
                self.is_table = Some(format.is_table());
                Some(events)
            }
            Err(error) => {
                self.rejects.push(reject(payload, envelope, &error));
                None
            }
        }
    }

    /// Takes whole lines, each of which is a message.
    pub fn add_lines(&mut self, lines: &[u8], envelope: &Envelope<'_>, reading: &Reading) {
        let format = self.format(None, reading);
        let is_taken = self.check_kind(format).is_ok()
            && match format {
                InputFormat::EventLines => self.add_quads(lines, format, envelope, reading).is_ok(),
                _ if format.is_table() => table(&mut self.table, &self.options, reading).is_ok_and(|table| {
                    table.add_lines(lines, format, envelope, |line, error| {
                        self.rejects.push(reject(line, envelope, &error));
                    });
                    true
                }),
                _ => false,
            };
        if !is_taken {
            for line in
                lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
            {
                self.add(line, None, envelope, reading);
            }
        }
    }

    /// Keeps something that the source itself could not make a message of.
    pub fn reject(&mut self, bytes: &[u8], reason: String) {
        self.rejects.push(Reject { bytes: bytes.to_vec(), reason });
    }

    /// Hands over all that it has.
    pub fn finish(&mut self) -> Append {
        let rows = self.table.as_mut().filter(|table| !table.is_empty()).map(TableBuilder::finish);
        let batches = rows.into_iter().chain((!self.quads.is_empty()).then(|| self.quads.finish())).collect();
        Append { rejects: std::mem::take(&mut self.rejects), ..Append::new(&self.stream, batches) }
    }

    fn format(&self, content_type: Option<&str>, reading: &Reading) -> InputFormat {
        let stated = reading.format.or(self.format).or_else(|| InputFormat::from_media_type(content_type?));
        let is_json = self.is_table.unwrap_or(reading.expects_json || !self.options.table.columns.is_empty());
        stated.unwrap_or(if is_json { InputFormat::Json } else { InputFormat::EventLines })
    }

    fn check_kind(&self, format: InputFormat) -> Result<(), ReadError> {
        match self.is_table {
            Some(is_table) if is_table != format.is_table() => {
                let kind = if is_table { "rows" } else { "RDF" };
                Err(ReadError::Usage(format!("the message is {format}, and the stream holds {kind}")))
            }
            _ => Ok(()),
        }
    }

    fn add_quads(
        &mut self,
        payload: &[u8],
        format: InputFormat,
        envelope: &Envelope<'_>,
        reading: &Reading,
    ) -> Result<u64, ReadError> {
        self.options.blank_scope = self.options.blank_scope.wrapping_add(1);
        self.options.timing = match (&reading.time, &self.predicate) {
            (Some(Time::Predicate(predicate)), _) | (_, Some(predicate)) => {
                Timing::Predicate(predicate.clone())
            }
            _ => Timing::Clock(envelope.timestamp_ms.unwrap_or(envelope.arrival_ms)),
        };

        Ok(self.quads.add(payload, format, &self.options)?.events)
    }
}

/// The builder of rows, which is made for the first message that needs one.
fn table<'a>(
    builder: &'a mut Option<TableBuilder>,
    options: &ReadOptions,
    reading: &Reading,
) -> Result<&'a mut TableBuilder, ReadError> {
    match builder {
        Some(builder) => Ok(builder),
        None => {
            let mut options = options.clone();
            if let Some(Time::Column(column)) = &reading.time {
                options.table.time = Some(column.clone());
            }
            Ok(builder.insert(TableBuilder::new(&options)?))
        }
    }
}

fn reject(payload: &[u8], envelope: &Envelope<'_>, error: &ReadError) -> Reject {
    let reason = match (envelope.topic, envelope.partition.zip(envelope.offset)) {
        (Some(topic), Some((partition, offset))) => {
            format!("topic {topic}, partition {partition}, offset {offset}: {error}")
        }
        (Some(topic), None) => format!("topic {topic}: {error}"),
        (None, _) => error.to_string(),
    };
    Reject { bytes: payload.to_vec(), reason }
}
