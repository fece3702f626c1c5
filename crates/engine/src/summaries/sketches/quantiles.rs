//! Quantiles from a KLL sketch or a DDSketch.

use arrow::array::ArrayRef;
use bifrons_planner::Sketch;
use datasketches::common::SearchCriteria;
use datasketches::ddsketch::{DdSketch, DdSketchBuilder, StoreKind};
use datasketches::kll::KllSketch;
use serde::{Deserialize, Serialize};

use super::{Values, serde_by_bytes};
use crate::panes::{Fold, Sweep};
use crate::summaries::NotANumber;

/// Up to this many values take less room than a sketch of them.
const FEW: usize = 256;

#[derive(Clone, Debug)]
struct Kll(KllSketch<i64>);
serde_by_bytes!(Kll, KllSketch::<i64>::serialize, KllSketch::<i64>::deserialize);

#[derive(Clone, Debug)]
struct Dd(DdSketch);
serde_by_bytes!(Dd, DdSketch::<u64>::serialize, DdSketch::<u64>::deserialize);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Digest {
    Kll(Kll),
    Dd(Dd),
}

/// Turns the bits of a float into an integer of the same order, and back.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

impl Digest {
    fn add(&mut self, value: f64) {
        match self {
            Self::Kll(Kll(sketch)) => sketch.update(ordered(value.to_bits().cast_signed())),
            Self::Dd(Dd(sketch)) => sketch.update(value),
        }
    }

    /// The value at an index among the `count` that were added.
    fn at(&self, index: u64, count: u64) -> Option<f64> {
        match self {
            Self::Kll(Kll(sketch)) => {
                let bits = sketch
                    .quantile((index as f64 + 0.5) / count as f64, SearchCriteria::Inclusive)
                    .ok()??;
                Some(f64::from_bits(ordered(bits).cast_unsigned()))
            }
            Self::Dd(Dd(sketch)) => {
                sketch.quantile(((index as f64 + 0.25) / (count - 1) as f64).min(1.0)).ok()?
            }
        }
    }
}

/// The finite values are in `few` until there are too many, and from then on in `digest`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct State {
    few: Vec<f64>,
    digest: Option<Box<Digest>>,
    finite: u64,
    /// How many were minus infinity, infinity, and NaN.
    others: [u64; 3],
}

#[derive(Debug)]
pub(super) struct Quantile {
    empty: Digest,
    fraction: f64,
    nan: NotANumber,
    values: Values,
}

impl Quantile {
    pub(super) fn new(sketch: Sketch, fraction: f64, nan: NotANumber, values: Values) -> Option<Self> {
        let empty = match sketch {
            Sketch::Kll { k } => Digest::Kll(Kll(KllSketch::new(k).ok()?)),
            // A store that collapses its bins would lose the bound for some values.
            Sketch::Dd { error_ppm } => Digest::Dd(Dd(DdSketchBuilder::new(f64::from(error_ppm) / 1e6)
                .store(StoreKind::UnboundedDense)
                .build()
                .ok()?)),
            _ => return None,
        };
        Some(Self { empty, fraction, nan, values })
    }

    fn push(&self, state: &mut State, value: f64) {
        state.finite += 1;
        if state.digest.is_none() && state.few.len() < FEW {
            return state.few.push(value);
        }
        // The seed follows from the values, so that the same events give the same answer.
        let begin = || match self.empty.clone() {
            Digest::Kll(Kll(sketch)) => {
                Digest::Kll(Kll(sketch.with_random_seed(state.few.iter().sum::<f64>().to_bits())))
            }
            other => other,
        };
        let digest = state.digest.get_or_insert_with(|| Box::new(begin()));
        std::mem::take(&mut state.few).into_iter().chain([value]).for_each(|value| digest.add(value));
    }

    fn result(&self, state: &State) -> Option<f64> {
        let ([lowest, highest, nans], mut few) = (state.others, state.few.clone());
        if nans > 0 && self.nan == NotANumber::Spoils {
            return Some(f64::NAN);
        }
        few.sort_unstable_by(f64::total_cmp);
        let first_nans = if self.nan == NotANumber::First { nans } else { 0 };
        let at = |index: u64| match index.checked_sub(first_nans).map(|index| index.checked_sub(lowest)) {
            None => Some(f64::NAN),
            Some(None) => Some(f64::NEG_INFINITY),
            Some(Some(index)) if index >= state.finite + highest => Some(f64::NAN),
            Some(Some(index)) if index >= state.finite => Some(f64::INFINITY),
            Some(Some(index)) => state
                .digest
                .as_ref()
                .map_or(few.get(index as usize).copied(), |digest| digest.at(index, state.finite)),
        };
        let rank = self.fraction * (state.finite + lowest + highest + nans).checked_sub(1)? as f64;
        let (low, high) = (at(rank.floor() as u64)?, at(rank.ceil() as u64)?);
        Some(if low == high { low } else { low * (1.0 - rank.fract()) + high * rank.fract() })
    }
}

impl Fold for Quantile {
    type State = State;
    const BYTES_PER_ROW: usize = 1;

    fn add(&self, states: &mut [State], panes: &[u32], arguments: &[ArrayRef]) {
        for (&pane, value) in panes.iter().zip(&self.values.floats(&arguments[0])) {
            let state = &mut states[pane as usize];
            match value {
                Some(value) if value.is_finite() => self.push(state, value),
                Some(value) => state.others[if value.is_nan() { 2 } else { usize::from(value > 0.0) }] += 1,
                None => {}
            }
        }
    }

    fn merge(&self, state: &mut State, other: &State) {
        state.others.iter_mut().zip(other.others).for_each(|(count, more)| *count += more);
        let mut loose = other.few.clone();
        match (state.digest.as_deref_mut(), other.digest.as_deref()) {
            (_, None) => {}
            (Some(Digest::Kll(Kll(sketch))), Some(Digest::Kll(Kll(more)))) => sketch.merge(more),
            // This only fails between sketches of different sizes.
            (Some(Digest::Dd(Dd(sketch))), Some(Digest::Dd(Dd(more)))) => drop(sketch.merge(more)),
            _ => {
                (loose, state.digest, state.finite) =
                    (std::mem::take(&mut state.few), other.digest.clone(), 0)
            }
        }
        state.finite += if other.digest.is_some() { other.finite } else { 0 };
        loose.into_iter().for_each(|value| self.push(state, value));
    }

    fn finish(&self, states: &[State], sweep: &Sweep) -> ArrayRef {
        self.values.results(sweep.fold(self, states, |state| self.result(state)), false)
    }
}
