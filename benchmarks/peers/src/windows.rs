//! rsp-rs's parser, windows and evaluator, on one thread.
//!
//! Its `RSPEngine` gives each window a thread, and whenever one closes, evaluates it with whatever the others
//! hold at that moment. So a query with two windows is evaluated twice per instant, and its answer depends on
//! the threads' timing. Here the windows advance together, and the query is evaluated once per instant over the
//! contents that they report. That is less work, and is what RSP-QL defines.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, iter};

use anyhow::{Context, Result, anyhow};
use oxigraph::model::{GraphName, Literal, NamedNode, Quad, Term, Variable};
use rsp_rs::{CSPARQLWindow, QuadContainer, R2ROperator, RSPQLParser, ReportStrategy, StreamType, Tick};

use crate::{solutions, triples, write};

/// Evaluates instant after instant until the streams end or `seconds_max` have passed, and prints the seconds
/// and the last instant. `streams` has a file for each window. The windows must have one range and step, and
/// the events' times must be multiples of the step.
pub fn run(answer: &str, graph: &str, query: &str, seconds_max: f64, streams: &[&str]) -> Result<()> {
    let query = RSPQLParser::new(query.to_owned()).parse();
    let (range_ms, step_ms) = query.s2r.first().map(|w| (w.width, w.slide)).context("no window")?;
    let mut evaluator = R2ROperator::new(query.sparql_query);
    for triple in triples(&fs::read_to_string(graph)?) {
        evaluator.add_static_data(triple?);
    }
    let (sender, reports) = mpsc::channel();
    let windows = query.s2r.into_iter().map(|definition| {
        let (name, strategy) = (definition.window_name, ReportStrategy::OnWindowClose);
        let mut window = CSPARQLWindow::new(name, range_ms, step_ms, strategy, Tick::TimeDriven, 0);
        let sender = sender.clone();
        window.subscribe(StreamType::RStream, move |content| drop(sender.send(content)));
        window
    });
    let mut windows: Vec<_> = windows.collect();
    let texts = streams.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    let mut streams: Vec<_> = texts.iter().map(|text| text.lines().peekable()).collect();

    let (mut variables, mut answers, mut spent) = (Vec::new(), Vec::new(), Duration::ZERO);
    // A window is reported at the first event after its end, which is one step later.
    let (mut now_ms, mut newest_ms) = (0, 0);
    while now_ms - step_ms <= newest_ms + range_ms && spent.as_secs_f64() < seconds_max {
        let stamp = format!("{now_ms} ");
        for (window, lines) in windows.iter_mut().zip(&mut streams) {
            let due = iter::from_fn(|| lines.next_if(|line| line.starts_with(&stamp)));
            let mut events =
                due.flat_map(|line| triples(&line[stamp.len()..])).collect::<Result<Vec<_>>>()?;
            if events.is_empty() {
                events.push(sentinel());
            } else {
                newest_ms = now_ms;
            }
            timed(&mut spent, || events.into_iter().for_each(|event| window.add(event, now_ms)));
        }
        let contents: Vec<QuadContainer> = reports.try_iter().collect();
        if !contents.is_empty() {
            let rows;
            (variables, rows) = timed(&mut spent, || {
                let quads: HashSet<_> = contents.into_iter().flat_map(|content| content.elements).collect();
                let content = QuadContainer::new(quads, now_ms);
                solutions(evaluator.execute(&content).map_err(|error| anyhow!("{error}"))?)
            })?;
            answers.push((Term::from(Literal::from(now_ms - step_ms)), rows));
        }
        now_ms += step_ms;
    }
    println!("{} {}", spent.as_secs_f64(), now_ms - 2 * step_ms);

    let column = &Variable::new("window_end")?;
    variables.push(column.clone());
    let rows =
        answers.iter().flat_map(|(end, rows)| rows.iter().map(move |row| row.iter().chain([(column, end)])));
    write(answer, variables, rows)
}

/// An event that matches no pattern. Only an event moves a window on, so `RSPEngine::close_stream` sends one too.
fn sentinel() -> Quad {
    let iri = || NamedNode::new_unchecked("urn:rsp:sentinel");
    Quad::new(iri(), iri(), iri(), GraphName::DefaultGraph)
}

fn timed<T>(spent: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let value = work();
    *spent += start.elapsed();
    value
}
