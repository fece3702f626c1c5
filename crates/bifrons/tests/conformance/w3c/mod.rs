//! The W3C's tests of SPARQL 1.0 and 1.1 queries, and of the result formats.

mod files;

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bifrons_oracle::{Order, compare};
use libtest_mimic::Trial;
use spargebra::algebra::GraphPattern;
use url::Url;

use self::files::{Node, extension, graph_results, local_name, parse_results, path, read_graph};
use crate::engine::Files;
use crate::trial;

const MANIFESTS: [&str; 4] = [
    "sparql10/manifest.ttl",
    "sparql10/sort/extended-manifest.ttl",
    "sparql11/manifest-sparql11-query.ttl",
    "sparql11/manifest-sparql11-results.ttl",
];

/// Tests that the engine does not pass, and why. None may be an approved one.
const SKIPPED: &[(&str, &str)] = &[(
    "sparql10/sort/dawg-sort-11",
    "it sorts a plain string apart from the same xsd:string, and since RDF 1.1 they are one term",
)];

pub fn trials(folder: &Path) -> Result<Vec<Trial>> {
    let root =
        Url::from_directory_path(folder.join("sparql")).map_err(|()| anyhow!("the path is not absolute"))?;
    let mut pending: Vec<String> = MANIFESTS.iter().map(|manifest| format!("{root}{manifest}")).collect();
    let mut trials = Vec::new();
    while let Some(iri) = pending.pop() {
        let graph = read_graph(&iri)?;
        let manifest =
            Node::of_class(&graph, "http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#", "Manifest");
        let manifest = manifest.with_context(|| format!("{iri} is no manifest"))?;
        pending.extend(manifest.list("include").iter().map(|included| included.text().to_owned()));
        let (group, _) = iri.trim_start_matches(root.as_str()).rsplit_once('/').unwrap_or_default();
        for entry in manifest.list("entries") {
            let name = format!("{group}/{}", local_name(entry.text()));
            let test = Test::read(entry).with_context(|| name.clone())?;
            let reason = SKIPPED.iter().find(|(skipped, _)| *skipped == name).map(|(_, reason)| reason);
            let is_approved =
                entry.get("approval").is_some_and(|approval| local_name(approval.text()) == "Approved");
            ensure!(reason.is_none() || !is_approved, "{name} is approved, and so cannot be skipped");
            let label = reason.map_or(format!("w3c::{name}"), |reason| format!("w3c::{name} ({reason})"));
            trials.push(trial(label, move || test.run()).with_ignored_flag(reason.is_some()));
        }
    }
    Ok(trials)
}

/// A manifest's entry. Its files are given by their IRIs.
struct Test {
    class: String,
    query: String,
    default_graphs: Vec<String>,
    named_graphs: Vec<String>,
    result: Option<String>,
    /// `REDUCED` may keep any number of a row's repeats.
    ignores_repeats: bool,
}

impl Test {
    fn read(entry: Node) -> Result<Self> {
        let action = entry.get("action").context("no action")?;
        let iris =
            |node: Node, name| node.all(name).iter().map(|file| file.text().to_owned()).collect::<Vec<_>>();
        Ok(Self {
            class: local_name(entry.get("type").context("no type")?.text()).to_owned(),
            query: action.get("query").unwrap_or(action).text().to_owned(),
            default_graphs: iris(action, "data"),
            named_graphs: iris(action, "graphData"),
            result: iris(entry, "result").pop(),
            ignores_repeats: entry.get("resultCardinality").is_some(),
        })
    }

    fn run(self) -> Result<()> {
        let text = fs::read_to_string(path(&self.query)?)?;
        let parsed = bifrons_janusql::parse(&text, Some(&self.query));
        match self.class.as_str() {
            "PositiveSyntaxTest" | "PositiveSyntaxTest11" => _ = parsed?,
            "NegativeSyntaxTest" | "NegativeSyntaxTest11" => ensure!(parsed.is_err(), "accepted:\n{text}"),
            "QueryEvaluationTest" | "CSVResultFormatTest" => {
                self.evaluate(&text, &parsed?).map_err(|error| anyhow!("{error:#}\n{text}"))?;
            }
            other => bail!("unknown kind of test: {other}"),
        }
        Ok(())
    }

    /// Has the engine write its answer in the format of the expected one, if that is a result format.
    fn evaluate(&self, text: &str, query: &bifrons_janusql::Query) -> Result<()> {
        let from = query
            .sparql
            .dataset()
            .into_iter()
            .flat_map(|from| from.default.iter().chain(from.named.iter().flatten()));
        let named: HashSet<_> =
            self.named_graphs.iter().map(String::as_str).chain(from.map(|name| name.as_str())).collect();
        let mut files = Files { base_iri: Some(self.query.clone()), ..Files::default() };
        for iri in &self.default_graphs {
            files.graphs.push((None, path(iri)?));
        }
        for iri in named {
            files.graphs.push((Some(iri.to_owned()), path(iri)?));
        }
        let result = self.result.as_deref().context("no result")?;
        let (mut expected, mut actual) = match extension(result) {
            "ttl" | "rdf" => (graph_results(&read_graph(result)?), files.table(text)?),
            format => (
                parse_results(format, &fs::read(path(result)?)?)?,
                parse_results(format, &files.write(text, format)?)?,
            ),
        };
        if self.ignores_repeats {
            for table in [&mut expected, &mut actual] {
                let mut seen = HashSet::new();
                table.rows.retain(|row| seen.insert(row.clone()));
            }
        }
        let is_select = matches!(query.sparql, spargebra::Query::Select { .. });
        compare(&expected, &actual, if is_select { order(query.pattern()) } else { Order::Any })
    }
}

fn order(pattern: &GraphPattern) -> Order {
    use GraphPattern::{Distinct, OrderBy, Project, Reduced, Slice};
    match pattern {
        Slice { inner, .. } | Distinct { inner } | Reduced { inner } => order(inner),
        Project { inner, .. } if matches!(**inner, OrderBy { .. }) => Order::Same,
        _ => Order::Any,
    }
}
