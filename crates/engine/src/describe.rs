//! A plan in words, for `explain`.

use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::node::{Node, Scan, Step};

use crate::plan::Plan;
use crate::reach::is_constant;

impl Plan {
    /// The operators as an indented tree, with what is precomputed and why. `scan` words each scan.
    pub fn describe(&self, scan: &dyn Fn(&Scan) -> String) -> String {
        let names: Vec<_> = self.schema().fields().iter().map(|field| field.name().as_str()).collect();
        let mut text = format!("Output {}\n", names.join(", "));
        let mut pending = match &self.logical {
            LogicalPlan::Projection(output) => vec![(&*output.input, 1)],
            other => vec![(other, 1)],
        };
        while let Some((plan, mut depth)) = pending.pop() {
            if let Some(line) = line(plan, scan) {
                text += &format!("{:indent$}{line}", "", indent = 2 * depth);
                text += &note(plan).map_or("\n".to_owned(), |note| format!("  [{note}]\n"));
                depth += 1;
            }
            pending.extend(plan.inputs().into_iter().rev().map(|input| (input, depth)));
        }
        text
    }
}

/// What a node does, unless it only drops or renames columns.
fn line(plan: &LogicalPlan, scan: &dyn Fn(&Scan) -> String) -> Option<String> {
    Some(match (plan, Node::of(plan)) {
        (LogicalPlan::Filter(filter), _) => format!("Filter {}", expression(&filter.predicate)),
        (LogicalPlan::Projection(projection), _) => {
            let computed = projection.expr.iter().filter_map(|value| match value {
                Expr::Alias(alias) if matches!(*alias.expr, Expr::ScalarFunction(_)) => {
                    Some(format!("{} = {}", alias.name, expression(&alias.expr)))
                }
                _ => None,
            });
            let computed: Vec<_> = computed.collect();
            (!computed.is_empty()).then(|| format!("Compute {}", computed.join(", ")))?
        }
        (_, Some(Node { step: Step::Scan(own), .. })) => format!("Scan {}", scan(own)),
        (_, Some(Node { step, condition: Some(condition), .. })) => {
            format!("{step} where {}", expression(condition))
        }
        (_, Some(node)) => node.step.to_string(),
        (other, None) => other.display().to_string(),
    })
}

/// A language names a function by the whole expression that it computes.
fn expression(value: &Expr) -> String {
    match value {
        Expr::ScalarFunction(call) => call.name().to_owned(),
        other => other.to_string(),
    }
}

fn note(plan: &LogicalPlan) -> Option<&'static str> {
    let Node { step, inputs, .. } = Node::of(plan)?;
    match step {
        Step::Keep => Some("the same at every instant, so computed once and again only if its events change"),
        _ if is_constant(plan) => None,
        Step::Join { .. } if is_constant(&inputs[1]) => Some(
            "the second input is the same at every instant, so its table is kept until its events change",
        ),
        _ => None,
    }
}
