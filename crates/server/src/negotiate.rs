//! Choosing the format of a result by the `Accept` header.

use axum::http::{HeaderMap, StatusCode, header};
use bifrons::output::OutputFormat;
use itertools::Itertools;

use crate::error::{Refusal, Result};
use crate::extract::essence;

/// The media ranges of a request with their weights, the best first. Among equals, wildcards come last.
pub fn accepted(headers: &HeaderMap) -> Vec<(String, f32)> {
    let weight = |range: &str| {
        let parameters = range.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
        let mut weights = parameters.filter(|(name, _)| name.trim().eq_ignore_ascii_case("q"));
        weights.next().and_then(|(_, weight)| weight.trim().parse().ok()).unwrap_or(1.0_f32)
    };
    let wildcards = |range: &str| range.matches('*').count();
    (headers.get_all(header::ACCEPT).iter())
        .flat_map(|value| value.to_str().unwrap_or_default().split(','))
        .map(|range| (essence(range), weight(range)))
        .filter(|(range, _)| !range.is_empty())
        .sorted_by(|one, other| other.1.total_cmp(&one.1).then(wildcards(&one.0).cmp(&wildcards(&other.0))))
        .collect()
}

/// The format that the client likes best. Where it does not care, the first that is offered.
pub fn choose(headers: &HeaderMap, offered: &[OutputFormat]) -> Result<OutputFormat> {
    let mut ranges = accepted(headers);
    if ranges.is_empty() {
        ranges.push(("*/*".into(), 1.0));
    }
    let offered = offered.iter().map(|format| (*format, essence(format.media_type()))).collect_vec();
    let is_refused = |offer: &str| ranges.iter().any(|(range, weight)| *weight <= 0.0 && range == offer);
    let chosen = (ranges.iter().filter(|(_, weight)| *weight > 0.0))
        .find_map(|(range, _)| offered.iter().find(|(_, offer)| covers(range, offer) && !is_refused(offer)));
    chosen.map(|(format, _)| *format).ok_or_else(|| {
        let types = offered.iter().map(|(_, offer)| offer).unique().join(", ");
        Refusal::new(StatusCode::NOT_ACCEPTABLE, format!("this result can be had as {types}"))
    })
}

fn covers(range: &str, offer: &str) -> bool {
    match range {
        "*/*" | "*" => true,
        "application/json" => offer.ends_with("+json"),
        "application/xml" | "text/xml" => offer.ends_with("+xml"),
        "application/jsonl" => offer == "application/x-ndjson",
        _ => range.strip_suffix('*').map_or(range == offer, |kind| offer.starts_with(kind)),
    }
}

#[cfg(test)]
mod tests {
    use OutputFormat::{SparqlCsv, SparqlJson, SparqlXml};

    use super::*;

    #[test]
    fn weights_then_precision_decide() {
        for (accept, expected) in [
            ("", Some(SparqlJson)),
            ("*/*", Some(SparqlJson)),
            ("*/*, TEXT/CSV", Some(SparqlCsv)),
            ("text/*", Some(SparqlCsv)),
            ("text/csv;q=0.5, application/sparql-results+xml; Q=0.9", Some(SparqlXml)),
            ("text/html, application/xml;q=0.9, */*;q=0.8", Some(SparqlXml)),
            ("application/sparql-results+json;q=0, */*", Some(SparqlXml)),
            ("image/png, */*;q=0", None),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, accept.parse().unwrap())]);
            assert_eq!(choose(&headers, &[SparqlJson, SparqlXml, SparqlCsv]).ok(), expected, "{accept}");
        }
    }
}
