//! One named broker: its routes, and the sessions that serve them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bifrons::live::Live;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::address::Address;
use super::config::{MqttBroker, MqttSink, MqttSource};
use super::endpoint::Endpoint;
use super::memory::Memory;
use super::publisher::Publisher;
use super::route::Route;
use super::subscriptions::Plan;
use super::{session, topic};
use crate::connectors::Context;
use crate::error::{Result, invalid};
use crate::source::{Feed, Reading};
use crate::status::SourceStatus;

/// A topic filter and the stream that it feeds.
pub(super) type Wish = (String, String);

pub(crate) struct Broker {
    pub(super) name: String,
    pub(super) endpoint: Endpoint,
    /// Begins every client identifier, and marks the messages that this store has already.
    pub(super) client_id: String,
    pub(super) sinks: Vec<MqttSink>,
    open_topics: Vec<String>,
    /// The routes of the declared sources.
    declared: Vec<Arc<Route>>,
    memory: tokio::sync::Mutex<Memory>,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    /// The routes that only queries ask for, or `None` before the first call of `follow`.
    wished: Option<BTreeMap<Wish, Arc<Route>>>,
    sessions: BTreeMap<usize, Handle>,
    generation: u64,
}

struct Handle {
    plan: watch::Sender<Arc<Plan>>,
    /// The generation of the latest plan that the broker has answered, or could not be asked about.
    settled: watch::Receiver<u64>,
}

impl Broker {
    /// `sources` are declared outside its table.
    pub(super) async fn new(
        live: &Live,
        name: &str,
        config: &MqttBroker,
        sources: &[(String, Feed)],
    ) -> Result<Self> {
        let url = config.url.as_ref().ok_or_else(|| invalid!("it has no url"))?;
        let endpoint = Endpoint::new(Address::of_broker(url.reveal())?, config)?;
        config.open_topics.iter().try_for_each(|filter| topic::check_filter(filter))?;
        let mut seen = BTreeSet::new();
        for MqttSink { query, topic } in &config.sinks {
            topic::check_topic(topic)?;
            if !seen.insert((query, topic)) {
                return Err(invalid!("the sink from \"{query}\" to {topic} is declared twice"));
            }
        }
        let memory = Memory::load(live, name).await?;
        let mut declared = Vec::new();
        for MqttSource { stream, topics, format, time } in &config.sources {
            let feed = Feed::new(stream.clone(), Reading::new(format.as_deref(), time.as_deref(), false)?)?;
            if topics.is_empty() {
                return Err(invalid!("a source needs topics"));
            }
            topics.iter().try_for_each(|filter| declare(filter, &feed, &memory, &mut declared))?;
        }
        sources.iter().try_for_each(|(filter, feed)| declare(filter, feed, &memory, &mut declared))?;
        Ok(Self {
            name: name.to_owned(),
            endpoint,
            client_id: config.client_id.clone().unwrap_or_else(|| memory.identity.clone()),
            sinks: config.sinks.clone(),
            open_topics: config.open_topics.clone(),
            declared,
            memory: memory.into(),
            current: Mutex::default(),
        })
    }

    /// Whether a declared source feeds `stream`.
    pub(super) fn feeds(&self, stream: &str) -> bool {
        self.declared.iter().any(|route| route.stream == stream)
    }

    /// Whether a declared source stores all of `filter` in `stream`.
    pub(super) fn declares(&self, filter: &str, stream: &str) -> bool {
        is_covered(&self.declared, filter, stream)
    }

    /// Refuses a filter that the operator has not opened to queries and replays.
    pub(super) fn check_open(&self, filter: &str) -> Result<()> {
        topic::check_filter(filter)?;
        if filter.starts_with("$share/") {
            return Err(invalid!(
                "only a declared source may share a subscription, since it takes messages from others"
            ));
        }
        if !self.open_topics.iter().any(|open| topic::covers(open, filter)) {
            return Err(invalid!(
                "the topic {filter} is outside the open_topics of the broker \"{}\"",
                self.name
            ));
        }
        Ok(())
    }

    /// Subscribes to the declared sources and to `wishes`, and to nothing else. Calls must not overlap.
    pub(super) async fn follow(self: &Arc<Self>, context: &Context, wishes: BTreeSet<Wish>) -> Result<()> {
        let mut before = match &self.current.lock().wished {
            Some(wished) if wished.keys().eq(&wishes) => return Ok(()),
            wished => wished.clone().unwrap_or_default(),
        };
        let mut memory = self.memory.lock().await;
        let route = |wish: Wish| {
            let new = || new_route(&wish.0, &wish.1, Reading::default(), &self.declared, &memory);
            let route = before.remove(&wish).unwrap_or_else(new);
            (wish, route)
        };
        let wished: BTreeMap<_, _> = wishes.into_iter().map(route).collect();
        let routes = self.declared.iter().chain(wished.values());
        let plans =
            memory.change(&context.live, &self.name, |memory| Plan::for_sessions(routes, memory)).await?;

        let mut current = self.current.lock();
        current.wished = Some(wished);
        current.generation += 1;
        let Current { sessions, generation, .. } = &mut *current;
        for (number, plan) in plans {
            let plan = Arc::new(Plan { generation: *generation, ..plan });
            let handle = sessions.entry(number).or_insert_with(|| {
                let ((plan, plans), (settle, settled)) =
                    (watch::channel(Arc::clone(&plan)), watch::channel(0));
                context.spawn(session::run(context.clone(), Arc::clone(self), number, plans, settle));
                Handle { plan, settled }
            });
            handle.plan.send_replace(plan);
        }
        Ok(())
    }

    /// Returns when every session has settled on the plan that it has now.
    pub(super) async fn settled(&self) {
        let goal = |handle: &Handle| (handle.settled.clone(), handle.plan.borrow().generation);
        let goals: Vec<_> = self.current.lock().sessions.values().map(goal).collect();
        for (mut settled, generation) in goals {
            drop(settled.wait_for(|&settled| settled >= generation).await);
        }
    }

    /// Notes that the broker has confirmed these routes.
    pub(super) async fn confirm(&self, live: &Live, routes: &[Arc<Route>]) -> Result<()> {
        if routes.iter().any(|route| !route.was_confirmed()) {
            let confirm = |memory: &mut Memory| {
                routes.iter().for_each(|route| memory.confirm(&route.filter, &route.stream))
            };
            self.memory.lock().await.change(live, &self.name, confirm).await?;
        }
        routes.iter().for_each(|route| route.confirm());
        Ok(())
    }

    fn routes(&self) -> Vec<Arc<Route>> {
        let current = self.current.lock();
        self.declared.iter().chain(current.wished.iter().flat_map(BTreeMap::values)).cloned().collect()
    }

    pub(super) fn sources(&self) -> Vec<SourceStatus> {
        self.routes().iter().map(|route| route.status(&self.name)).collect()
    }

    /// The streams in which a message to `topic` would be stored now.
    pub fn streams_of(&self, topic: &str) -> Vec<String> {
        let matching = self.routes().into_iter().filter(|route| topic::covers(&route.filter, topic));
        matching.map(|route| route.stream.clone()).collect()
    }

    /// Publishes event lines that this store has already, so that its own sources ignore them.
    pub fn echo_free_publisher(&self, topics: &[String]) -> Result<Publisher> {
        topics.iter().try_for_each(|name| topic::check_topic(name).and_then(|()| self.check_open(name)))?;
        let client_id = format!("{}-replay", self.client_id);
        Ok(Publisher::new(self.endpoint.clone(), client_id, topics, Some(self.client_id.clone())))
    }
}

/// Adds a route, unless an earlier one makes it needless.
fn declare(filter: &str, feed: &Feed, memory: &Memory, routes: &mut Vec<Arc<Route>>) -> Result<()> {
    let Feed { stream, reading } = feed;
    topic::check_filter(filter)?;
    if !is_covered(routes, filter, stream) {
        routes.push(new_route(filter, stream, reading.clone(), routes, memory));
    } else if (routes.iter()).any(|route| {
        route.stream == *stream && topic::covers(&route.filter, filter) && route.reading != *reading
    }) {
        return Err(invalid!(
            "an earlier source of \"{stream}\" takes all of {filter}: put the narrower one first"
        ));
    }
    Ok(())
}

fn is_covered(routes: &[Arc<Route>], filter: &str, stream: &str) -> bool {
    routes.iter().any(|route| route.stream == stream && topic::covers(&route.filter, filter))
}

fn new_route(
    filter: &str,
    stream: &str,
    reading: Reading,
    earlier: &[Arc<Route>],
    memory: &Memory,
) -> Arc<Route> {
    let rivals =
        earlier.iter().filter(|route| route.stream == stream && topic::overlap(&route.filter, filter));
    let yields_to = rivals.map(|route| route.filter.clone()).collect();
    Arc::new(Route::new(filter, stream, reading, yields_to, memory.filters_of(stream)))
}
