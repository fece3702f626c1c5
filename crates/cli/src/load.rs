//! `bifrons load`.

use std::path::{Path, PathBuf};

use bifrons::{Loaded, Store};
use clap::Args;
use miette::{Result, miette};
use tracing::level_filters::LevelFilter;

use crate::bucket::WriterFlags;
use crate::inputs::{Reading, count};
use crate::logging::log_to_standard_error;
use crate::remote::{Credentials, Remote};
use crate::upload;

pub const EXAMPLES: &str = "\
Examples:
  bifrons load traffic 'traffic-*.csv.gz' --time-zone Europe/Copenhagen --data store
  bifrons load rooms observations.ttl --time sosa:resultTime --data store
  bifrons load --table roads=roads.csv --graph sensors.ttl --data store
  bifrons load traffic traffic.nq --url http://127.0.0.1:8080";

#[derive(Args)]
pub struct Load {
    /// The stream, which is created if need be
    #[arg(value_name = "NAME", required_unless_present_any = ["tables", "graphs"], requires = "paths")]
    stream: Option<String>,
    /// Files of events: a path, a glob, or - for standard input; plain, gzip or zstd
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// The store: a folder or s3://BUCKET/PREFIX. It is created if need be
    #[arg(long, value_name = "STORE", required_unless_present = "url")]
    data: Option<PathBuf>,
    /// The server that has the store, such as http://127.0.0.1:8080
    #[arg(long, conflicts_with = "data")]
    url: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    writer: WriterFlags,
}

impl Load {
    pub fn load(self) -> Result<()> {
        let reading = &self.reading;
        if let Some(name) =
            self.stream.as_ref().filter(|name| name.contains('.') && Path::new(name).is_file())
        {
            return Err(miette!(
                "{name} is a file, but the stream's name comes first: bifrons load NAME {name} …"
            ));
        }
        if let Some(url) = &self.url {
            let remote = Remote::new(url, &self.credentials)?;
            let send =
                |stream: &str, patterns: &[&str]| upload::send_stream(&remote, reading, stream, patterns);
            let replace =
                |name: &str, patterns: &[&str]| upload::send_table(&remote, reading, name, patterns);
            return self.load_with(send, replace, || upload::send_graphs(&remote, reading));
        }
        log_to_standard_error(LevelFilter::WARN);
        let store = Store::open_with(self.data.clone().unwrap_or_default(), &self.writer.options())?;
        self.load_with(
            |stream, patterns| reading.load_stream(&store, stream, patterns),
            |name, patterns| reading.load_table(&store, name, patterns),
            || reading.load_graphs(&store),
        )?;
        Ok(store.close()?)
    }

    fn load_with(
        &self,
        load_stream: impl FnOnce(&str, &[&str]) -> bifrons::Result<Loaded>,
        load_table: impl Fn(&str, &[&str]) -> bifrons::Result<Loaded>,
        load_graphs: impl FnOnce() -> bifrons::Result<Option<Loaded>>,
    ) -> Result<()> {
        if let Some(stream) = &self.stream {
            let patterns: Vec<_> = self.paths.iter().map(String::as_str).collect();
            eprintln!("Stored {} in {stream}.", count(load_stream(stream, &patterns)?.events, "event"));
        }
        for (name, patterns) in self.reading.tables() {
            let rows = count(load_table(name, &patterns)?.events, "row");
            eprintln!("Stored {rows} in {name}, in place of what that table held.");
        }
        if let Some(loaded) = load_graphs()? {
            eprintln!("Stored {}, in place of what those graphs held.", count(loaded.events, "triple"));
        }
        Ok(())
    }
}
