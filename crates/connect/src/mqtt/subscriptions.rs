//! What a session should be subscribed to, and what one connection has asked for.
//!
//! Every connection subscribes afresh, even if its session is present: a broker that restarted from an old snapshot
//! may have the session and lack a filter. Repeating a subscription interrupts no message.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use super::connection::Connection;
use super::inbox::{Inbox, Letter};
use super::memory::Memory;
use super::packets::{Message, Outgoing};
use super::route::Route;
use super::topic;

/// The filters of one session, no two of which overlap.
#[derive(Default)]
pub(super) struct Plan {
    pub generation: u64,
    pub routes: BTreeMap<String, Vec<Arc<Route>>>,
    /// Filters that are no longer wanted, and that the session may still have.
    pub stale: Vec<String>,
}

impl Plan {
    /// A plan for each session that there has ever been.
    pub fn for_sessions<'a>(
        routes: impl Iterator<Item = &'a Arc<Route>>,
        memory: &mut Memory,
    ) -> BTreeMap<usize, Self> {
        let mut plans = BTreeMap::<_, Self>::new();
        for route in routes {
            let plan = plans.entry(memory.assign(&route.filter)).or_default();
            plan.routes.entry(route.filter.clone()).or_default().push(Arc::clone(route));
        }
        for (filter, session, was_confirmed) in memory.filters() {
            let plan = plans.entry(session).or_default();
            if was_confirmed && !plan.routes.contains_key(filter) {
                plan.stale.push(filter.to_owned());
            }
        }
        plans
    }

    pub fn all_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.values().flatten()
    }
}

/// A route on one connection.
struct Outlet {
    route: Arc<Route>,
    /// Whether this is its first subscription ever, which alone takes retained messages.
    is_first: bool,
}

/// The subscriptions of one connection.
#[derive(Default)]
pub(super) struct Subscriptions {
    outlets: HashMap<String, Vec<Outlet>>,
    /// The filters that a topic may match without being equal to them.
    patterns: Vec<String>,
    /// The routes that each unanswered request is for.
    requests: HashMap<u16, Vec<Arc<Route>>>,
    /// The filters that it has unsubscribed.
    dropped: BTreeSet<String>,
}

impl Subscriptions {
    /// Sends the requests that lead from here to `plan`.
    pub fn apply(&mut self, plan: &Plan, connection: &mut Connection) -> io::Result<()> {
        let mut before = std::mem::take(&mut self.outlets);
        for (filter, routes) in &plan.routes {
            let mut outlets = before.remove(filter).unwrap_or_default();
            outlets.retain(|outlet| routes.iter().any(|route| Arc::ptr_eq(route, &outlet.route)));
            let is_new =
                |route: &&Arc<Route>| !outlets.iter().any(|outlet| Arc::ptr_eq(route, &outlet.route));
            let new: Vec<_> = routes.iter().filter(is_new).cloned().collect();
            if !new.is_empty() {
                // The broker will send the retained messages again, which the others have had.
                outlets.iter_mut().for_each(|outlet| outlet.is_first &= !outlet.route.was_confirmed());
                outlets.extend(
                    new.iter()
                        .map(|route| Outlet { route: Arc::clone(route), is_first: !route.was_confirmed() }),
                );
                let (id, wants_retained) =
                    (connection.next_id(), outlets.iter().any(|outlet| outlet.is_first));
                connection.send(Outgoing::Subscribe { id, filter, wants_retained })?;
                self.requests.insert(id, new);
                self.dropped.remove(filter);
            }
            self.outlets.insert(filter.clone(), outlets);
        }
        let left_over = if connection.terms.has_session { &plan.stale[..] } else { &[] };
        for filter in before.keys().chain(left_over) {
            if self.dropped.insert(filter.clone()) {
                let id = connection.next_id();
                connection.send(Outgoing::Unsubscribe { id, filter })?;
            }
        }
        self.patterns =
            plan.routes.keys().filter(|filter| filter.contains(['+', '#', '$'])).cloned().collect();
        Ok(())
    }

    /// The routes that the broker's answer `id` is about.
    pub fn answer(&mut self, id: u16) -> Vec<Arc<Route>> {
        self.requests.remove(&id).unwrap_or_default()
    }

    pub fn is_settled(&self) -> bool {
        self.requests.is_empty()
    }

    /// Gives a message to the routes of its filter. One for a filter that was dropped meanwhile has none.
    pub fn deliver(&self, message: &Message, arrival_ms: i64, inbox: &mut Inbox) {
        let topic = &*String::from_utf8_lossy(&message.topic);
        let by_pattern =
            || self.outlets.get(self.patterns.iter().find(|filter| topic::covers(filter, topic))?);
        let letter = Letter {
            topic,
            content_type: message.content_type.as_deref(),
            payload: &message.payload,
            arrival_ms,
        };
        for Outlet { route, is_first } in self.outlets.get(topic).or_else(by_pattern).into_iter().flatten() {
            // A retained message that is sent again may have been lost in a crash right after the first subscription.
            if !message.is_retained || message.is_resent || (*is_first && !route.has_had(topic)) {
                route.deliver(letter, inbox);
            }
        }
    }
}
