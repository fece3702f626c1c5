//! [CityBench](https://github.com/CityBench/Benchmark): its rows as events, and its RSP-QL queries mended.
//!
//! CityBench replays one row of each stream per second and stamps it with the clock, which is what
//! its windows of three seconds assume. So here row `n` of every stream has the time `n` seconds.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use oxrdf::vocab::rdf;
use oxrdf::{BlankNode, GraphName, Literal, NamedNode, NamedOrBlankNode, Quad, Term, Triple};
use oxttl::TurtleParser;

use crate::data::Event;

const SERVICES: &str = "http://www.insight-centre.org/dataset/SampleEventService#";
const CITY: &str = "http://www.insight-centre.org/citytraffic#";
const SSN: &str = "http://purl.oclc.org/NET/ssnx/ssn#";
const HAS_VALUE: &str = "http://purl.oclc.org/NET/sao/hasValue";
const USER_CONTEXT: &str = "http://iot.ee.surrey.ac.uk/citypulse/datasets/aarhusculturalevents/\
    culturalEvents_aarhus#context_do63jk2t8c3bjkfb119ojgkhs7";

/// The names of the RSP-QL queries.
pub const QUERIES: [&str; 11] = ["q1", "q2", "q3", "q4", "q5", "q6", "q7", "q8", "q10", "q11", "q12"];

/// The names that the queries give to static graphs, and their files.
pub const GRAPHS: [(&str, &str); 3] = [
    ("http://citybench/SensorRepository.rdf", "SensorRepository.n3.gz"),
    ("http://citybench/AarhusCulturalEvents.rdf", "AarhusCulturalEvents.n3"),
    ("http://citybench/AarhusLibraryEvents.rdf", "AarhusLibraryEvents.n3.gz"),
];

/// As published, most queries are invalid or can match nothing. These are the edits that make each ask
/// what its C-SPARQL original does: a query, a text that it holds with white space collapsed, and the new text.
const MENDS: &[(&str, &str, &str)] = &[
    // The mapping has `sao:hasValue`.
    ("q1", "ssn:hasValue", "<http://purl.oclc.org/NET/sao/hasValue>"),
    ("q2", "ssn:hasValue", "<http://purl.oclc.org/NET/sao/hasValue>"),
    ("q3", "ssn:hasValue", "<http://purl.oclc.org/NET/sao/hasValue>"),
    // It selects variables that it never binds.
    ("q3", "?obId3 ?v1 ?v3 (((?v1+?v3)", "?obId2 ?v1 ?v2 (((?v1+?v2)"),
    // These two have each other's stream, and a filter inside the block, where static variables are unbound.
    ("q4", "ON ses:AarhusTrafficData158505", "ON ses:UserLocationService"),
    ("q4", "FILTER", "} FILTER"),
    ("q4", "< 0.1) }", "< 0.1)"),
    ("q5", "ON ses:UserLocationService", "ON ses:AarhusTrafficData158505"),
    ("q5", "FILTER", "} FILTER"),
    ("q5", "< 0.1) }", "< 0.1)"),
    // It has another query's projection, seeks cultural events in the stream, and misnames two predicates.
    ("q5", "?obId1 ?obId3 ?v1 ?v3 (((?v1+?v3)/2) as ?avgCongest)", "?evtId ?title ?obId2 ?lat2 ?lon2"),
    ("q5", "WINDOW <w1> { ?evtId", "?evtId"),
    ("q5", "?obId2 a ssn:Observation", "WINDOW <w1> { ?obId2 a ssn:Observation"),
    ("q5", "ct:hasLatitude ?lat2 ; ct:hasLongitude", "ct:hasStartLatitude ?lat2 ; ct:hasStartLongitude"),
    // No property has this name.
    ("q6", "ses:observedProperty", "?p1"),
    // It wants one observation in two streams.
    ("q7", "<w2> { ?obId1", "<w2> { ?obId2"),
    // It selects a variable that it does not group by.
    ("q12", "GROUP BY ?service", "GROUP BY ?service ?p"),
    // It wants over three readings from a window that holds three.
    ("q12", "> 3", ">= 3"),
];

type Row = HashMap<String, String>;

/// A copy of CityBench's repository, with RSP4J's queries in `rspql_query/` and gzipped streams.
pub struct CityBench {
    folder: PathBuf,
    /// The triples of [`GRAPHS`], in that order.
    pub graphs: Vec<Vec<Triple>>,
    /// Each road segment's length in metres.
    distances: HashMap<String, f64>,
}

impl CityBench {
    /// Reads the static data.
    pub fn open(folder: &Path) -> Result<Self> {
        let graphs = GRAPHS.iter().map(|(_, file)| {
            let text = read(&folder.join("dataset").join(file))?;
            Ok(TurtleParser::new().for_slice(&text).collect::<Result<_, _>>()?)
        });
        let segments = rows(&read(&folder.join("dataset/MetaData/trafficMetaData.csv"))?, usize::MAX)?;
        let distance =
            |row: &Row| Some((row.get("REPORT_ID")?.clone(), row.get("DISTANCE_IN_METERS")?.parse().ok()?));
        Ok(Self {
            folder: folder.to_owned(),
            graphs: graphs.collect::<Result<_>>()?,
            distances: segments.iter().filter_map(distance).collect(),
        })
    }

    /// One of the [`QUERIES`], mended.
    pub fn query(&self, name: &str) -> Result<String> {
        let published = fs::read_to_string(self.folder.join(format!("rspql_query/{name}.rspql")))?;
        let words = published
            .lines()
            .flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')));
        let mut text = words.collect::<Vec<_>>().join(" ");
        for (_, flaw, mended) in MENDS.iter().filter(|(query, ..)| *query == name) {
            ensure!(text.contains(flaw), "{name} does not hold `{flaw}`");
            text = text.replace(flaw, mended);
        }
        Ok(["PREFIX", "REGISTER", "SELECT", "FROM", "WHERE"]
            .iter()
            .fold(text, |text, keyword| text.replace(&format!(" {keyword} "), &format!("\n{keyword} ")))
            + "\n")
    }

    /// The streams that a query reads, by the names of their files.
    pub fn streams_of(query: &bifrons_janusql::Query) -> Vec<&str> {
        query.windows.iter().filter_map(|window| window.source.as_str().strip_prefix(SERVICES)).collect()
    }

    /// The events of a stream's first rows. A row is one observation for each property of its sensor.
    pub fn events(&self, stream: &str, rows_max: usize) -> Result<Vec<Event>> {
        let mut text = read(&self.folder.join(format!("streams/{stream}.stream.gz")))?;
        if stream == "UserLocationService" {
            text = format!("user,latitude,longitude\n{}", text.replace('|', ","));
        }
        let sensor = iri(SERVICES, stream);
        let properties = self.objects(&sensor, &iri(SSN, "observes")).filter_map(|property| {
            Some((
                property,
                self.objects(property, &rdf::TYPE.into())
                    .find_map(|class| class.as_str().strip_prefix(CITY))?,
            ))
        });
        let properties: Vec<_> = properties.collect();
        ensure!(!properties.is_empty(), "the sensor repository lists no property of {stream}");
        let mut events = Vec::new();
        for (index, row) in rows(&text, rows_max)?.iter().enumerate() {
            let mut add = |subject: NamedOrBlankNode, predicate, object: Term| {
                let quad = Quad::new(subject, predicate, object, GraphName::DefaultGraph);
                events.push(Event { time_ms: index as i64 * 1000, quad });
            };
            for &(property, class) in &properties {
                let observation = || iri(SERVICES, &format!("{stream}-Observation-{index}-{class}")).into();
                add(observation(), rdf::TYPE.into(), iri(SSN, "Observation").into());
                add(observation(), iri(SSN, "observedBy"), sensor.clone().into());
                add(observation(), iri(SSN, "observedProperty"), property.clone().into());
                if class == "Location" {
                    let place = BlankNode::new_unchecked(format!("location{index}"));
                    add(observation(), iri(SSN, "featureOfInterest"), iri(USER_CONTEXT, "").into());
                    add(observation(), iri(HAS_VALUE, ""), place.clone().into());
                    for (column, predicate) in [("latitude", "hasLatitude"), ("longitude", "hasLongitude")] {
                        let degrees = number(row, column).context("a location is no number")?;
                        add(place.clone().into(), iri(CITY, predicate), Literal::from(degrees).into());
                    }
                } else if let Some(value) = self.value(class, row) {
                    add(observation(), iri(HAS_VALUE, ""), value.into());
                }
            }
        }
        Ok(events)
    }

    /// None for an empty field, and for `MeasureTime`, which CityBench's own mapping misspells.
    fn value(&self, class: &str, row: &Row) -> Option<Literal> {
        let field = |column| number(row, column);
        let distance = || self.distances.get(row.get("REPORT_ID")?).copied();
        let ratio = |dividend: f64, divisor: f64| if divisor == 0.0 { -1.0 } else { dividend / divisor };
        let pollutants =
            ["ozone", "particullate_matter", "carbon_monoxide", "sulfure_dioxide", "nitrogen_dioxide"];
        Some(match class {
            "AvgSpeed" => field("avgSpeed")?.into(),
            "VehicleCount" => field("vehicleCount")?.into(),
            "EstimatedTime" => ratio(distance()?, field("avgSpeed")?).into(),
            "CongestionLevel" => ratio(field("vehicleCount")?, distance()?).into(),
            "Temperature" => field("tempm")?.into(),
            "WindSpeed" => field("wspdm")?.into(),
            "Humidity" => (field("hum")? as i64).into(),
            "ParkingVacancy" => ((field("totalspaces")? - field("vehiclecount")?) as i64).into(),
            "API" => (pollutants.into_iter().filter_map(field).reduce(f64::max)? as i64).into(),
            _ => return None,
        })
    }

    /// The IRIs that the sensor repository gives for a subject and a predicate.
    fn objects<'a>(
        &'a self,
        subject: &NamedNode,
        predicate: &NamedNode,
    ) -> impl Iterator<Item = &'a NamedNode> + use<'a> {
        let (subject, predicate) = (NamedOrBlankNode::from(subject.clone()), predicate.clone());
        self.graphs[0].iter().filter_map(move |triple| match &triple.object {
            Term::NamedNode(object) if triple.subject == subject && triple.predicate == predicate => {
                Some(object)
            }
            _ => None,
        })
    }
}

fn iri(namespace: &str, name: &str) -> NamedNode {
    NamedNode::new_unchecked(format!("{namespace}{name}"))
}

fn number(row: &Row, column: &str) -> Option<f64> {
    row.get(column)?.parse().ok()
}

fn read(path: &Path) -> Result<String> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let is_gzipped = path.extension().is_some_and(|extension| extension == "gz");
    let reader: Box<dyn Read> = if is_gzipped { Box::new(GzDecoder::new(file)) } else { Box::new(file) };
    Ok(std::io::read_to_string(reader)?)
}

fn rows(text: &str, rows_max: usize) -> Result<Vec<Row>> {
    Ok(csv::Reader::from_reader(text.as_bytes()).deserialize().take(rows_max).collect::<Result<_, _>>()?)
}
