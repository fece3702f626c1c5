//! Writes CityBench's mended queries, and the streams and graphs that they read, to a folder.
//!
//! ```text
//! cargo run --release -p bifrons-oracle --example citybench -- CITYBENCH_FOLDER OUTPUT_FOLDER [ROWS]
//! ```
//!
//! It writes `NAME.rq` for each query, `STREAM.nq` with timestamped lines for the first `ROWS` rows of
//! each stream, and `GRAPH.nt` for the graph that the queries call `http://citybench/GRAPH.rdf`.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, bail};
use bifrons_oracle::citybench::{CityBench, GRAPHS, QUERIES};
use bifrons_oracle::event_lines;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (suite, output, rows_max) = match &arguments[..] {
        [suite, output] => (suite, Path::new(output), usize::MAX),
        [suite, output, rows] => (suite, Path::new(output), rows.parse()?),
        _ => bail!("usage: citybench CITYBENCH_FOLDER OUTPUT_FOLDER [ROWS]"),
    };
    let suite = CityBench::open(Path::new(suite))?;
    fs::create_dir_all(output)?;
    let mut streams = BTreeSet::new();
    for name in QUERIES {
        let text = suite.query(name)?;
        streams.extend(
            CityBench::streams_of(&bifrons_janusql::parse(&text, None)?).into_iter().map(str::to_owned),
        );
        fs::write(output.join(format!("{name}.rq")), text)?;
    }
    for stream in streams {
        fs::write(output.join(format!("{stream}.nq")), event_lines(&suite.events(&stream, rows_max)?))?;
    }
    for ((_, file), triples) in GRAPHS.iter().zip(&suite.graphs) {
        let lines: String = triples.iter().map(|triple| format!("{triple} .\n")).collect();
        fs::write(output.join(file.trim_end_matches(".gz")).with_extension("nt"), lines)?;
    }
    Ok(())
}
