//! Tells when a broker has handed over its queue, which MQTT does not say. This is pure.
//!
//! A broker with messages queued keeps its window of unacknowledged ones full. When it answers a ping, it has seen
//! every acknowledgement before the ping, and we have every message before the answer, so the difference is how full
//! the window was. The queue is empty once that is zero, or less than it has been. The size of the window need not
//! be known, and traffic need not pause.

/// Counts the QoS 1 messages of one connection.
#[derive(Default)]
pub(super) struct Gauge {
    pub received: u64,
    pub acknowledged: u64,
    pongs: u64,
    /// The number of the ping that is under way, and what had been acknowledged before it.
    probe: Option<(u64, u64)>,
    fullest: u64,
}

impl Gauge {
    pub fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    /// The connection's ping of this number, counted from 1, has just been sent.
    pub fn probe(&mut self, ping: u64) {
        self.probe = Some((ping, self.acknowledged));
    }

    /// Counts the answer to any ping, and tells whether it shows that the queue is empty.
    pub fn pong(&mut self) -> bool {
        self.pongs += 1;
        let Some((_, acknowledged)) = self.probe.take_if(|(ping, _)| *ping <= self.pongs) else {
            return false;
        };
        let in_flight = self.received - acknowledged;
        self.fullest = self.fullest.max(in_flight);
        in_flight == 0 || in_flight < self.fullest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_is_empty_once_the_window_is_no_longer_full() {
        let mut gauge = Gauge::default();
        for (ping, acknowledged, received, is_empty) in
            [(1, 0, 20, false), (2, 500, 520, false), (3, 900, 903, true)]
        {
            gauge.acknowledged = acknowledged;
            gauge.probe(ping);
            (gauge.received, gauge.acknowledged) = (received, received);
            assert_eq!(gauge.pong(), is_empty, "{ping}");
        }
    }

    #[test]
    fn the_answer_to_an_earlier_ping_shows_nothing() {
        let mut gauge = Gauge::default();
        gauge.probe(2);
        assert_eq!([gauge.pong(), gauge.pong(), gauge.pong()], [false, true, false]);
    }
}
