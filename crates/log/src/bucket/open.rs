//! Opening a store in a bucket, and deciding whether the local write-ahead log continues it.
//!
//! The local folder lists the tenures that its log belongs to, and a tenure is listed before it first writes a
//! manifest. So the log follows the manifest in force exactly if that manifest's writer is listed. Any other log
//! is of a history that the bucket has left, and its commits are neither replayed nor deleted.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::BucketOptions;
use super::client::{Client, Tag};
use super::segments::BucketSegments;
use super::tenure::{Custody, MANIFEST, Tenure};
use crate::error::{Error, Result};
use crate::files::{Area, Files};
use crate::ledger::Ledger;
use crate::manifest::{self, Decoded};
use crate::recovery::{FIRST, Opened, Recovered};
use crate::segment::SegmentStore;
use crate::snapshot::Snapshot;

const PROBE: &str = "probe";
const TENURES: &str = "tenures";
/// How often a new writer tries to come between two manifests of a busy one.
const ATTEMPTS_MAX: usize = 100;

/// The manifest in force.
#[derive(Default)]
struct Found {
    manifest: Decoded,
    custody: Custody,
    tag: Option<Tag>,
}

/// The store as its newest manifest has it. Its segments are kept for as long as any is in use.
pub(crate) fn open_for_reading(location: &Path, options: &BucketOptions) -> Result<Snapshot> {
    let segments = BucketSegments::at(location, options)?;
    let store = SegmentStore::in_bucket(Files::scratch(), segments.clone());
    let found = find(&segments.client, &store)?.ok_or_else(|| Error::Missing(location.to_owned()))?;
    segments.pin(found.custody.generation);
    Ok(found.manifest.state)
}

/// Becomes the store's one writer, creating it if need be.
pub(crate) fn open_for_writing(location: &Path, options: &BucketOptions) -> Result<Recovered> {
    let segments = BucketSegments::at(location, options)?;
    let client = &segments.client;
    let folder = local_folder(client, options)?;
    let (files, lock) = Files::for_writing(&folder).map_err(|error| match error {
        Error::Locked(_) => Error::Locked(location.to_owned()),
        other => other,
    })?;
    let private = Permissions::from_mode(0o700);
    fs::set_permissions(&folder, private).map_err(|cause| Error::io("protect", &folder, cause))?;
    let (store, mut tenure) =
        (SegmentStore::in_bucket(files, segments.clone()), Tenure::new(segments.clone()));

    for _ in 0..ATTEMPTS_MAX {
        let Found { manifest: Decoded { state, first_wal, pages }, custody, tag } =
            match find(client, &store)? {
                Some(found) => found,
                None if is_vacant(client)? => {
                    Found { manifest: Decoded { first_wal: FIRST, ..Decoded::default() }, ..Found::default() }
                }
                None => continue,
            };
        let tenures = store.files.get_note(TENURES)?;
        let is_continued = tenures.lines().any(|name| name == custody.writer)
            && store.files.list(Area::Wal)?.contains(&first_wal);
        if let Some(holder) = custody.holder.filter(|_| !is_continued && !options.take_over) {
            return Err(Error::Held { location: location.to_owned(), holder });
        }
        if tenure.epoch == 0 {
            probe(client)?;
        }
        if !is_continued {
            begin_wal(&store.files, first_wal, &folder, location, options)?;
        }
        let earlier = if is_continued { &tenures } else { "" };
        store.files.put_note(TENURES, &format!("{earlier}{}\n", tenure.name))?;
        // Damage must show while the bucket is still as it was.
        let replayed = Opened::after(&store, state.clone(), first_wal)?.replay(&store)?;

        (tenure.epoch, tenure.tag, tenure.pages) = (custody.epoch + 1, tag, pages);
        let own = tenure.custody(custody.generation + 1, true, custody.retired);
        match tenure.publish(manifest::encode(&state, first_wal, Some((own.clone(), &tenure.pages)))?.into())
        {
            Err(Error::Fenced(_)) => continue,
            published => published?,
        }
        store.files.put_note(TENURES, &format!("{}\n", tenure.name))?;
        store.reserve_number(tenure.first_number());
        // Higher numbers are those of a writer that has taken over since.
        let numbers = segments.list()?.into_iter().filter(|&number| number < tenure.first_number()).collect();
        let ledger = Ledger::durable(lock, own.generation, first_wal, Some(tenure));
        return replayed.resume(store, ledger, numbers, &own.retired);
    }
    let cause = "another writer came first each time".into();
    Err(Error::Bucket { action: "take over", path: location.to_owned(), cause })
}

fn find(client: &Client, store: &Arc<SegmentStore>) -> Result<Option<Found>> {
    let Some((bytes, tag)) = client.run(|client| async move { client.get(MANIFEST).await })? else {
        return Ok(None);
    };
    let path = client.path(MANIFEST);
    let manifest = manifest::decode(&bytes, &path, store)?;
    Ok(Some(Found { manifest, custody: manifest::custody(&bytes, &path)?, tag: Some(tag) }))
}

/// Whether a prefix that had no manifest still has none. It must have nothing else either.
fn is_vacant(client: &Client) -> Result<bool> {
    let names = client.run(|client| async move { client.names().await })?;
    if names.iter().any(|name| name == MANIFEST) {
        Ok(false)
    } else if names.iter().all(|name| name == PROBE) {
        Ok(true)
    } else if names.iter().any(|name| name == PROBE) {
        Err(Error::damaged(&client.path(MANIFEST), "it is missing"))
    } else {
        Err(Error::NotAStore(client.location.to_path_buf()))
    }
}

/// Refuses a server that carries out a write whose condition fails.
fn probe(client: &Client) -> Result<()> {
    let is_sound = client.run(|client| async move {
        let put = |expected| client.put_if(PROBE, Bytes::from_static(b"bifrons\n"), expected);
        let refuses_existing = put(None).await?.is_none() || put(None).await?.is_none();
        Ok(refuses_existing && put(Some(format!("\"{:032x}\"", 1))).await?.is_none())
    })?;
    if is_sound { Ok(()) } else { Err(Error::Unconditional(client.location.to_path_buf())) }
}

/// Where the write-ahead log is. The name begins with the location, for people, and ends with a hash of the address.
fn local_folder(client: &Client, options: &BucketOptions) -> Result<PathBuf> {
    const NAME_CHARS_MAX: usize = 100;
    let homeless =
        || Error::Invalid("there is no home folder for the write-ahead log; give --local-dir".into());
    let location = client.location.to_string_lossy();
    let plain =
        location.chars().skip("s3://".len()).map(|it| if it.is_ascii_alphanumeric() { it } else { '-' });
    let name: String = plain.take(NAME_CHARS_MAX).collect();
    let hash = xxh3_64(client.address.as_bytes());
    Ok(options.wal_folder().ok_or_else(homeless)?.join(format!("{name}-{hash:016x}")))
}

/// Replaces a write-ahead log that does not follow the manifest by an empty one that does.
fn begin_wal(
    files: &Files,
    first_wal: u64,
    folder: &Path,
    location: &Path,
    options: &BucketOptions,
) -> Result<()> {
    let numbers = files.list(Area::Wal)?;
    let mut has_commits = false;
    for &number in &numbers {
        has_commits |= !files.get(Area::Wal, number)?.1.is_empty();
    }
    if has_commits && !options.take_over {
        return Err(Error::Diverged { location: location.to_owned(), wal: files.folder(Area::Wal) });
    }
    if has_commits && !options.is_reproducible {
        // Behind an empty manifest the commits are a store of their own, which can be queried.
        let path = folder.join(format!("set-aside-{}", super::now_ms()));
        let (aside, _lock) = Files::for_writing(&path)?;
        aside.stage_manifest(&manifest::encode(&Snapshot::default(), numbers[0], None)?)?;
        aside.publish_manifest(FIRST)?;
        files.move_wal_to(&aside)?;
        let (location, path) = (location.display(), path.display());
        tracing::warn!("commits that may never have reached {location} are set aside as the store {path}");
    }
    numbers.into_iter().for_each(|number| files.discard(Area::Wal, number));
    files.appender(first_wal).map(drop)
}
