//! What work and space cost. A plan's cost is milliseconds of evaluation for each second that passes.

use serde::{Deserialize, Serialize};

/// The constants of the cost model. A *state* is what an aggregate keeps for one group in one pane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Costs {
    /// Starting one evaluation.
    pub run_ns: f64,
    /// Finding that an event is in a window.
    pub scan_row_ns: f64,
    /// Decoding a byte of it.
    pub scan_byte_ns: f64,
    /// Finding a row's group.
    pub key_row_ns: f64,
    /// The same again, once the groups no longer fit the processor's cache.
    pub crowded_row_ns: f64,
    /// Adding a row to an accumulator.
    pub measure_row_ns: f64,
    /// What a row costs on top when its pane is kept.
    pub keep_row_ns: f64,
    /// Sorting a value for an exact quantile.
    pub sort_row_ns: f64,
    /// Looking a row up for an exact distinct count.
    pub distinct_row_ns: f64,
    /// One comparison of an exact top-k.
    pub compare_ns: f64,
    /// Adding a value to a KLL sketch.
    pub kll_row_ns: f64,
    /// Adding a value to a DDSketch.
    pub ddsketch_row_ns: f64,
    /// Adding a value to a HyperLogLog sketch.
    pub hll_row_ns: f64,
    /// Updating one counter, or the heap, of a Count-Min or Count-Sketch.
    pub counter_ns: f64,
    /// Merging a state that is in memory.
    pub merge_state_ns: f64,
    /// Merging a state of a summary.
    pub read_state_ns: f64,
    /// Storing one.
    pub write_state_ns: f64,
    /// What each of those costs on top for each byte of a state.
    pub state_byte_ns: f64,
    /// Translating a key between a summary and a language that numbers its keys.
    pub translate_key_ns: f64,
    /// Turning a state into a result.
    pub finish_state_ns: f64,
    /// Finding a pane of a summary.
    pub pane_ns: f64,
    /// Getting at the events between a window's edge and the nearest pane.
    pub edge_ns: f64,
    /// The milliseconds a second that a gigabyte of memory is worth.
    pub memory_gb_ms_per_s: f64,
    /// The same for disk space.
    pub disk_gb_ms_per_s: f64,
    /// The time over which work that is done once is spread.
    pub horizon_s: f64,
    /// The most events whose decoded columns queries can share.
    pub shared_scan_events_max: f64,
    /// Replaces the real size of a group's keys and accumulators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accumulator_bytes: Option<f64>,
    /// Replaces the real size of a group with a KLL, DDSketch or HyperLogLog sketch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sketch_bytes: Option<f64>,
}

impl Default for Costs {
    /// Fitted on two cores of a current server.
    fn default() -> Self {
        Self {
            run_ns: 350_000.0,
            scan_row_ns: 0.2,
            scan_byte_ns: 0.25,
            key_row_ns: 0.4,
            crowded_row_ns: 40.0,
            measure_row_ns: 0.4,
            keep_row_ns: 1.0,
            sort_row_ns: 30.0,
            distinct_row_ns: 22.0,
            compare_ns: 2.0,
            kll_row_ns: 15.0,
            ddsketch_row_ns: 9.0,
            hll_row_ns: 3.0,
            counter_ns: 5.0,
            merge_state_ns: 10.0,
            read_state_ns: 35.0,
            write_state_ns: 100.0,
            state_byte_ns: 1.5,
            translate_key_ns: 700.0,
            finish_state_ns: 20.0,
            pane_ns: 1_000.0,
            edge_ns: 150_000.0,
            memory_gb_ms_per_s: 12.5,
            disk_gb_ms_per_s: 0.125,
            horizon_s: 3600.0,
            shared_scan_events_max: 1e6,
            accumulator_bytes: None,
            sketch_bytes: None,
        }
    }
}

/// Work, and the space that is held meanwhile.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bill {
    pub(crate) ms_per_s: f64,
    pub(crate) memory_bytes: f64,
    pub(crate) disk_bytes: f64,
}

impl Bill {
    pub(crate) fn work(ms_per_s: f64) -> Self {
        Self { ms_per_s, ..Self::default() }
    }

    /// The bill as one number.
    pub(crate) fn cost(self, costs: &Costs) -> f64 {
        let space = self.memory_bytes * costs.memory_gb_ms_per_s + self.disk_bytes * costs.disk_gb_ms_per_s;
        self.ms_per_s + space / 1e9
    }
}

impl std::iter::Sum for Bill {
    fn sum<I: Iterator<Item = Self>>(bills: I) -> Self {
        bills.fold(Self::default(), |sum, bill| Self {
            ms_per_s: sum.ms_per_s + bill.ms_per_s,
            memory_bytes: sum.memory_bytes + bill.memory_bytes,
            disk_bytes: sum.disk_bytes + bill.disk_bytes,
        })
    }
}
