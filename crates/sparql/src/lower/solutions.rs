//! A relation of SPARQL solutions, and the operators that work row by row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use bifrons_engine::{Relation, column};
use bifrons_term::TERM_TYPE;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use oxrdf::Variable;
use spargebra::algebra::{Expression, Function as Builtin};

use super::seasons::Call;
use super::{Lowering, Result};
use crate::analysis::{Variables, each_operand};
use crate::function::{Function, Helper};
use crate::language::{Table, json};

/// What is known about a variable's column.
#[derive(Clone, Copy)]
pub(super) struct Column {
    /// Whether it is bound in every row.
    pub(super) certain: bool,
    /// About how many distinct values it has.
    pub(super) values: f64,
}

/// A relation with a column of terms for each variable that it may bind.
#[derive(Clone)]
pub(super) struct Solutions {
    pub(super) relation: Relation,
    pub(super) columns: BTreeMap<Variable, Column>,
    /// About how many rows it has.
    pub(super) rows: f64,
    /// The size of its plan.
    pub(super) operators: usize,
}

pub(super) fn name(variable: &Variable) -> String {
    variable.to_string()
}

pub(super) fn names<'v>(variables: impl IntoIterator<Item = &'v Variable>) -> Vec<String> {
    variables.into_iter().map(name).collect()
}

pub(super) fn field(variable: &Variable, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name(variable), data_type, true))
}

impl Solutions {
    /// Rows of spellings.
    pub(super) fn table(variables: &[Variable], rows: Vec<Vec<Option<String>>>) -> Result<Self> {
        let count = rows.len() as f64;
        let column =
            |index: usize| Column { certain: rows.iter().all(|row| row[index].is_some()), values: count };
        let columns =
            variables.iter().enumerate().map(|(index, variable)| (variable.clone(), column(index))).collect();
        let fields = variables.iter().map(|variable| field(variable, TERM_TYPE)).collect();
        let relation = Relation::table(json(&Table { width: variables.len(), rows }), fields)?;
        Ok(Self { relation, columns, rows: count, operators: 1 })
    }

    /// The one solution that binds nothing.
    pub(super) fn unit() -> Result<Self> {
        Self::table(&[], vec![Vec::new()])
    }

    pub(super) fn union(mut branches: Vec<Self>) -> Result<Self> {
        if branches.len() == 1 {
            return Ok(branches.remove(0));
        }
        let variables: Variables = branches.iter().flat_map(Self::variables).collect();
        let column = |variable: &Variable| Column {
            certain: branches.iter().all(|branch| branch.is_certain(variable)),
            values: branches
                .iter()
                .filter_map(|branch| branch.columns.get(variable))
                .map(|column| column.values)
                .sum(),
        };
        let aligned = |branch: &Self| {
            branch
                .relation
                .clone()
                .project(variables.iter().map(|variable| (name(variable), branch.value(variable))))
        };
        Ok(Self {
            relation: Relation::union(branches.iter().map(aligned).collect::<bifrons_engine::Result<_>>()?)?,
            columns: variables.iter().map(|variable| (variable.clone(), column(variable))).collect(),
            rows: branches.iter().map(|branch| branch.rows).sum(),
            operators: branches.iter().map(|branch| branch.operators + 1).sum(),
        })
    }

    pub(super) fn variables(&self) -> Variables {
        self.columns.keys().cloned().collect()
    }

    pub(super) fn has(&self, variable: &Variable) -> bool {
        self.columns.contains_key(variable)
    }

    pub(super) fn is_certain(&self, variable: &Variable) -> bool {
        self.columns.get(variable).is_some_and(|column| column.certain)
    }

    /// Marks a variable as bound in every row, or as a key whose nulls match each other.
    pub(super) fn assume_certain(mut self, variable: &Variable) -> Self {
        self.columns.entry(variable.clone()).and_modify(|column| column.certain = true);
        self
    }

    /// A variable's column, or a null if there is none.
    pub(super) fn value(&self, variable: &Variable) -> Expr {
        if self.has(variable) { column(&name(variable)) } else { lit(ScalarValue::Decimal128(None, 38, 0)) }
    }

    /// The same variables in another relation.
    pub(super) fn map(
        self,
        change: impl FnOnce(Relation) -> bifrons_engine::Result<Relation>,
    ) -> Result<Self> {
        Ok(Self { relation: change(self.relation)?, operators: self.operators + 1, ..self })
    }

    /// Drops the other variables.
    pub(super) fn keep(mut self, variables: &Variables) -> Result<Self> {
        if self.columns.keys().all(|variable| variables.contains(variable)) {
            return Ok(self);
        }
        self.columns.retain(|variable, _| variables.contains(variable));
        let kept = self.identity();
        self.map(|relation| relation.project(kept))
    }

    /// Only the variables `to`, each with the values of `from`.
    pub(super) fn select(mut self, pairs: &[(Variable, Variable)]) -> Result<Self> {
        let present: Vec<_> = pairs.iter().filter(|(_, from)| self.has(from)).collect();
        let values: Vec<_> = present.iter().map(|(to, from)| (name(to), self.value(from))).collect();
        self.columns = present.iter().map(|(to, from)| (to.clone(), self.columns[from])).collect();
        self.map(|relation| relation.project(values))
    }

    /// Gives a variable another name.
    pub(super) fn rename(self, from: &Variable, to: &Variable) -> Result<Self> {
        let pair =
            |variable: &Variable| (if variable == from { to } else { variable }.clone(), variable.clone());
        let pairs: Vec<_> = self.columns.keys().map(pair).collect();
        self.select(&pairs)
    }

    /// Adds or replaces a column.
    pub(super) fn with(mut self, variable: &Variable, value: Expr, column: Column) -> Result<Self> {
        self.columns.remove(variable);
        let mut values = self.identity();
        values.push((name(variable), value));
        self.columns.insert(variable.clone(), column);
        self.map(|relation| relation.project(values))
    }

    pub(super) fn distinct(self) -> Result<Self> {
        self.map(Relation::distinct)
    }

    /// A projection that changes nothing.
    pub(super) fn identity(&self) -> Vec<(String, Expr)> {
        self.columns.keys().map(|variable| (name(variable), self.value(variable))).collect()
    }
}

impl Lowering<'_> {
    pub(super) fn filter(&self, mut solutions: Solutions, condition: &Expression) -> Result<Solutions> {
        let predicate = self.call(condition, true, |variable| solutions.value(variable))?;
        solutions.rows /= 3.0;
        solutions.map(|relation| relation.filter(predicate))
    }

    /// Binds `variable` to the value of `expression`, or leaves it unbound on an error.
    pub(super) fn extend(
        &self,
        solutions: Solutions,
        variable: &Variable,
        expression: &Expression,
    ) -> Result<Solutions> {
        let (value, column) = match expression {
            Expression::Variable(source) if solutions.has(source) => {
                (solutions.value(source), solutions.columns[source])
            }
            _ => {
                let certain = matches!(expression, Expression::NamedNode(_) | Expression::Literal(_));
                (
                    self.call(expression, false, |variable| solutions.value(variable))?,
                    Column { certain, values: solutions.rows },
                )
            }
        };
        solutions.with(variable, value, column)
    }

    /// A variable with the value of `expression`, which is a new one unless the expression is a column.
    pub(super) fn as_column(
        &mut self,
        solutions: Solutions,
        expression: &Expression,
    ) -> Result<(Solutions, Variable)> {
        match expression {
            Expression::Variable(variable) if solutions.has(variable) => Ok((solutions, variable.clone())),
            _ => {
                let variable = self.names.fresh("value");
                Ok((self.extend(solutions, &variable, expression)?, variable))
            }
        }
    }

    /// `expression` as a function of the columns that `value` gives for its variables.
    pub(super) fn call(
        &self,
        expression: &Expression,
        test: bool,
        value: impl Fn(&Variable) -> Expr,
    ) -> Result<Expr> {
        let mut misplaced = None;
        each_operand(&mut expression.clone(), &mut |operand| {
            misplaced = misplaced.take().or_else(|| Some(self.misplaced(&Call::of(operand)?)));
        });
        misplaced.map_or(Ok(()), Err)?;
        let function = Function::expression(expression, test, self.base_iri(), &self.language.lexicon);
        let function = function.map_err(|error| self.refuse(error.iri(), error.to_string(), None))?;
        let arguments = function.variables().iter().map(value).collect();
        Ok(function.into_udf().call(arguments))
    }

    pub(super) fn help(&self, helper: Helper, arguments: Vec<Expr>) -> Expr {
        Function::helper(helper, &self.language.lexicon).into_udf().call(arguments)
    }

    fn base_iri(&self) -> Option<&str> {
        use spargebra::Query::{Ask, Construct, Describe, Select};
        let (Select { base_iri, .. }
        | Construct { base_iri, .. }
        | Describe { base_iri, .. }
        | Ask { base_iri, .. }) = &self.query.sparql;
        base_iri.as_ref().map(|iri| iri.as_str())
    }
}

/// Builders for the expressions that the lowering writes itself.
pub(super) mod build {
    use super::{Builtin, Expression, Variable};

    pub(in crate::lower) fn var(variable: &Variable) -> Expression {
        variable.clone().into()
    }

    pub(in crate::lower) fn bound(variable: &Variable) -> Expression {
        Expression::Bound(variable.clone())
    }

    pub(in crate::lower) fn not(operand: Expression) -> Expression {
        Expression::Not(Box::new(operand))
    }

    pub(in crate::lower) fn or(left: Expression, right: Expression) -> Expression {
        Expression::Or(Box::new(left), Box::new(right))
    }

    pub(in crate::lower) fn and(left: Expression, right: Expression) -> Expression {
        Expression::And(Box::new(left), Box::new(right))
    }

    pub(in crate::lower) fn same(left: Expression, right: Expression) -> Expression {
        Expression::SameTerm(Box::new(left), Box::new(right))
    }

    pub(in crate::lower) fn is(test: Builtin, variable: &Variable) -> Expression {
        Expression::FunctionCall(test, vec![var(variable)])
    }
}
