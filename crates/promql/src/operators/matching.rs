//! Binary operators between two vectors. Series match if the labels that `on` or `ignoring` leave are equal.

use bifrons_engine::{Error, Result};
use bifrons_metrics::{Label, Labels};
use foldhash::HashMap;

use super::emptied;
use crate::formulas;
use crate::language::{Shared, unreadable};
use crate::registry::{NAMELESS, Registry, SeriesId, describes_metric};
use crate::relabel;
use crate::syntax::{Grouping, Operation, Side};
use crate::vector::{Track, each_instant, groups};

/// The tracks of both sides in one list, and the places of those that match each other.
struct Sides {
    tracks: Vec<Track>,
    /// Where the second side's begin.
    boundary: usize,
    groups: Vec<(SeriesId, Vec<usize>)>,
}

pub(super) fn apply(
    shared: &Shared,
    operation: &Operation,
    left: Vec<Track>,
    right: Vec<Track>,
) -> Result<Vec<Track>> {
    let is_swapped = matches!(operation.many, Some((Side::Right, _)));
    let (mut tracks, second) = if is_swapped { (right, left) } else { (left, right) };
    let (mut registry, boundary) = (shared.registry.lock(), tracks.len());
    tracks.extend(second);
    let groups =
        groups(tracks.iter().map(|track| operation.matching.key(&mut registry, track.id)).enumerate());
    let sides = Sides { tracks, boundary, groups };
    if operation.is_on_sets() {
        sides.choose(&operation.symbol)
    } else {
        sides.pair(&mut registry, operation, is_swapped)
    }
}

impl Sides {
    /// `and`, `or` and `unless`.
    fn choose(&self, symbol: &str) -> Result<Vec<Track>> {
        let mut chosen = emptied(&self.tracks);
        let (is_or, is_and) = (symbol == "or", symbol == "and");
        for (_, members) in &self.groups {
            each_instant(&self.tracks, members, |time, present| {
                let (left, right) =
                    present.split_at(present.partition_point(|&(member, _)| member < self.boundary));
                let kept = match is_or {
                    true if left.is_empty() => right,
                    false if right.is_empty() == is_and => &[],
                    _ => left,
                };
                kept.iter().for_each(|&(member, value)| chosen[member].push(time, value));
                Ok(())
            })?;
        }
        Ok(chosen)
    }

    /// Arithmetic and comparisons. The first side may have many series to a match, and the second has one.
    fn pair(&self, registry: &mut Registry, operation: &Operation, is_swapped: bool) -> Result<Vec<Track>> {
        let formula = formulas::binary(&operation.symbol).ok_or_else(|| unreadable(&operation.symbol))?;
        let is_filter = operation.is_filter();
        // Each result with the first series that it stems from, and each such series' latest partner and result.
        let (mut results, mut places) = (Vec::<(usize, Track)>::new(), HashMap::default());
        let mut latest = vec![(usize::MAX, 0); self.boundary];
        for (key, members) in &self.groups {
            each_instant(&self.tracks, members, |time, present| {
                let (many, (partner, other)) =
                    match present.split_at(present.partition_point(|one| one.0 < self.boundary)) {
                        ([], _) | (_, []) => return Ok(()),
                        ([_, _, ..], [_]) if operation.many.is_none() => {
                            return Err(ambiguous(
                                "many-to-one matching must be explicit (group_left/group_right)",
                            ));
                        }
                        (many, &[one]) => (many, one),
                        (_, [one, another, ..]) => {
                            return Err(self.duplicate(registry, *key, [one.0, another.0], is_swapped));
                        }
                    };
                for &(member, own) in many {
                    let (left, right) = if is_swapped { (other, own) } else { (own, other) };
                    let value = formula(left, right);
                    if is_filter && value == 0.0 {
                        continue;
                    }
                    if latest[member].0 != partner {
                        let id = result_series(
                            registry,
                            operation,
                            self.tracks[member].id,
                            self.tracks[partner].id,
                        );
                        let place = *places.entry(id).or_insert(results.len());
                        results.extend((place == results.len()).then(|| (member, Track::new(id))));
                        latest[member] = (partner, place);
                    }
                    let track = &mut results[latest[member].1].1;
                    if track.times.last() == Some(&time) {
                        return Err(ambiguous("grouping labels must ensure unique matches"));
                    }
                    track.push(time, if is_filter { left } else { value });
                }
                Ok(())
            })?;
        }
        results.sort_by_key(|&(member, _)| member);
        Ok(results.into_iter().map(|(_, track)| track).collect())
    }

    fn duplicate(&self, registry: &Registry, key: SeriesId, members: [usize; 2], is_swapped: bool) -> Error {
        let mut labels = members.map(|member| in_braces(registry.labels(self.tracks[member].id)));
        labels.sort();
        Error::Execution(format!(
            "found duplicate series for the match group {} on the {} hand-side of the operation: [{}];many-to-many \
             matching not allowed: matching labels must be unique on one side",
            in_braces(registry.labels(key)),
            if is_swapped { "left" } else { "right" },
            labels.join(", "),
        ))
    }
}

fn ambiguous(advice: &str) -> Error {
    Error::Execution(format!("multiple matches for labels: {advice}"))
}

fn in_braces(labels: &Labels) -> String {
    let labels: Vec<_> = labels.iter().map(|label| format!("{}={:?}", label.name(), label.value())).collect();
    format!("{{{}}}", labels.join(", "))
}

/// The series that results from `own` and its `partner` on the side that has one to a match.
fn result_series(
    registry: &mut Registry,
    operation: &Operation,
    own: SeriesId,
    partner: SeriesId,
) -> SeriesId {
    let keeps_name = operation.is_filter() && own & NAMELESS == 0;
    let is_kept = |label: &Label| {
        let is_matched = match (&operation.many, &operation.matching) {
            (Some(_), _) => true,
            (None, Grouping::By(names)) => names.iter().any(|name| name == label.name()),
            (None, Grouping::Without(names)) => names.iter().all(|name| name != label.name()),
        };
        is_matched && (keeps_name || !describes_metric(label))
    };
    let mut series = registry.narrowed(own, is_kept);
    for name in operation.many.iter().flat_map(|(_, included)| included) {
        let value = registry.labels(partner).get(name).unwrap_or_default().to_owned();
        series = relabel::set(registry, series, name, &value);
    }
    series
}
