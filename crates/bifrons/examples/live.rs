//! Registers a query, appends events, and reads a result and its revision.

use bifrons::Store;
use bifrons::input::{InputFormat, QuadBuilder, ReadOptions};
use bifrons::live::{Append, Clock, Definition, Live, Start};
use bifrons::output::{OutputFormat, Writer};

const QUERY: &str = "
    SELECT ?road (AVG(?speed) AS ?mean)
    FROM NAMED WINDOW <w> ON STREAM <traffic> [RANGE PT1M STEP PT1M]
    WHERE { WINDOW <w> { ?road <urn:speed> ?speed } }
    GROUP BY ?road";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let live = Live::start(Store::open(&folder)?, Clock::system())?;
    let query = live.register("speeds", Definition::new(QUERY)).await?;
    live.start_query("speeds", Start::default()).await?;
    let mut results = live.subscribe("speeds", 0)?;

    // The event at 60,000 closes the first minute. The one at 3,000 is late for it.
    let on_time = "1000 <urn:road:1> <urn:speed> \"20\"\n60000 <urn:road:1> <urn:speed> \"50\"";
    let late = "3000 <urn:road:1> <urn:speed> \"26\"";
    let mut events = QuadBuilder::new();
    for lines in [on_time, late] {
        events.add(lines.as_bytes(), InputFormat::EventLines, &ReadOptions::default())?;
        live.append(Append::new("traffic", vec![events.finish()])).await?;

        let Some(result) = results.next().await.transpose()? else { break };
        print!("seq {} window_end {} revision {}: ", result.seq, result.window_end, result.revision);
        let mut writer = Writer::new(std::io::stdout(), OutputFormat::JsonLines, query.shape, &query.schema)?;
        writer.write(&result.rows)?;
        writer.finish()?;
    }
    Ok(live.shutdown().await?)
}
