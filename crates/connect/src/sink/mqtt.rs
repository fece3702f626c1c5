//! Rows as MQTT messages, each in its envelope.

use super::{Changes, Outlet, Revisions, Sink};
use crate::error::Result;
use crate::mqtt::{Brokers, Endpoint, Publisher, topic};
use crate::options::Options;

pub(super) fn declare(url: &str, options: &mut Options, brokers: &Brokers) -> Result<Sink> {
    let (endpoint, name) = brokers.endpoint(url, options)?;
    topic::check_topic(name)?;
    let place = (endpoint.address.to_string(), name.to_owned());
    Ok(Sink::publishing(endpoint, format!("bifrons{:016x}", fastrand::u64(..)), place))
}

impl Sink {
    /// `place` is the broker's name and the topic.
    pub(crate) fn publishing(endpoint: Endpoint, client_id: String, place: (String, String)) -> Self {
        let publisher = Publisher::new(endpoint, client_id, std::slice::from_ref(&place.1), None);
        Self::new(publisher, Revisions::Retract, place)
    }
}

impl Outlet for Publisher {
    fn take(&mut self, changes: &Changes) -> Result<()> {
        changes.envelopes()?.for_each(|envelope| self.queue(envelope.into()));
        Ok(())
    }

    fn batch_rows(&self) -> usize {
        4096
    }
}
