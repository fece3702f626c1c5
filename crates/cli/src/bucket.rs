//! The flags for a store in a bucket.

use std::path::PathBuf;

use bifrons::BucketOptions;
use bifrons_server::Size;
use clap::Args;

const HEADING: &str = "A store in a bucket (the endpoint and the credentials come from AWS_*)";

#[derive(Args)]
pub struct BucketFlags {
    /// Where its write-ahead log and the cache are [default: ~/.local/state/bifrons and ~/.cache/bifrons]
    #[arg(long, value_name = "DIR", env = "BIFRONS_LOCAL_DIR", help_heading = HEADING)]
    pub local_dir: Option<PathBuf>,
    /// The most that the cache holds [default: 10GiB]
    #[arg(long, value_name = "SIZE", env = "BIFRONS_CACHE_SIZE", help_heading = HEADING)]
    pub cache_size: Option<Size>,
}

impl BucketFlags {
    pub fn options(&self) -> BucketOptions {
        let cache_bytes = self.cache_size.map_or(BucketOptions::DEFAULT.cache_bytes, |size| size.0 as u64);
        BucketOptions { folder: self.local_dir.clone(), cache_bytes, ..BucketOptions::DEFAULT }
    }
}

#[derive(Args)]
pub struct WriterFlags {
    #[command(flatten)]
    pub bucket: BucketFlags,
    /// Fence off a writer that has not closed the store, and go on from what has reached the bucket
    #[arg(long, help_heading = HEADING)]
    pub take_over: bool,
}

impl WriterFlags {
    pub fn options(&self) -> BucketOptions {
        BucketOptions { take_over: self.take_over, ..self.bucket.options() }
    }
}
