//! A topic filter that feeds a stream, and which of its messages it takes.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::inbox::{Inbox, Letter};
use super::topic;
use crate::source::Reading;
use crate::status::SourceStatus;

pub(super) struct Route {
    pub filter: String,
    pub stream: String,
    pub reading: Reading,
    /// Earlier filters of the same stream. A message that one of them matches is stored through that one.
    yields_to: Vec<String>,
    /// The filters that had fed the stream when this route was made.
    predecessors: Vec<String>,
    was_confirmed: AtomicBool,
    /// Whether the broker has confirmed it, and else why not, if there is a reason yet.
    state: Mutex<Result<(), Option<String>>>,
    messages: AtomicU64,
    events: AtomicU64,
    rejects: AtomicU64,
}

impl Route {
    pub fn new(
        filter: &str,
        stream: &str,
        reading: Reading,
        yields_to: Vec<String>,
        predecessors: Vec<String>,
    ) -> Self {
        Self {
            filter: filter.to_owned(),
            stream: stream.to_owned(),
            reading,
            yields_to,
            was_confirmed: predecessors.iter().any(|earlier| earlier == filter).into(),
            predecessors,
            state: Mutex::new(Err(None)),
            messages: 0.into(),
            events: 0.into(),
            rejects: 0.into(),
        }
    }

    /// Whether it has ever been subscribed, in this process or an earlier one.
    pub fn was_confirmed(&self) -> bool {
        self.was_confirmed.load(Relaxed)
    }

    pub fn confirm(&self) {
        self.was_confirmed.store(true, Relaxed);
        *self.state.lock() = Ok(());
    }

    pub fn fail(&self, reason: &str) {
        *self.state.lock() = Err(Some(reason.to_owned()));
    }

    /// Whether the stream was subscribed to `topic` before, and so has had its retained message.
    pub fn has_had(&self, topic: &str) -> bool {
        self.predecessors.iter().any(|filter| topic::covers(filter, topic))
    }

    /// Takes a message that matches the filter, unless another route of the stream does.
    pub fn deliver(&self, letter: Letter<'_>, inbox: &mut Inbox) {
        if !self.yields_to.iter().any(|filter| topic::covers(filter, letter.topic)) {
            self.messages.fetch_add(1, Relaxed);
            match inbox.add(&self.stream, &self.reading, letter) {
                Some(events) => self.events.fetch_add(events, Relaxed),
                None => self.rejects.fetch_add(1, Relaxed),
            };
        }
    }

    pub fn status(&self, broker: &str) -> SourceStatus {
        let state = self.state.lock().clone();
        SourceStatus {
            broker: broker.to_owned(),
            topic: self.filter.clone(),
            stream: self.stream.clone(),
            is_subscribed: state.is_ok(),
            error: state.err().flatten(),
            messages: self.messages.load(Relaxed),
            events: self.events.load(Relaxed),
            rejects: self.rejects.load(Relaxed),
        }
    }
}
