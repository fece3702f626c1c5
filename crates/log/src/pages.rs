//! Keeps the manifest of a bucket small, however long its history.
//!
//! Each checkpoint sends the whole manifest, so the summaries of older segments are written out in *pages*, which the
//! manifest names in their place. A page is a JSON list of consecutive summaries. It is numbered, checksummed and
//! retired as a segment is, and serves for as long as all of its segments do.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::segment::{Extent, Segment, SegmentFile, SegmentStore, Summary};
use crate::snapshot::Snapshot;

/// The segments of a full page. As many of a stream's newest are in none, since compaction may yet replace them.
const PAGE_SEGMENTS: usize = 256;
/// What is left of a page gets a new one only if it has this many.
const PAGE_SEGMENTS_MIN: usize = 16;

/// One item in a manifest's list of a stream's segments.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Entry {
    Segment(Summary),
    Page { page: u64, extent: Extent },
}

/// By the number of their first segment.
#[derive(Default)]
pub(crate) struct Pages(HashMap<u64, Page>);

#[derive(Clone)]
struct Page {
    file: Arc<SegmentFile>,
    segments: Arc<[u64]>,
}

impl Pages {
    pub fn files(&self) -> impl Iterator<Item = &Arc<SegmentFile>> {
        self.0.values().map(|page| &page.file)
    }

    /// Drops the pages that `state` has no use for, and writes those that it lacks.
    pub fn renew(&mut self, store: &Arc<SegmentStore>, state: &Snapshot) -> Result<()> {
        let mut renewed = Self::default();
        for stream in state.streams() {
            let mut runs = self.runs(&stream.segments.list).peekable();
            while let Some((mut segments, page)) = runs.next() {
                if let Some(page) = page {
                    renewed.0.insert(page.segments[0], page.clone());
                    continue;
                }
                if runs.peek().is_none() {
                    segments =
                        &segments[..(segments.len() / PAGE_SEGMENTS).saturating_sub(1) * PAGE_SEGMENTS];
                }
                for segments in segments.chunks(PAGE_SEGMENTS).filter(|own| own.len() >= PAGE_SEGMENTS_MIN) {
                    let summaries: Vec<_> = segments.iter().map(|segment| segment.summary.clone()).collect();
                    let text = serde_json::to_vec(&summaries).map_err(Error::internal)?;
                    let extent = Extent::of(&text, 0, text.len());
                    renewed.add(store.create(text.into(), extent)?, &summaries);
                }
            }
        }
        *self = renewed;
        Ok(())
    }

    /// What a manifest says of `segments`.
    pub fn entries(&self, segments: &[Arc<Segment>]) -> Vec<Entry> {
        let entries = self.runs(segments).flat_map(|(segments, page)| match page {
            Some(Page { file, .. }) => vec![Entry::Page { page: file.number, extent: file.footer }],
            None => segments.iter().map(|segment| Entry::Segment(segment.summary.clone())).collect(),
        });
        entries.collect()
    }

    /// The segments that `entries` stand for. Their pages are added to these.
    pub fn read(&mut self, store: &Arc<SegmentStore>, entries: Vec<Entry>) -> Result<Vec<Summary>> {
        let request = |entry: &Entry| match *entry {
            Entry::Page { page, extent } => Some(store.existing(page, extent)).inspect(|file| file.expect()),
            Entry::Segment(_) => None,
        };
        let (files, mut all) = (entries.iter().map(request).collect::<Vec<_>>(), Vec::new());
        for (entry, file) in entries.into_iter().zip(files) {
            if let Entry::Segment(summary) = entry {
                all.push(summary);
            } else if let Some(file) = file {
                let summaries: Vec<_> =
                    serde_json::from_slice(&file.footer_bytes()?).map_err(Error::internal)?;
                self.add(file, &summaries);
                all.extend(summaries);
            }
        }
        Ok(all)
    }

    fn add(&mut self, file: Arc<SegmentFile>, summaries: &[Summary]) {
        let segments = summaries.iter().map(|summary| summary.file).collect();
        self.0.extend(summaries.first().map(|first| (first.file, Page { file, segments })));
    }

    /// `segments` in runs, each of which is a page or lies between two.
    fn runs<'a>(
        &'a self,
        mut segments: &'a [Arc<Segment>],
    ) -> impl Iterator<Item = (&'a [Arc<Segment>], Option<&'a Page>)> {
        let page_at = |rest: &[Arc<Segment>]| {
            let numbers = |count| rest.iter().take(count).map(|segment| &segment.summary.file);
            self.0.get(&rest[0].summary.file).filter(|page| numbers(page.segments.len()).eq(&*page.segments))
        };
        std::iter::from_fn(move || {
            let page = page_at(Some(segments).filter(|rest| !rest.is_empty())?);
            let loose =
                || (0..segments.len()).take_while(|&start| page_at(&segments[start..]).is_none()).count();
            let count = page.map_or_else(loose, |page| page.segments.len());
            Some((segments.split_off(..count)?, page))
        })
    }
}
