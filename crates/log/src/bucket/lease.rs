//! How a reader keeps its segments.
//!
//! A writer leaves a replaced segment alone for the grace period, so a brief reader need write nothing. One that
//! stays writes an object, whose name has the generation of its manifest, eight times a period. One that has not
//! been written for a whole period is void.

use std::time::Duration;

use bytes::Bytes;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client::{Client, RUNTIME};
use super::{now_ms, unique_name};
use crate::error::Result;

const FOLDER: &str = "readers";
const RENEWALS_PER_GRACE: u32 = 8;

/// Keeps the segments of one manifest, and of all later ones, until it is dropped.
pub(super) struct Lease {
    _ends: DropGuard,
}

impl Lease {
    pub fn new(client: Client, generation: u64, grace: Duration) -> Self {
        let (name, end) = (format!("{FOLDER}/{generation}-{}", unique_name()), CancellationToken::new());
        let lease = Self { _ends: end.clone().drop_guard() };
        RUNTIME.spawn(async move {
            let mut was_renewed = None;
            while end.run_until_cancelled(tokio::time::sleep(grace / RENEWALS_PER_GRACE)).await.is_some() {
                let renewal = client.put(&name, Bytes::new()).await;
                if let (None | Some(true), Err(error)) = (was_renewed.replace(renewal.is_ok()), renewal) {
                    tracing::warn!("segments that this process reads may be removed: {error}");
                }
            }
            if was_renewed.is_some() {
                drop(client.remove(vec![name]).await);
            }
        });
        lease
    }
}

/// The oldest generation that has a lease. This removes the void ones.
pub(super) async fn oldest(client: &Client, grace: Duration) -> Result<Option<u64>> {
    let (mut generations, mut void) = (Vec::new(), Vec::new());
    for object in client.list(FOLDER).await? {
        let name = object.location.filename().unwrap_or_default();
        let Some(Ok(generation)) = name.split_once('-').map(|(first, _)| first.parse()) else { continue };
        // Some servers give whole seconds.
        if has_passed(object.last_modified.timestamp_millis() + 1000, grace) {
            void.push(format!("{FOLDER}/{name}"));
        } else {
            generations.push(generation);
        }
    }
    client.remove(void).await?;
    Ok(generations.into_iter().min())
}

pub(super) fn has_passed(since_ms: i64, period: Duration) -> bool {
    u128::try_from(now_ms().saturating_sub(since_ms)).is_ok_and(|age_ms| age_ms >= period.as_millis())
}
