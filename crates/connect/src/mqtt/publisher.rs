//! Publishes at QoS 1, with as many messages in flight as the broker takes.
//!
//! The session is not persistent. What was in flight on a connection that broke is published anew on the next.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::connection::Connection;
use super::endpoint::Endpoint;
use super::packets::{Incoming, Outgoing, unexpected};
use crate::destination::Destination;
use crate::error::{Error, Result, invalid};

const IN_FLIGHT_MAX: u16 = 1024;

/// Sends each message to each of its topics.
pub(crate) struct Publisher {
    endpoint: Endpoint,
    client_id: String,
    topics: Vec<Arc<str>>,
    /// The store that has the messages already, and whose sources are to ignore them.
    stored_by: Option<String>,
    connection: Option<Connection>,
    waiting: VecDeque<Publication>,
    in_flight: VecDeque<(u16, Publication)>,
    /// Whether the first that waits is too large.
    is_refused: bool,
}

struct Publication {
    topic: Arc<str>,
    payload: Bytes,
}

impl Publisher {
    pub fn new(endpoint: Endpoint, client_id: String, topics: &[String], stored_by: Option<String>) -> Self {
        let topics = topics.iter().map(|topic| topic.as_str().into()).collect();
        let (waiting, in_flight) = Default::default();
        Self {
            endpoint,
            client_id,
            topics,
            stored_by,
            connection: None,
            waiting,
            in_flight,
            is_refused: false,
        }
    }

    /// Queues a message for the next flush.
    pub fn queue(&mut self, payload: Bytes) {
        let publication =
            |topic: &Arc<str>| Publication { topic: Arc::clone(topic), payload: payload.clone() };
        self.waiting.extend(self.topics.iter().map(publication));
    }

    /// Stops at a message that is too large, once those before it are acknowledged, and gives the reason.
    async fn publish_all(&mut self) -> io::Result<Option<io::Error>> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(&self.endpoint, &self.client_id, false).await?),
        };
        let window = connection.terms.receive_maximum.unwrap_or(u16::MAX).clamp(1, IN_FLIGHT_MAX);
        while !(self.waiting.is_empty() && self.in_flight.is_empty()) {
            while self.in_flight.len() < window.into()
                && let Some(Publication { topic, payload }) = self.waiting.front()
            {
                let (id, stored_by) = (connection.next_id(), self.stored_by.as_deref());
                match connection.send(Outgoing::Publish { id, topic, payload, stored_by }) {
                    Ok(()) => {}
                    Err(reason) if self.in_flight.is_empty() => return Ok(Some(reason)),
                    Err(_) => break,
                }
                self.in_flight.extend(self.waiting.pop_front().map(|publication| (id, publication)));
            }
            connection.prompt();
            connection.exchange().await?;
            take_answers(connection, &mut self.in_flight)?;
        }
        Ok(None)
    }

    fn disconnect(&mut self, error: &io::Error) -> Error {
        self.connection = None;
        while let Some((_, publication)) = self.in_flight.pop_back() {
            self.waiting.push_front(publication);
        }
        Error::Unreachable(format!("the broker {}: {error}", self.endpoint.address))
    }
}

fn take_answers(connection: &mut Connection, in_flight: &mut VecDeque<(u16, Publication)>) -> io::Result<()> {
    while let Some(packet) = connection.receive()? {
        match packet {
            Incoming::Answer { id, refusal } => {
                let place = in_flight.iter().position(|(sent, _)| *sent == id).ok_or_else(unexpected)?;
                if let Some(reason) = refusal {
                    let topic = &in_flight[place].1.topic;
                    return Err(io::Error::other(format!("it refused a message to {topic}: {reason}")));
                }
                in_flight.remove(place);
            }
            Incoming::Pong => {}
            _ => return Err(unexpected()),
        }
    }
    Ok(())
}

#[async_trait]
impl Destination for Publisher {
    async fn flush(&mut self) -> Result<()> {
        self.is_refused = false;
        let refusal = self.publish_all().await.map_err(|error| self.disconnect(&error))?;
        self.is_refused = refusal.is_some();
        let address = &self.endpoint.address;
        refusal.map_or(Ok(()), |reason| {
            Err(invalid!("a message is too large for the broker {address}: {reason}"))
        })
    }

    fn take_refused(&mut self) -> Option<Vec<u8>> {
        let refused = self.waiting.pop_front_if(|_| std::mem::take(&mut self.is_refused))?;
        Some(refused.payload.into())
    }

    async fn idle(&mut self) -> Error {
        let Some(connection) = &mut self.connection else { return std::future::pending().await };
        loop {
            if let Err(error) =
                connection.exchange().await.and_then(|()| take_answers(connection, &mut self.in_flight))
            {
                return self.disconnect(&error);
            }
        }
    }

    async fn close(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }
}
