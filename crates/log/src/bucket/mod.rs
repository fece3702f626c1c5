//! A store in object storage. Its segments and its manifest are there; its write-ahead log is on the local disk.
//!
//! | Object | Holds |
//! |---|---|
//! | `manifest` | The state in force, and who may replace it. It is only ever written conditionally: see [`tenure`] |
//! | `segments/N.parquet` | A segment, or one of the manifest's [pages](crate::pages). Written once. No two writers use the same `N` |
//! | `readers/G-…` | The [`lease`] of a process that still reads generation `G` of the manifest |
//! | `probe` | Shows whether the server honours conditions |

mod cache;
mod client;
mod lease;
mod open;
mod segments;
mod tenure;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fmt};

pub(crate) use self::open::{open_for_reading, open_for_writing};
pub(crate) use self::segments::BucketSegments;
pub(crate) use self::tenure::{Custody, Retirement, Tenure};

/// Whether `location` is a URL, such as `s3://bucket/prefix`, and not a folder.
pub fn is_bucket(location: &Path) -> bool {
    let scheme = location.to_str().and_then(|text| text.split_once("://"));
    scheme
        .is_some_and(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(|it| it.is_ascii_alphanumeric()))
}

/// How a store in a bucket is used. A store in a folder ignores this.
#[derive(Clone, Debug)]
pub struct BucketOptions {
    /// Holds a write-ahead log for each store, and one cache for all. By default those are in `bifrons` under
    /// `XDG_STATE_HOME` and under `XDG_CACHE_HOME`.
    pub folder: Option<PathBuf>,
    /// The most that the cache holds. It also leaves as much of its disk free as it takes.
    pub cache_bytes: u64,
    /// The longest that an acknowledged commit waits for the checkpoint that takes it to the bucket.
    pub publish_interval: Duration,
    /// How long a replaced segment stays for readers that hold no lease. All users of a store must agree on it.
    pub grace: Duration,
    /// Whether to fence off a writer that has not closed the store, and to set aside local commits that the
    /// history in the bucket has passed by. Otherwise either is an error.
    pub take_over: bool,
    /// Whether whoever took over has read again all that the bucket lacked, so that such commits are dropped instead.
    pub is_reproducible: bool,
    /// What to use in place of the environment's `AWS_*` variables.
    pub settings: BucketSettings,
}

impl BucketOptions {
    /// The default.
    pub const DEFAULT: Self = Self {
        folder: None,
        cache_bytes: 10 << 30,
        publish_interval: Duration::from_secs(2),
        grace: Duration::from_secs(15 * 60),
        take_over: false,
        is_reproducible: false,
        settings: BucketSettings(Vec::new()),
    };

    fn wal_folder(&self) -> Option<PathBuf> {
        Some(self.folder.clone().or_else(|| user_folder("XDG_STATE_HOME", ".local/state"))?.join("stores"))
    }

    fn cache_folder(&self) -> Option<PathBuf> {
        Some(self.folder.clone().or_else(|| user_folder("XDG_CACHE_HOME", ".cache"))?.join("pieces"))
    }
}

impl Default for BucketOptions {
    fn default() -> Self {
        Self::DEFAULT
    }
}

fn user_folder(variable: &str, within_home: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(within_home)))?.join("bifrons"))
}

/// Names such as `AWS_ENDPOINT_URL`, with their values. If there are any, the environment is not read.
#[derive(Clone, Default)]
pub struct BucketSettings(Vec<(String, String)>);

impl<Name: Into<String>, Value: Into<String>> FromIterator<(Name, Value)> for BucketSettings {
    fn from_iter<Pairs: IntoIterator<Item = (Name, Value)>>(pairs: Pairs) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl fmt::Debug for BucketSettings {
    /// Leaves out the values, since some are secret.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

/// The clock by which processes on different machines time the grace period.
pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// A name that no other process has.
fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    let random = || RandomState::new().hash_one(std::process::id());
    format!("{:016x}{:016x}", random(), random())
}
