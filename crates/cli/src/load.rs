//! `bifrons load`.

use std::path::PathBuf;

use bifrons::Store;
use clap::Args;
use miette::Result;

use crate::inputs::{Reading, count};

pub const EXAMPLES: &str = "\
Examples:
  bifrons load traffic 'traffic-*.nq.gz' --data store
  bifrons load rooms observations.ttl --time sosa:resultTime --data store
  bifrons load --graph sensors.ttl --data store";

#[derive(Args)]
pub struct Load {
    /// The stream, which is created if need be
    #[arg(value_name = "NAME", required_unless_present = "graphs", requires = "paths")]
    stream: Option<String>,
    /// Files of events: a path, a glob, or - for standard input; plain, gzip or zstd
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// The folder of the store, which is created if need be
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

impl Load {
    pub fn load(self) -> Result<()> {
        let store = Store::open(&self.data)?;
        if let Some(stream) = &self.stream {
            let patterns: Vec<_> = self.paths.iter().map(String::as_str).collect();
            let loaded = self.reading.load_stream(&store, stream, &patterns)?;
            eprintln!("Stored {} in {stream}.", count(loaded.events, "event"));
        }
        if let Some(loaded) = self.reading.load_graphs(&store)? {
            eprintln!("Stored {} in the static graphs.", count(loaded.events, "triple"));
        }
        Ok(store.close()?)
    }
}
