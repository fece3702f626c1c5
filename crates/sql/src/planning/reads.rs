//! Which columns of its streams a plan reads, and which fields within them.
//!
//! Only projections and filters are followed, since the optimiser moves the reading of fields down to the scans.
//! Any other node is taken to read all that its inputs give.

use std::collections::BTreeMap;

use bifrons_engine::Result;
use bifrons_formats::input::Projection;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{Origin, Provided};

/// A column by its index, and the names that lead to a field within it.
type Path = (usize, Vec<String>);

/// Adds what `plan` reads of each stream.
pub(crate) fn reads(plan: &LogicalPlan, streams: &mut BTreeMap<String, Projection>) -> Result<()> {
    visit(plan, all(plan), streams)
}

fn all(plan: &LogicalPlan) -> Vec<Path> {
    (0..plan.schema().fields().len()).map(|index| (index, Vec::new())).collect()
}

fn visit(
    plan: &LogicalPlan,
    mut wanted: Vec<Path>,
    streams: &mut BTreeMap<String, Projection>,
) -> Result<()> {
    let mut has_subquery = false;
    plan.apply_subqueries(|subquery| {
        has_subquery = true;
        reads(subquery, streams).map(|()| TreeNodeRecursion::Continue)
    })?;
    match plan {
        LogicalPlan::TableScan(scan) => {
            let origin = scan.source.downcast_ref::<Provided>().map(|table| &table.origin);
            if let Some(stream) = origin.and_then(Origin::stream_name) {
                let own = streams.entry(stream.to_owned()).or_default();
                for (index, fields) in wanted {
                    own.add(&[vec![scan.projected_schema.field(index).name().clone()], fields].concat());
                }
            }
            Ok(())
        }
        LogicalPlan::SubqueryAlias(alias) => visit(&alias.input, wanted, streams),
        LogicalPlan::Filter(filter) if !has_subquery => {
            collect(&filter.predicate, filter.input.schema(), &mut wanted)?;
            visit(&filter.input, wanted, streams)
        }
        LogicalPlan::Projection(projection) if !has_subquery => {
            let (schema, mut below) = (projection.input.schema(), Vec::new());
            for (index, value) in projection.expr.iter().enumerate() {
                let Some((column, outer)) = path(value, schema) else {
                    collect(value, schema, &mut below)?;
                    continue;
                };
                let inner = wanted.iter().filter(|(own, _)| *own == index);
                below.extend(inner.map(|(_, inner)| (column, [&outer[..], inner].concat())));
            }
            visit(&projection.input, below, streams)
        }
        _ => plan.inputs().into_iter().try_for_each(|input| reads(input, streams)),
    }
}

/// What a value is, if that is a column or a field within one.
fn path(value: &Expr, schema: &DFSchema) -> Option<Path> {
    match value {
        Expr::Alias(alias) => path(&alias.expr, schema),
        Expr::Column(column) => Some((schema.maybe_index_of_column(column)?, Vec::new())),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            let (base, names) = call.args.split_first()?;
            let (column, mut fields) = path(base, schema)?;
            for name in names {
                fields.push(name.as_literal()?.try_as_str()??.to_owned());
            }
            Some((column, fields))
        }
        _ => None,
    }
}

/// Adds the columns and fields from which a value is computed.
fn collect(value: &Expr, schema: &DFSchema, paths: &mut Vec<Path>) -> Result<()> {
    let visit = |part: &Expr| {
        match (path(part, schema), part) {
            (Some(path), _) => paths.push(path),
            (None, Expr::Column(column)) => paths.push((schema.index_of_column(column)?, Vec::new())),
            (None, _) => return Ok(TreeNodeRecursion::Continue),
        }
        Ok(TreeNodeRecursion::Jump)
    };
    value.apply(visit).map(drop)
}
