//! `bifrons demo`: a server with weeks of made-up traffic, more of it each second, and a query in each language.

mod traffic;

use std::convert::Infallible;
use std::time::Duration;

use bifrons::alerts::{Alert, Condition, Rule};
use bifrons::input::{self, Input, InputFormat};
use bifrons::live::{Append, Definition, Live, Start};
use bifrons::{Language, LoadOptions, Source};
use bifrons_server::{Config, Server};
use clap::Args;
use miette::{IntoDiagnostic, Result};
use tracing::level_filters::LevelFilter;

use self::traffic::{DAY_MS, MINUTE_MS, SECOND_MS, Traffic};
use crate::logging::log_to_standard_error;
use crate::serve::block_on_server;
use crate::signals::Interruptions;

pub const EXAMPLES: &str = "\
Examples:
  bifrons demo
  bifrons demo --port 9000";

/// The same readings as a table, as RDF and as metrics.
const STREAMS: [(&str, InputFormat); 3] = [
    ("traffic", InputFormat::Csv),
    ("observations", InputFormat::EventLines),
    ("metrics", InputFormat::Prometheus),
];
/// Four weeks before each of the last seven days.
const HISTORY_MS: i64 = 35 * DAY_MS;
/// As long as the queries' windows, so that each earlier one has a reading.
const HISTORY_STEP_MS: i64 = 30 * SECOND_MS;
const STEP_MS: i64 = 5 * SECOND_MS;

const SQL: &str = "\
SELECT window_end, road, avg(speed) AS speed,
       usual(avg(speed), INTERVAL '7' DAY, 4) AS usual,
       usual_low(avg(speed), INTERVAL '7' DAY, 4) AS usual_low,
       usual_high(avg(speed), INTERVAL '7' DAY, 4) AS usual_high
FROM HOP(traffic, time, INTERVAL '5' SECOND, INTERVAL '30' SECOND)
GROUP BY window_end, road";

const JANUS_QL: &str = r#"PREFIX ex: <https://example.org/>
PREFIX fn: <https://janus.rs/fn#>

SELECT ?road (AVG(?v) AS ?speed) (fn:usual(AVG(?v), "P7D", 4) AS ?usual)
FROM NAMED WINDOW ex:recent ON STREAM ex:observations [RANGE PT30S STEP PT5S]
WHERE { WINDOW ex:recent { ?road ex:speed ?v } }
GROUP BY ?road
HAVING(fn:unusual(AVG(?v), "P7D", 4) < -6)"#;

const PROMQL: &str = "unusual(avg by (road) (avg_over_time(road_speed[30s])), 1w, 4)";

const QUERIES: [(&str, Language, &str); 3] = [
    ("speeds", Language::Sql, SQL),
    ("jams", Language::Sparql, JANUS_QL),
    ("scores", Language::Promql, PROMQL),
];

#[derive(Args)]
pub struct Demo {
    /// The port, or 0 for any free one
    #[arg(short, long, default_value_t = 8080)]
    port: u16,
}

impl Demo {
    pub fn demo(self) -> Result<()> {
        log_to_standard_error(LevelFilter::WARN);
        let folder = tempfile::tempdir().into_diagnostic()?;
        let mut config = Config::default();
        (config.server.port, config.server.data) = (self.port, folder.path().to_owned());
        block_on_server(async {
            let mut interruptions = Interruptions::catch()?;
            let server = Server::start(config).await?;
            let live = server.live().clone();
            let traffic = begin(&live).await?;
            eprintln!(
                "Five roads have five weeks of history, and the bridge is about to jam. Ctrl-C ends the demo and deletes its data."
            );
            println!("http://{}/#/queries/speeds", server.address());
            let mut outcome = Ok(());
            let stop = async {
                tokio::select! {
                    () = interruptions.next() => {}
                    Err(error) = go_on(&live, traffic) => outcome = Err(error),
                }
            };
            server.run_until(stop).await?;
            Ok(outcome?)
        })
    }
}

/// Stores the history, and starts the queries a little before its end, so that their charts are not empty.
async fn begin(live: &Live) -> bifrons::Result<Traffic> {
    let start_ms = live.clock().now_ms() / SECOND_MS * SECOND_MS;
    let (traffic, first_ms) =
        (Traffic { start_ms }, (start_ms - HISTORY_MS) / HISTORY_STEP_MS * HISTORY_STEP_MS);
    for stream in STREAMS {
        load(live, traffic, stream, (first_ms..start_ms).step_by(HISTORY_STEP_MS as usize))?;
    }
    for (id, language, text) in QUERIES {
        let mut definition = Definition::in_language(language, text);
        definition.options.step_ms = Some(STEP_MS as u64).filter(|_| language == Language::Promql);
        live.register(id, definition).await?;
        live.start_query(id, Start::At(start_ms - 10 * MINUTE_MS)).await?;
    }
    live.put_alert("jam", Alert { condition: Condition::Query("jams".into()), rule: Rule::default() })
        .await?;
    Ok(traffic)
}

fn load(
    live: &Live,
    traffic: Traffic,
    (name, format): (&str, InputFormat),
    times: impl Iterator<Item = i64>,
) -> bifrons::Result<()> {
    tokio::task::block_in_place(|| {
        let text = traffic.text(format, times);
        live.store()
            .load(name, vec![Source::reader(name, text.as_bytes(), format)], &LoadOptions::default())
            .map(drop)
    })
}

/// Sends each second's readings when it comes. Metrics come once a step, as from a scrape.
async fn go_on(live: &Live, traffic: Traffic) -> bifrons::Result<Infallible> {
    let mut time_ms = traffic.start_ms;
    loop {
        tokio::time::sleep(Duration::from_millis((time_ms - live.clock().now_ms()).max(0).cast_unsigned()))
            .await;
        for stream @ (name, format) in STREAMS {
            if !format.is_metrics() {
                let (text, options) = (
                    traffic.text(format, [time_ms].into_iter()),
                    live.store().decoding(name, Default::default())?.options,
                );
                let mut batches = Vec::new();
                input::read(Input::new(name, text.as_bytes()), format, &options, |batch| {
                    batches.push(batch);
                    bifrons::Result::<()>::Ok(())
                })?;
                live.append(Append::new(name, batches)).await?;
            } else if time_ms % STEP_MS == 0 {
                load(live, traffic, stream, [time_ms].into_iter())?;
            }
        }
        time_ms += SECOND_MS;
    }
}
