//! The packets that a client at QoS 1 needs, the same for both versions. rumqttc reads and writes their bytes.

use std::io;

use bytes::{Bytes, BytesMut};
use rumqttc::mqttbytes as bytes4;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes as bytes5;
use rumqttc::v5::mqttbytes::v5;

use super::config::MqttVersion;
use super::endpoint::Endpoint;

/// The user property of a message that its sender has stored itself.
const STORED_BY: &str = "bifrons-stored-by";
/// Stands in for it at the end of an event line, since 3.1.1 has no properties.
const STORED_COMMENT: &str = " # stored by ";

/// What the client sends.
#[derive(Clone, Copy)]
pub(super) enum Outgoing<'a> {
    Connect { endpoint: &'a Endpoint, client_id: &'a str, is_persistent: bool },
    Subscribe { id: u16, filter: &'a str, wants_retained: bool },
    Unsubscribe { id: u16, filter: &'a str },
    Publish { id: u16, topic: &'a str, payload: &'a Bytes, stored_by: Option<&'a str> },
    Acknowledge { id: u16 },
    Ping,
    Disconnect,
}

/// What the broker sends.
pub(super) enum Incoming {
    Connected(Terms),
    Message(Message),
    /// The answer to a subscription or a publication: why it failed, if it did.
    Answer {
        id: u16,
        refusal: Option<String>,
    },
    Unsubscribed,
    Pong,
}

/// What a broker says when it accepts a connection.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub has_session: bool,
    pub keep_alive_secs: Option<u16>,
    pub receive_maximum: Option<u16>,
    pub packet_bytes_max: Option<u32>,
}

/// A message from a subscription.
pub(super) struct Message {
    /// `None` at QoS 0, which is not acknowledged.
    pub id: Option<u16>,
    pub topic: Bytes,
    pub payload: Bytes,
    /// Whether the broker sends it because of a new subscription, and not because it was just published.
    pub is_retained: bool,
    /// Whether the broker has sent it before, and had no acknowledgement.
    pub is_resent: bool,
    pub content_type: Option<String>,
    stored_by: Option<String>,
}

impl Message {
    /// Whether it was published with this `stored_by`.
    pub fn is_stored_by(&self, store: &str) -> bool {
        let rest = self.payload.strip_suffix(store.as_bytes());
        self.stored_by.as_deref() == Some(store)
            || rest.is_some_and(|rest| rest.ends_with(STORED_COMMENT.as_bytes()))
    }
}

impl Outgoing<'_> {
    pub fn write(self, version: MqttVersion, terms: &Terms, output: &mut BytesMut) -> io::Result<()> {
        match version {
            MqttVersion::V5 => {
                self.to_v5().write(output, terms.packet_bytes_max).map_err(io::Error::other)?
            }
            MqttVersion::V311 => self.to_v4().write(output, usize::MAX).map_err(io::Error::other)?,
        };
        Ok(())
    }

    fn to_v5(self) -> v5::Packet {
        const QOS: bytes5::QoS = bytes5::QoS::AtLeastOnce;
        match self {
            Self::Connect { endpoint, client_id, is_persistent } => {
                // With a Maximum Packet Size, the broker would drop a longer message without a word.
                let properties = v5::ConnectProperties {
                    session_expiry_interval: is_persistent.then_some(endpoint.session_expiry_secs),
                    receive_maximum: Some(endpoint.receive_maximum.get()),
                    ..v5::ConnectProperties::new()
                };
                let connect = v5::Connect {
                    keep_alive: endpoint.keep_alive_secs.get(),
                    client_id: client_id.to_owned(),
                    clean_start: !is_persistent,
                    properties: Some(properties),
                };
                let login =
                    endpoint.login.as_ref().map(|(user, password)| v5::Login::new(user, password.reveal()));
                v5::Packet::Connect(connect, None, login)
            }
            Self::Subscribe { id, filter, wants_retained } => {
                let retain_forward_rule = if wants_retained {
                    v5::RetainForwardRule::OnEverySubscribe
                } else {
                    v5::RetainForwardRule::Never
                };
                let filter = v5::Filter { retain_forward_rule, ..v5::Filter::new(filter, QOS) };
                v5::Packet::Subscribe(v5::Subscribe { pkid: id, ..v5::Subscribe::new(filter, None) })
            }
            Self::Unsubscribe { id, filter } => {
                v5::Packet::Unsubscribe(v5::Unsubscribe { pkid: id, ..v5::Unsubscribe::new(filter, None) })
            }
            Self::Publish { id, topic, payload, stored_by } => {
                let properties = stored_by.map(|store| v5::PublishProperties {
                    user_properties: vec![(STORED_BY.to_owned(), store.to_owned())],
                    ..v5::PublishProperties::default()
                });
                v5::Packet::Publish(v5::Publish {
                    pkid: id,
                    ..v5::Publish::new(topic, QOS, payload.clone(), properties)
                })
            }
            Self::Acknowledge { id } => v5::Packet::PubAck(v5::PubAck::new(id, None)),
            Self::Ping => v5::Packet::PingReq(v5::PingReq),
            Self::Disconnect => {
                v5::Packet::Disconnect(v5::Disconnect::new(v5::DisconnectReasonCode::NormalDisconnection))
            }
        }
    }

    fn to_v4(self) -> v4::Packet {
        const QOS: bytes4::QoS = bytes4::QoS::AtLeastOnce;
        match self {
            Self::Connect { endpoint, client_id, is_persistent } => v4::Packet::Connect(v4::Connect {
                keep_alive: endpoint.keep_alive_secs.get(),
                clean_session: !is_persistent,
                login: endpoint
                    .login
                    .as_ref()
                    .map(|(user, password)| v4::Login::new(user, password.reveal())),
                ..v4::Connect::new(client_id)
            }),
            Self::Subscribe { id, filter, .. } => {
                v4::Packet::Subscribe(v4::Subscribe { pkid: id, ..v4::Subscribe::new(filter, QOS) })
            }
            Self::Unsubscribe { id, filter } => {
                v4::Packet::Unsubscribe(v4::Unsubscribe { pkid: id, ..v4::Unsubscribe::new(filter) })
            }
            Self::Publish { id, topic, payload, stored_by } => {
                let comment = stored_by.map(|store| format!("{STORED_COMMENT}{store}")).unwrap_or_default();
                let payload = [payload, comment.as_bytes()].concat();
                v4::Packet::Publish(v4::Publish { pkid: id, ..v4::Publish::new(topic, QOS, payload) })
            }
            Self::Acknowledge { id } => v4::Packet::PubAck(v4::PubAck::new(id)),
            Self::Ping => v4::Packet::PingReq,
            Self::Disconnect => v4::Packet::Disconnect,
        }
    }
}

impl Incoming {
    /// Takes the first packet of `input`, if all of it is there. One that ends the connection is an error.
    pub fn read(version: MqttVersion, input: &mut BytesMut) -> io::Result<Option<Self>> {
        // Reading gives the same error for a packet that is malformed as for one that is still on its way.
        if let Err(bytes4::Error::InsufficientBytes(_)) = bytes4::check(input.iter(), usize::MAX) {
            return Ok(None);
        }
        let malformed =
            |error| io::Error::new(io::ErrorKind::InvalidData, format!("it sent a bad packet ({error})"));
        Ok(Some(match version {
            MqttVersion::V5 => {
                Self::from_v5(v5::Packet::read(input, None).map_err(|error| malformed(error.to_string()))?)?
            }
            MqttVersion::V311 => Self::from_v4(
                v4::Packet::read(input, usize::MAX).map_err(|error| malformed(error.to_string()))?,
            )?,
        }))
    }

    fn from_v5(packet: v5::Packet) -> io::Result<Self> {
        Ok(match packet {
            v5::Packet::ConnAck(v5::ConnAck {
                code: v5::ConnectReturnCode::Success,
                session_present,
                properties,
            }) => Self::Connected(Terms {
                has_session: session_present,
                keep_alive_secs: properties.as_ref().and_then(|terms| terms.server_keep_alive),
                receive_maximum: properties.as_ref().and_then(|terms| terms.receive_max),
                packet_bytes_max: properties.as_ref().and_then(|terms| terms.max_packet_size),
            }),
            v5::Packet::ConnAck(answer) => return Err(refused(answer.code)),
            v5::Packet::Publish(publish) => {
                let properties = publish.properties.unwrap_or_default();
                let stored_by = properties.user_properties.into_iter().find(|(name, _)| name == STORED_BY);
                Self::Message(Message {
                    id: (publish.qos != bytes5::QoS::AtMostOnce).then_some(publish.pkid),
                    topic: publish.topic,
                    payload: publish.payload,
                    is_retained: publish.retain,
                    is_resent: publish.dup,
                    content_type: properties.content_type,
                    stored_by: stored_by.map(|(_, store)| store),
                })
            }
            v5::Packet::PubAck(v5::PubAck { pkid, reason, .. }) => {
                let is_taken =
                    matches!(reason, v5::PubAckReason::Success | v5::PubAckReason::NoMatchingSubscribers);
                Self::Answer { id: pkid, refusal: (!is_taken).then(|| in_words(reason)) }
            }
            v5::Packet::SubAck(v5::SubAck { pkid, return_codes, .. }) => {
                let failed =
                    return_codes.iter().find(|code| !matches!(code, v5::SubscribeReasonCode::Success(_)));
                Self::Answer { id: pkid, refusal: failed.map(in_words) }
            }
            v5::Packet::UnsubAck(_) => Self::Unsubscribed,
            v5::Packet::PingResp(_) => Self::Pong,
            v5::Packet::Disconnect(leave) => {
                return Err(io::Error::other(format!(
                    "it closed the connection: {}",
                    in_words(leave.reason_code)
                )));
            }
            _ => return Err(unexpected()),
        })
    }

    fn from_v4(packet: v4::Packet) -> io::Result<Self> {
        Ok(match packet {
            v4::Packet::ConnAck(v4::ConnAck { code: v4::ConnectReturnCode::Success, session_present }) => {
                Self::Connected(Terms { has_session: session_present, ..Terms::default() })
            }
            v4::Packet::ConnAck(answer) => return Err(refused(answer.code)),
            v4::Packet::Publish(publish) => Self::Message(Message {
                id: (publish.qos != bytes4::QoS::AtMostOnce).then_some(publish.pkid),
                topic: publish.topic.into(),
                payload: publish.payload,
                is_retained: publish.retain,
                is_resent: publish.dup,
                content_type: None,
                stored_by: None,
            }),
            v4::Packet::PubAck(answer) => Self::Answer { id: answer.pkid, refusal: None },
            v4::Packet::SubAck(v4::SubAck { pkid, return_codes }) => {
                let failed = return_codes.iter().find(|&&code| code == v4::SubscribeReasonCode::Failure);
                Self::Answer { id: pkid, refusal: failed.map(in_words) }
            }
            v4::Packet::UnsubAck(_) => Self::Unsubscribed,
            v4::Packet::PingResp => Self::Pong,
            _ => return Err(unexpected()),
        })
    }
}

pub(super) fn unexpected() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it sent a packet out of turn")
}

fn refused(code: impl std::fmt::Debug) -> io::Error {
    io::Error::other(format!("it refused the connection: {}", in_words(code)))
}

/// `NotAuthorized` as "not authorized".
fn in_words(code: impl std::fmt::Debug) -> String {
    let name = format!("{code:?}");
    let spaced =
        name.chars().flat_map(|letter| letter.is_uppercase().then_some(' ').into_iter().chain([letter]));
    spaced.skip(1).collect::<String>().to_lowercase()
}
