//! From SPARQL's algebra to steps in postfix order, with a stack of tasks in place of recursion.

use hashbrown::HashMap;
use oxiri::Iri;
use oxrdf::{NamedNode, Variable};
use spargebra::algebra::{Expression, Function};

use super::accessor::DatePart;
use super::batch::{Batch, Ids};
use super::cast::{self, Cast};
use super::comparison::Relation;
use super::janus::Janus;
use super::library::Call;
use super::membership::Members;
use super::operation::Operation;
use super::pattern::Pattern;
use super::{Step, UnknownFunction, accessor, arithmetic, comparison, logic, text};
use crate::{Lexicon, Term};

enum Task<'a> {
    Visit(&'a Expression),
    Emit(Step),
}

fn constant<'a>(term: Term) -> Task<'a> {
    Task::Emit(Step::Constant(vec![term.0].into()))
}

fn apply<'a>(operation: Operation, arity: usize) -> Task<'a> {
    Task::Emit(Step::Apply { operation, arity })
}

/// The tasks that evaluate `arguments` and apply `operation` to them.
fn call<'a>(operation: Operation, arguments: impl IntoIterator<Item = &'a Expression>) -> Vec<Task<'a>> {
    let mut tasks: Vec<_> = arguments.into_iter().map(Task::Visit).collect();
    tasks.push(apply(operation, tasks.len()));
    tasks
}

fn kernel<'a, const N: usize>(
    kernel: fn(&Batch<'_>) -> Ids,
    arguments: [&'a Expression; N],
) -> Vec<Task<'a>> {
    call(Operation::Kernel(kernel), arguments)
}

/// The steps of `expression`, and its variables in the order of their first use.
pub(super) fn compile(
    expression: &Expression,
    base_iri: Option<&str>,
    lexicon: &Lexicon,
) -> Result<(Vec<Step>, Vec<Variable>), UnknownFunction> {
    let mut compiler = Compiler { base_iri, lexicon, variables: Vec::new(), indices: HashMap::new() };
    let (mut steps, mut tasks) = (Vec::new(), vec![Task::Visit(expression)]);
    while let Some(task) = tasks.pop() {
        match task {
            Task::Visit(expression) => tasks.extend(compiler.expand(expression)?.into_iter().rev()),
            Task::Emit(step) => steps.push(step),
        }
    }
    Ok((steps, compiler.variables))
}

struct Compiler<'a> {
    base_iri: Option<&'a str>,
    lexicon: &'a Lexicon,
    variables: Vec<Variable>,
    indices: HashMap<&'a Variable, usize>,
}

impl<'a> Compiler<'a> {
    /// The tasks that `expression` comes to, in order.
    fn expand(&mut self, expression: &'a Expression) -> Result<Vec<Task<'a>>, UnknownFunction> {
        let compare = |relation, left, right| call(Operation::Compare(relation), [left, right]);
        Ok(match expression {
            Expression::NamedNode(iri) => vec![constant(self.lexicon.pin(iri.into()))],
            Expression::Literal(literal) => vec![constant(self.lexicon.pin(literal.into()))],
            Expression::Variable(variable) => vec![self.variable(variable)],
            Expression::Bound(variable) => {
                vec![self.variable(variable), apply(Operation::Kernel(logic::bound), 1)]
            }
            Expression::Or(left, right) => kernel(logic::or, [left, right]),
            Expression::And(left, right) => kernel(logic::and, [left, right]),
            Expression::Not(operand) => kernel(logic::not, [operand]),
            Expression::If(condition, then, otherwise) => kernel(logic::choose, [condition, then, otherwise]),
            Expression::Coalesce(choices) => {
                let fold = |choice| [Task::Visit(choice), apply(Operation::Kernel(logic::coalesce), 2)];
                std::iter::once(constant(Term::UNBOUND)).chain(choices.iter().flat_map(fold)).collect()
            }
            Expression::SameTerm(left, right) => kernel(comparison::same_term, [left, right]),
            Expression::Equal(left, right) => compare(Relation::Equal, &**left, &**right),
            Expression::Less(left, right) => compare(Relation::Less, left, right),
            Expression::LessOrEqual(left, right) => compare(Relation::LessOrEqual, left, right),
            Expression::Greater(left, right) => compare(Relation::Greater, left, right),
            Expression::GreaterOrEqual(left, right) => compare(Relation::GreaterOrEqual, left, right),
            Expression::In(needle, list) => self.membership(needle, list),
            Expression::Add(left, right) => kernel(arithmetic::add, [left, right]),
            Expression::Subtract(left, right) => kernel(arithmetic::subtract, [left, right]),
            Expression::Multiply(left, right) => kernel(arithmetic::multiply, [left, right]),
            Expression::Divide(left, right) => kernel(arithmetic::divide, [left, right]),
            Expression::UnaryPlus(operand) => kernel(arithmetic::plus, [operand]),
            Expression::UnaryMinus(operand) => kernel(arithmetic::minus, [operand]),
            Expression::Exists(_) => return Err(UnknownFunction::NeedsQuery { name: "EXISTS" }),
            Expression::FunctionCall(Function::BNode, arguments) => {
                let mut tasks: Vec<_> = arguments.iter().map(Task::Visit).collect();
                match arguments.len() {
                    0 => tasks.extend([
                        constant(self.lexicon.pin(accessor::NO_LABEL.into())),
                        Task::Emit(Step::Fresh),
                    ]),
                    1 => tasks.push(Task::Emit(Step::Solution)),
                    _ => {}
                }
                tasks.push(apply(Operation::Kernel(accessor::blank_node), tasks.len()));
                tasks
            }
            Expression::FunctionCall(function, arguments) => {
                call(self.function(function, arguments)?, arguments)
            }
        })
    }

    fn variable(&mut self, variable: &'a Variable) -> Task<'a> {
        Task::Emit(Step::Variable(*self.indices.entry(variable).or_insert_with(|| {
            self.variables.push(variable.clone());
            self.variables.len() - 1
        })))
    }

    /// The constants of the list become a set, and the other members further arguments.
    fn membership(&self, needle: &'a Expression, list: &'a [Expression]) -> Vec<Task<'a>> {
        let (mut constants, mut arguments) = (Vec::new(), vec![needle]);
        for member in list {
            match member {
                Expression::NamedNode(iri) => constants.push(self.lexicon.pin(iri.into())),
                Expression::Literal(literal) => constants.push(self.lexicon.pin(literal.into())),
                computed => arguments.push(computed),
            }
        }
        call(Operation::In(Box::new(Members::new(constants))), arguments)
    }

    fn function(&self, function: &Function, arguments: &[Expression]) -> Result<Operation, UnknownFunction> {
        Ok(match function {
            Function::Str => Operation::Kernel(accessor::string),
            Function::Lang => Operation::Kernel(accessor::language),
            Function::Datatype => Operation::Kernel(accessor::datatype),
            Function::IsIri => Operation::Kernel(accessor::is_iri),
            Function::IsBlank => Operation::Kernel(accessor::is_blank),
            Function::IsLiteral => Operation::Kernel(accessor::is_literal),
            Function::IsNumeric => Operation::Kernel(accessor::is_numeric),
            Function::StrDt => Operation::Kernel(accessor::typed_literal),
            Function::Iri => Operation::Iri(self.base_iri.and_then(|base| Iri::parse(base.to_owned()).ok())),
            Function::Abs => Operation::Kernel(arithmetic::abs),
            Function::Ceil => Operation::Kernel(arithmetic::ceil),
            Function::Floor => Operation::Kernel(arithmetic::floor),
            Function::Round => Operation::Kernel(arithmetic::round),
            Function::StrLen => Operation::Kernel(text::length),
            Function::Contains => Operation::Kernel(text::contains),
            Function::StrStarts => Operation::Kernel(text::starts_with),
            Function::StrEnds => Operation::Kernel(text::ends_with),
            Function::StrBefore => Operation::Kernel(text::before),
            Function::StrAfter => Operation::Kernel(text::after),
            Function::SubStr => Operation::Kernel(text::substring),
            Function::Concat => Operation::Kernel(text::concatenate),
            Function::UCase => Operation::Kernel(text::uppercase),
            Function::LCase => Operation::Kernel(text::lowercase),
            Function::Regex => Operation::Regex(Pattern::new(arguments.get(1), arguments.get(2))),
            Function::Replace => Operation::Replace(Pattern::new(arguments.get(1), arguments.get(3))),
            Function::Now => return Err(UnknownFunction::NeedsQuery { name: "NOW" }),
            Function::Custom(iri) => custom(iri, arguments.len())?,
            _ => match DatePart::new(function) {
                Some(part) => Operation::DatePart(part),
                None => Operation::Library(Call::function(function.clone(), arguments.len())),
            },
        })
    }
}

fn custom(iri: &NamedNode, given: usize) -> Result<Operation, UnknownFunction> {
    let (operation, parameters) = match (Janus::named(iri.as_str()), Cast::named(iri)) {
        (Some(function), _) => (Operation::Janus(function), function.parameters),
        (_, Some(cast)) => (Operation::Cast(cast), cast::PARAMETERS),
        _ => return Err(UnknownFunction::named(iri)),
    };
    if parameters.len() != given {
        return Err(UnknownFunction::Arity { iri: iri.clone(), parameters, given });
    }
    Ok(operation)
}
