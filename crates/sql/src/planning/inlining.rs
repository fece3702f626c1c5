//! A limit on how far expressions grow when the optimiser writes a computed column's definition in place of its name.
//! `SELECT a + a AS a` doubles with each subquery.

use std::collections::HashMap;

use bifrons_engine::Result;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::syntax::REPEATING;

const INLINED_PARTS_MAX: usize = 100_000;

pub(super) fn check(plan: &LogicalPlan) -> Result<()> {
    sizes(plan).map(drop)
}

/// The parts of each computed column's definition, written out in full, by the column's name.
fn sizes(plan: &LogicalPlan) -> Result<HashMap<String, usize>> {
    plan.apply_subqueries(|subquery| check(subquery).map(|()| TreeNodeRecursion::Continue))?;
    let mut below = HashMap::new();
    for input in plan.inputs() {
        // A union names its columns after its first input.
        let (own, names) =
            (sizes(input)?, if let LogicalPlan::Union(_) = plan { plan } else { input }.schema());
        for (field, named) in input.schema().fields().iter().zip(names.fields()) {
            let size: &mut usize = below.entry(named.name().clone()).or_default();
            *size = own.get(field.name()).map_or(*size, |&own| own.max(*size));
        }
    }
    let size = |value: &Expr| {
        let Parts { written, inlined } = Parts::of(value, &below)?;
        if inlined > INLINED_PARTS_MAX && written > 0 {
            return plan_err!(
                "an expression has more than {INLINED_PARTS_MAX} parts, with the columns that it reads written out"
            );
        }
        Ok(written + inlined)
    };
    let own = plan.expressions().iter().map(size).collect::<Result<Vec<_>>>()?;
    Ok(match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
            plan.schema().fields().iter().map(|field| field.name().clone()).zip(own).collect()
        }
        _ => below,
    })
}

struct Parts {
    written: usize,
    /// Those of the columns that it reads.
    inlined: usize,
}

impl Parts {
    fn of(value: &Expr, columns: &HashMap<String, usize>) -> Result<Self> {
        let (written, inlined, copies) = match value {
            Expr::Column(column) => (0, columns.get(&column.name).copied().unwrap_or(0), 0),
            Expr::Alias(_) => (0, 0, 1),
            // These are rewritten with their arguments twice.
            Expr::Between(_) => (1, 0, 2),
            Expr::ScalarFunction(call) if REPEATING.contains(&call.name()) => (1, 0, 2),
            _ => (1, 0, 1),
        };
        let mut all = Self { written, inlined };
        value.apply_children(|argument| {
            let own = Self::of(argument, columns)?;
            all = Self {
                written: all.written + copies * own.written,
                inlined: all.inlined + copies * own.inlined,
            };
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(all)
    }
}
