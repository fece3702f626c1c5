//! Requests to the object store, for the objects under one prefix.
//!
//! `object_store` repeats a request that met a refused connection or a 5xx, so a conditional write may be refused
//! because of its own first attempt. The log's callers block, so requests run on threads of their own.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, S3ConditionalPut};
use object_store::path::Path as Key;
use object_store::{
    BackoffConfig, Error as Failure, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    UpdateVersion,
};
use tokio::runtime::{Builder, Runtime};

use super::BucketSettings;
use crate::error::{Error, Result};

/// How often a failed request is repeated. The pauses come to some seconds.
const RETRIES_MAX: usize = 10;
/// No attempt begins later. That leaves room for a second after one that has stalled for `AWS_TIMEOUT`, 30 s by default.
const RETRY_TIME: Duration = Duration::from_secs(40);

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("log-bucket").enable_all().build().expect("the process can start threads")
});

/// Blocks until `work` is done. This may be called on any thread but those of [`RUNTIME`].
pub(super) fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    RUNTIME.spawn(async move { drop(sender.send(work.await)) });
    receiver.recv().map_err(|_| Error::internal("a request to the object store panicked"))?
}

/// An object's `ETag`, which changes with its content.
pub(super) type Tag = String;

#[derive(Clone)]
pub(super) struct Client {
    objects: Arc<dyn ObjectStore>,
    prefix: Key,
    /// `s3://bucket/prefix`.
    pub location: Arc<Path>,
    /// The location and its server, which together tell this store from all others.
    pub address: Arc<str>,
}

impl Client {
    /// This sends nothing.
    pub fn new(location: &Path, settings: &BucketSettings) -> Result<Self> {
        let refuse = |reason: &str| Error::Invalid(format!("cannot use {}: {reason}", location.display()));
        let rest = location.to_str().and_then(|text| text.strip_prefix("s3://"));
        let rest = rest.ok_or_else(|| refuse("a store is a folder or s3://BUCKET/PREFIX"))?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it)) {
            return Err(refuse("a bucket's name has letters, digits, dots and hyphens"));
        }
        let prefix = Key::parse(prefix).map_err(|error| refuse(&error.to_string()))?;

        let mut builder =
            if settings.0.is_empty() { AmazonS3Builder::from_env() } else { Default::default() };
        for (name, value) in &settings.0 {
            let key = name.to_ascii_lowercase().parse().map_err(|_| refuse(&format!("{name} is unknown")))?;
            builder = builder.with_config(key, value);
        }
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = endpoints.iter().find_map(|key| builder.get_config_value(key));
        match endpoint.as_deref().map(url::Url::parse) {
            None => {}
            Some(Ok(url)) if url.scheme() == "https" => {}
            Some(Ok(url)) if url.scheme() == "http" => builder = builder.with_allow_http(true),
            Some(_) => return Err(refuse("AWS_ENDPOINT_URL must be an http:// or https:// URL")),
        }
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let objects = builder
            .with_bucket_name(bucket)
            .with_conditional_put(S3ConditionalPut::ETagMatch)
            .with_retry(RetryConfig { backoff, max_retries: RETRIES_MAX, retry_timeout: RETRY_TIME })
            .build()
            .map_err(|error| refuse(&error.to_string()))?;
        let location = format!("s3://{bucket}/{prefix}");
        let location = location.trim_end_matches('/');
        let address = format!("{} {location}", endpoint.unwrap_or_default().trim_end_matches('/'));
        let location = Path::new(location).into();
        Ok(Self { objects: Arc::new(objects), prefix, location, address: address.into() })
    }

    /// Makes requests, and blocks until they are done.
    pub fn run<T: Send + 'static, Work>(&self, work: impl FnOnce(Self) -> Work) -> Result<T>
    where
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        wait(work(self.clone()))
    }

    /// The URL of an object, for messages.
    pub fn path(&self, name: &str) -> PathBuf {
        self.location.join(name)
    }

    fn key(&self, name: &str) -> Key {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    fn error(&self, action: &'static str, name: &str, failure: &Failure) -> Error {
        let mut cause = failure.to_string();
        // Only the last of the chain says what the network did.
        let chain = std::iter::successors(Some(failure as &dyn std::error::Error), |error| error.source());
        if let Some(root) = chain.last().map(ToString::to_string).filter(|root| !cause.contains(root)) {
            cause = format!("{cause}: {root}");
        }
        Error::Bucket { action, path: self.path(name), cause }
    }

    /// A whole object, if it exists.
    pub async fn get(&self, name: &str) -> Result<Option<(Bytes, Tag)>> {
        let get = async {
            let reply = self.objects.get(&self.key(name)).await?;
            let tag = reply.meta.e_tag.clone().unwrap_or_default();
            Ok((reply.bytes().await?, tag))
        };
        match get.await {
            Ok(found) => Ok(Some(found)),
            Err(failure) if is_absent(&failure) => Ok(None),
            Err(failure) => Err(self.error("read", name, &failure)),
        }
    }

    /// Some bytes of an object that must have them.
    pub async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        let damaged = |reason| Err(Error::damaged(&self.path(name), reason));
        match self.objects.get_range(&self.key(name), range.clone()).await {
            Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Err(failure) if is_absent(&failure) => damaged("it is missing"),
            Err(failure) if !has_code(&failure, "InvalidRange") => Err(self.error("read", name, &failure)),
            _ => damaged("it has been cut short"),
        }
    }

    pub async fn tag(&self, name: &str) -> Result<Option<Tag>> {
        match self.objects.head(&self.key(name)).await {
            Ok(object) => Ok(object.e_tag),
            Err(failure) if is_absent(&failure) => Ok(None),
            Err(failure) => Err(self.error("read", name, &failure)),
        }
    }

    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        let put = self.objects.put(&self.key(name), bytes.into()).await;
        put.map(drop).map_err(|failure| self.error("write", name, &failure))
    }

    /// Writes an object if it has the tag `expected`, or without one if it is absent, and gives its new tag.
    ///
    /// Neither `None` nor an error proves that it was not written, or will not be.
    pub async fn put_if(&self, name: &str, bytes: Bytes, expected: Option<Tag>) -> Result<Option<Tag>> {
        let update = |tag| PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None });
        let mode = expected.map_or(PutMode::Create, update);
        match self.objects.put_opts(&self.key(name), bytes.into(), mode.into()).await {
            Ok(reply) => Ok(Some(reply.e_tag.unwrap_or_default())),
            // The second also stands for 409, which S3 answers to the loser of two writes at once.
            Err(Failure::Precondition { .. } | Failure::AlreadyExists { .. }) => Ok(None),
            Err(failure) => Err(self.error("write", name, &failure)),
        }
    }

    /// The objects in a folder, from all pages of the listing.
    pub async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        let listed = self.objects.list(Some(&self.key(folder))).try_collect().await;
        listed.map_err(|failure| self.error("list", folder, &failure))
    }

    /// The names of the objects and folders right under the prefix.
    pub async fn names(&self) -> Result<Vec<String>> {
        let listed = self.objects.list_with_delimiter(Some(&self.prefix)).await;
        let listed = listed.map_err(|failure| self.error("list", "", &failure))?;
        let keys = listed.objects.into_iter().map(|object| object.location).chain(listed.common_prefixes);
        // A folder that was made in a console is an empty object.
        Ok(keys
            .filter(|key| *key != self.prefix)
            .filter_map(|key| Some(key.filename()?.to_owned()))
            .collect())
    }

    /// Removes objects, unless they are gone.
    pub async fn remove(&self, names: Vec<String>) -> Result<()> {
        let keys: Vec<_> = names.iter().map(|name| Ok(self.key(name))).collect();
        let mut outcomes = self.objects.delete_stream(futures::stream::iter(keys).boxed());
        while let Some(outcome) = outcomes.next().await {
            if let Some(failure) = outcome.err().filter(|failure| !is_absent(failure)) {
                return Err(self.error("remove objects from", "", &failure));
            }
        }
        Ok(())
    }
}

/// Whether the object is not there, though its bucket is.
fn is_absent(failure: &Failure) -> bool {
    matches!(failure, Failure::NotFound { .. }) && !has_code(failure, "NoSuchBucket")
}

/// `object_store` gives S3's error codes only as part of the reply's text.
fn has_code(failure: &Failure, code: &str) -> bool {
    failure.to_string().contains(&format!("<Code>{code}</Code>"))
}
