//! Reads the suite's manifests and expected results. Every file is known by its `file:` IRI.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use bifrons_oracle::{Row, Table};
use oxrdf::vocab::rdf;
use oxrdf::{Graph, Literal, NamedNodeRef, NamedOrBlankNodeRef, Term, TermRef, Triple};
use oxrdfio::{RdfFormat, RdfParser};
use sparesults::{QueryResultsFormat, QueryResultsParser, SliceQueryResultsParserOutput};
use url::Url;

const RESULT_SET: &str = "http://www.w3.org/2001/sw/DataAccess/tests/result-set#";

pub fn path(iri: &str) -> Result<PathBuf> {
    Url::parse(iri)?.to_file_path().map_err(|()| anyhow!("{iri} is no file"))
}

pub fn extension(iri: &str) -> &str {
    iri.rsplit('.').next().unwrap_or_default()
}

pub fn read_graph(iri: &str) -> Result<Graph> {
    let parser = RdfParser::from_format(RdfFormat::from_extension(extension(iri)).context("not RDF")?)
        .with_base_iri(iri)?;
    parser.for_slice(&fs::read(path(iri)?)?).map(|quad| Ok(Triple::from(quad?))).collect()
}

/// A term, and the graph that describes it.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub graph: &'a Graph,
    pub term: TermRef<'a>,
}

impl<'a> Node<'a> {
    pub fn of_class(graph: &'a Graph, namespace: &str, name: &str) -> Option<Self> {
        let class = format!("{namespace}{name}");
        let subject = graph.subject_for_predicate_object(rdf::TYPE, NamedNodeRef::new_unchecked(&class))?;
        Some(Self { graph, term: subject.into() })
    }

    /// The objects of the predicate with this local name. The suite's vocabularies share none.
    pub fn all(self, name: &str) -> Vec<Self> {
        let subject: NamedOrBlankNodeRef = match self.term {
            TermRef::NamedNode(node) => node.into(),
            TermRef::BlankNode(node) => node.into(),
            TermRef::Literal(_) => return Vec::new(),
        };
        let triples = self
            .graph
            .triples_for_subject(subject)
            .filter(|triple| local_name(triple.predicate.as_str()) == name);
        triples.map(|triple| Self { term: triple.object, ..self }).collect()
    }

    pub fn get(self, name: &str) -> Option<Self> {
        self.all(name).pop()
    }

    /// The items of the list that is the object of a predicate.
    pub fn list(self, name: &str) -> Vec<Self> {
        std::iter::successors(self.get(name), |cell| cell.get("rest"))
            .filter_map(|cell| cell.get("first"))
            .collect()
    }

    /// An IRI, a label or a lexical form.
    pub fn text(self) -> &'a str {
        match self.term {
            TermRef::NamedNode(node) => node.as_str(),
            TermRef::BlankNode(node) => node.as_str(),
            TermRef::Literal(literal) => literal.value(),
        }
    }
}

pub fn local_name(iri: &str) -> &str {
    iri.rsplit('#').next().unwrap_or_default()
}

fn table(
    columns: impl IntoIterator<Item = impl ToString>,
    rows: impl IntoIterator<Item = Vec<Option<Term>>>,
) -> Table {
    Table {
        columns: columns.into_iter().map(|name| name.to_string()).collect(),
        rows: rows.into_iter().map(|cells| Row { instant_ms: None, cells }).collect(),
    }
}

/// Reads results in the format that a file extension names.
pub fn parse_results(extension: &str, bytes: &[u8]) -> Result<Table> {
    if extension == "csv" {
        return parse_csv(bytes);
    }
    let Some(format) = QueryResultsFormat::from_extension(extension) else {
        bail!("unknown format {extension}")
    };
    Ok(match QueryResultsParser::from_format(format).for_slice(bytes)? {
        SliceQueryResultsParserOutput::Boolean(result) => {
            table(["result"], [vec![Some(Literal::from(result).into())]])
        }
        SliceQueryResultsParserOutput::Solutions(solutions) => {
            let variables = solutions.variables().to_vec();
            let rows =
                solutions.map(|solution| Ok(solution?.values().to_vec())).collect::<Result<Vec<_>>>()?;
            table(variables.iter().map(|variable| variable.as_str()), rows)
        }
    })
}

/// CSV keeps only the text of each term, and the mark of a blank node.
fn parse_csv(bytes: &[u8]) -> Result<Table> {
    let mut reader = csv::Reader::from_reader(bytes);
    let cell = |text: &str| {
        if text.starts_with("_:") { text.parse().ok() } else { Some(Literal::from(text).into()) }
    };
    let rows =
        reader.records().map(|record| Ok(record?.iter().map(cell).collect())).collect::<Result<Vec<_>>>()?;
    Ok(table(reader.headers()?, rows))
}

/// A graph's triples, or the table that it describes in the result-set vocabulary.
pub fn graph_results(graph: &Graph) -> Table {
    let Some(results) = Node::of_class(graph, RESULT_SET, "ResultSet") else {
        let terms =
            graph.iter().map(|triple| [triple.subject.into(), triple.predicate.into(), triple.object]);
        return table(
            ["subject", "predicate", "object"],
            terms.map(|terms| terms.map(|term| Some(term.into_owned())).into()),
        );
    };
    if let Some(result) = results.get("boolean") {
        return table(["result"], [vec![Some(result.term.into_owned())]]);
    }
    let columns: Vec<_> = results.all("resultVariable").into_iter().map(Node::text).collect();
    let mut solutions = results.all("solution");
    solutions
        .sort_by_key(|solution| solution.get("index").and_then(|index| index.text().parse::<u32>().ok()));
    let cell = |solution: Node, column: &str| {
        let binding = solution
            .all("binding")
            .into_iter()
            .find(|binding| binding.get("variable").map(Node::text) == Some(column))?;
        Some(binding.get("value")?.term.into_owned())
    };
    table(
        &columns,
        solutions.into_iter().map(|solution| columns.iter().map(|column| cell(solution, column)).collect()),
    )
}
