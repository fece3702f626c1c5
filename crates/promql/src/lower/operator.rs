//! Binary operators.

use bifrons_engine::{Relation, column};
use datafusion::logical_expr::lit;

use super::{Lowering, Result, computed, constant, step, vector_of};
use crate::operators::Action;
use crate::syntax::{Expression, Grouping, Operation};
use crate::vector::SERIES;
use crate::{Type, VALUE};

impl Lowering<'_> {
    pub(super) fn binary(self, operation: &Operation, [left, right]: &[Expression; 2]) -> Result<Relation> {
        if left.gives == Type::Vector && right.gives == Type::Vector {
            let inputs = vec![self.vector(left)?, self.vector(right)?];
            let label = match &operation.matching {
                Grouping::By(names) => {
                    format!("Match for `{}` on ({})", operation.symbol, names.join(", "))
                }
                Grouping::Without(names) => {
                    format!("Match for `{}` ignoring ({})", operation.symbol, names.join(", "))
                }
            };
            return step(&label, Action::Match(operation.clone()), inputs);
        }
        let is_swapped = right.gives == Type::Vector || constant(left).is_some();
        let (rows, scalar) = if is_swapped { (right, left) } else { (left, right) };
        let (relation, scalar) = self.operand(self.vector(rows)?, scalar)?;
        let operands = if is_swapped { [scalar, column(VALUE)] } else { [column(VALUE), scalar] };
        let result = self.formula(&operation.symbol, operands)?;
        if operation.is_filter() {
            vector_of(relation.filter(result.eq(lit(1.0)))?, column(SERIES), column(VALUE))
        } else {
            computed(relation, result)
        }
    }
}
