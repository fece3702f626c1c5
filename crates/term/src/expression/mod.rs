//! SPARQL expressions, evaluated a batch at a time.
//!
//! An expression is compiled to steps in postfix order, so that neither compiling nor evaluating
//! recurses. Each step takes whole columns of ids off a stack and puts one back. An error is the
//! unbound id, which makes it a value like any other: every branch of `IF` and `||` is evaluated,
//! and the step that joins them picks.
//!
//! A column keeps its shape for as long as it can. A constant is one id. A step whose arguments are
//! constants and one dictionary runs on the dictionary's values, and hands on its keys.

mod accessor;
mod arithmetic;
mod batch;
mod cast;
mod comparison;
mod compile;
mod error;
mod janus;
mod library;
mod logic;
mod membership;
mod operation;
mod pattern;
mod text;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::Int32Type;
use oxrdf::Variable;

use self::batch::{Argument, Batch};
pub use self::error::UnknownFunction;
use self::operation::Operation;
use crate::{Lexicon, Term, column};

#[derive(Debug)]
enum Step {
    Constant(ScalarBuffer<i128>),
    /// The argument column with this index.
    Variable(usize),
    /// For each row, an integer that no other row of any batch has. It is the same in every step.
    Solution,
    /// For each row, an integer that nothing else has.
    Fresh,
    Apply {
        operation: Operation,
        arity: usize,
    },
}

/// A compiled SPARQL expression. Any number of threads may evaluate it at once.
#[derive(Debug)]
pub struct Expression {
    steps: Vec<Step>,
    variables: Vec<Variable>,
    lexicon: Arc<Lexicon>,
}

impl Expression {
    /// Compiles `expression`, and pins its constants in `lexicon`. `IRI()` resolves against `base_iri`.
    ///
    /// `EXISTS` and `NOW()` depend on the query, so the caller replaces them by variables first.
    ///
    /// `BNODE(text)` takes each row as a solution of its own. For several expressions to agree on a
    /// solution, give their calls more arguments that identify it, such as a variable bound to
    /// `BNODE()`: calls with equal arguments give the same node.
    pub fn compile(
        expression: &spargebra::algebra::Expression,
        base_iri: Option<&str>,
        lexicon: Arc<Lexicon>,
    ) -> Result<Self, UnknownFunction> {
        let (steps, variables) = compile::compile(expression, base_iri, &lexicon)?;
        Ok(Self { steps, variables, lexicon })
    }

    /// The variables whose columns [`Expression::evaluate`] and [`Expression::test`] take, in order.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// Whether the same arguments may give another result, as with `RAND`, `UUID` and `BNODE`.
    pub fn is_volatile(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Solution | Step::Fresh => true,
            Step::Apply { operation, .. } => operation.is_volatile(),
            Step::Constant(_) | Step::Variable(_) => false,
        })
    }

    /// The value in each row, as a flat column in which an error is null.
    ///
    /// # Panics
    ///
    /// Unless there is a column of `rows` rows for each variable.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> ArrayRef {
        let result = self.run(columns, rows);
        column::from_buffer(if result.is_constant() {
            vec![result.ids[0]; rows].into()
        } else {
            result.flat()
        })
    }

    /// The effective boolean value in each row, with false for an error.
    ///
    /// # Panics
    ///
    /// Unless there is a column of `rows` rows for each variable.
    pub fn test(&self, columns: &[ArrayRef], rows: usize) -> BooleanArray {
        let (Operand { ids, keys }, view) = (self.run(columns, rows), self.lexicon.view());
        let holds = |&id: &i128| logic::truth(Term(id), &view) == Some(true);
        let passed = match (keys, &ids[..]) {
            (None, [id]) if holds(id) => BooleanBuffer::new_set(rows),
            (None, [_]) => BooleanBuffer::new_unset(rows),
            (None, ids) => BooleanBuffer::collect_bool(rows, |row| holds(&ids[row])),
            (Some(keys), ids) => {
                let by_key: Vec<_> = ids.iter().map(holds).collect();
                BooleanBuffer::collect_bool(rows, |row| by_key[keys[row] as usize])
            }
        };
        BooleanArray::new(passed, None)
    }

    fn run(&self, columns: &[ArrayRef], rows: usize) -> Operand {
        assert_eq!(columns.len(), self.variables.len(), "an expression takes a column for each variable");
        assert!(columns.iter().all(|column| column.len() == rows), "the columns of a batch have one length");
        columns.iter().for_each(|column| self.lexicon.prepare(column));
        let inputs: Vec<_> = columns.iter().map(|column| Operand::of(column)).collect();
        let mut solutions = None;
        let mut stack = Vec::new();
        for step in &self.steps {
            let operand = match step {
                Step::Constant(id) => Operand { ids: id.clone(), keys: None },
                Step::Variable(index) => inputs[*index].clone(),
                Step::Solution => solutions.get_or_insert_with(|| Operand::fresh(rows)).clone(),
                Step::Fresh => Operand::fresh(rows),
                Step::Apply { operation, arity } => {
                    self.apply(operation, stack.split_off(stack.len() - arity), rows)
                }
            };
            stack.push(operand);
        }
        stack.pop().expect("the steps of an expression leave its value")
    }

    /// Runs `operation` on as few rows as the shapes of its operands allow.
    fn apply(&self, operation: &Operation, operands: Vec<Operand>, rows: usize) -> Operand {
        let mut varying = operands.iter().filter(|operand| !operand.is_constant());
        let (rows, keys) = match varying.next() {
            None if !operation.is_volatile() => (1, None),
            Some(Operand { ids, keys: Some(keys) })
                if varying.all(|other| other.keys.as_ref().is_some_and(|other| other.ptr_eq(keys))) =>
            {
                (ids.len(), Some(keys.clone()))
            }
            _ => (rows, None),
        };
        let buffers: Vec<_> = operands
            .into_iter()
            .map(|operand| if keys.is_some() { operand.ids } else { operand.flat() })
            .collect();
        let arguments: Vec<_> = buffers.iter().map(|ids| Argument(ids)).collect();
        let ids = operation.apply(&Batch { arguments: &arguments, rows, view: self.lexicon.view() });
        Operand { ids: ids.into(), keys }
    }
}

/// A column on the stack: one id for all rows, an id for each row, or ids and a key for each row.
#[derive(Clone)]
struct Operand {
    ids: ScalarBuffer<i128>,
    keys: Option<ScalarBuffer<i32>>,
}

impl Operand {
    fn of(column: &dyn Array) -> Self {
        // A dictionary with more values than rows would add work.
        let Some(dictionary) =
            column.as_dictionary_opt::<Int32Type>().filter(|it| it.values().len() < it.len())
        else {
            return Self { ids: column::terms(column), keys: None };
        };
        let (keys, ids) = (dictionary.keys(), column::terms(dictionary.values()));
        if keys.null_count() == 0 {
            return Self { keys: (ids.len() > 1).then(|| keys.values().clone()), ids };
        }
        let unbound_key = ids.len() as i32;
        Self {
            ids: ids.iter().copied().chain([Term::UNBOUND.0]).collect(),
            keys: Some(keys.iter().map(|key| key.unwrap_or(unbound_key)).collect()),
        }
    }

    fn fresh(rows: usize) -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let first = NEXT.fetch_add(rows as i64, Ordering::Relaxed);
        Self { ids: (first..).take(rows).map(|serial| Term::integer(serial).0).collect(), keys: None }
    }

    fn is_constant(&self) -> bool {
        self.keys.is_none() && self.ids.len() == 1
    }

    /// The ids without keys. A constant stays one id.
    fn flat(self) -> ScalarBuffer<i128> {
        match self.keys {
            Some(keys) => column::gather(&self.ids, &keys).into(),
            None => self.ids,
        }
    }
}
