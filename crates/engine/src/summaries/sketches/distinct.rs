//! Distinct counts from HyperLogLog.

use arrow::array::{Array, ArrayRef};
use datafusion::common::hash_utils::{HLL_RANDOM_STATE, create_hashes};
use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::{Values, serde_by_bytes};
use crate::panes::{Fold, Sweep};

#[derive(Clone)]
pub(super) struct Registers(HllUnion);
serde_by_bytes!(Registers, |union: &HllUnion| union.serialize(HllType::Hll8), |bytes| {
    let sketch = HllSketch::deserialize(bytes)?;
    HllUnion::new(sketch.lg_config_k()).map(|mut union| {
        union.update(&sketch);
        union
    })
});

pub(super) struct Distinct {
    empty: Registers,
    values: Values,
}

impl Distinct {
    pub(super) fn new(precision: u8, values: Values) -> Option<Self> {
        Some(Self { empty: Registers(HllUnion::new(precision).ok()?), values })
    }
}

impl std::fmt::Debug for Distinct {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "HyperLogLog of {}", self.empty.0.lg_max_k())
    }
}

impl Fold for Distinct {
    type State = Option<Registers>;
    const BYTES_PER_ROW: usize = 1;

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        let (mut hashes, nulls) = (vec![0; panes.len()], arguments[0].logical_nulls());
        // Every type that can be made distinct can be hashed.
        let hashes = create_hashes(&arguments[..1], &HLL_RANDOM_STATE, &mut hashes).unwrap_or_default();
        for (row, (&pane, hash)) in panes.iter().zip(hashes).enumerate() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                states[pane as usize].get_or_insert_with(|| self.empty.clone()).0.update_value(*hash);
            }
        }
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        match (state.as_mut(), other) {
            (Some(registers), Some(more)) => registers.0.update(&more.0.to_sketch(HllType::Hll8)),
            (None, _) => state.clone_from(other),
            (_, None) => {}
        }
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        let count = |state: &Self::State| {
            Some(state.as_ref().map_or(0.0, |registers| registers.0.estimate().round()))
        };
        self.values.results(sweep.fold(self, states, count), true)
    }

    fn is_portable(&self, _: &Self::State) -> bool {
        self.values.dialect.has_plain_values()
    }
}
