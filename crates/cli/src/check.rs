//! `bifrons check`.

use std::path::PathBuf;

use bifrons::{BucketOptions, Store, time};
use clap::Args;
use indicatif::HumanBytes;
use miette::{Result, miette};

use crate::inputs::count;

pub const EXAMPLES: &str = "\
Examples:
  bifrons check --data store
  bifrons check --data s3://history/traffic";

#[derive(Args)]
pub struct Check {
    /// The store: a folder or s3://BUCKET/PREFIX. It is not changed, and may be in use
    #[arg(long, value_name = "STORE")]
    data: PathBuf,
}

impl Check {
    pub fn check(self) -> Result<()> {
        let uncached = BucketOptions { cache_bytes: 0, ..BucketOptions::DEFAULT };
        let verified = Store::open_read_only_with(&self.data, &uncached)?.verify()?;
        for damage in &verified.damaged {
            let (first, last) = (time::format(damage.time_span.0), time::format(damage.time_span.1));
            let events = count(damage.events as u64, "event");
            println!("{}. It holds {events} of {:?}, from {first} to {last}.", damage.error, damage.stream);
        }
        let segments = count(verified.segments as u64, "segment");
        match verified.damaged.len() {
            0 => println!("The store is sound: {segments}, {}.", HumanBytes(verified.bytes)),
            damaged => return Err(miette!("{damaged} of {segments} cannot be read")),
        }
        Ok(())
    }
}
