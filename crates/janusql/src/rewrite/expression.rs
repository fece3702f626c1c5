//! Rewrites expressions.
//!
//! `spargebra` parses the operand of `!` twice, and the arguments of `REGEX`, `SUBSTR` and `REPLACE`
//! once per form that it tries, so nesting them doubles the time at each level. It reads a call to an
//! IRI in parentheses once, and so they all become such calls.

use super::{Place, Rewriter, Scope, is_signed};
use crate::token::{Kind, Token};
use crate::vocabulary::{STAND_IN, arity, check_extension, extension_name, is_aggregate};
use bifrons_diagnostic::Result;

/// What an expression may use.
#[derive(Clone, Copy)]
pub(super) struct Context<'s, 'a> {
    pub allows_aggregates: bool,
    /// In the projection of a query that groups, the variables that may stand outside an aggregate.
    pub grouped: Option<&'s Scope<'a>>,
}

impl Context<'_, '_> {
    /// An expression over one solution.
    pub const ROW: Self = Self { allows_aggregates: false, grouped: None };
    /// `HAVING` and `ORDER BY`.
    pub const GROUP: Self = Self { allows_aggregates: true, grouped: None };
}

impl<'a> Rewriter<'a> {
    pub(super) fn parentheses(&mut self, group: &'a Token, context: Context<'_, 'a>) -> Result<()> {
        self.put(&group.text, group, Place::Expression);
        self.expression(&group.children, context)?;
        self.put_closer(group, Place::Expression);
        Ok(())
    }

    pub(super) fn expression(&mut self, tokens: &'a [Token], context: Context<'_, 'a>) -> Result<()> {
        let mut index = 0;
        while let Some(token) = tokens.get(index) {
            let previous = index.checked_sub(1).map(|previous| &tokens[previous]);
            let rest = &tokens[index + 1..];
            index += 1;
            match rest {
                [arguments, ..] if is_call(token, arguments) => {
                    self.call(token, arguments, context)?;
                    index += 1;
                }
                _ if token.is("!") && operand_length(rest) > 0 => {
                    self.count_part(token)?;
                    self.put(format!("(<{STAND_IN}not>("), token, Place::Expression);
                    self.expression(&rest[..operand_length(rest)], context)?;
                    self.put("))", token, Place::Expression);
                    index += operand_length(rest);
                }
                _ if token.kind == Kind::Braces => _ = self.group(token)?,
                _ if token.closer().is_some() => self.parentheses(token, context)?,
                _ if token.kind == Kind::Variable && !previous.is_some_and(|word| word.is("AS")) => {
                    self.variable(token, context)?;
                }
                _ if is_signed(token) && !previous.is_some_and(ends_operand) => {
                    self.put_signed(token, Place::Expression)
                }
                _ => {
                    if is_signed(token) {
                        self.count_part(token)?;
                    }
                    self.put_token(token, Place::Expression)?;
                }
            }
        }
        Ok(())
    }

    fn variable(&mut self, variable: &Token, context: Context<'_, 'a>) -> Result<()> {
        match context.grouped {
            Some(grouped) if !grouped.has(variable) => return Err(super::select::not_grouped(variable)),
            // `spargebra` would refuse a variable that the same projection has bound, but not in COALESCE.
            Some(_) => self.put(format!("COALESCE({})", variable.text), variable, Place::Expression),
            None => self.put(&variable.text, variable, Place::Expression),
        }
        Ok(())
    }

    fn call(&mut self, name: &Token, arguments: &'a Token, context: Context<'_, 'a>) -> Result<()> {
        check_extension(name)?;
        check_arity(name, arguments)?;
        if is_aggregate(name) {
            return self.aggregate(name, arguments, context);
        }
        let is_stand_in = name.is_any(&["REGEX", "SUBSTR", "REPLACE"]);
        if name.kind == Kind::Word && !is_stand_in {
            // `spargebra` allows no space after CONCAT, COALESCE and BNODE.
            self.put(format!("{}(", name.text), name, Place::Expression);
            self.expression(&arguments.children, if name.is("BOUND") { Context::ROW } else { context })?;
            self.put_closer(arguments, Place::Expression);
            return Ok(());
        }
        self.put("(", name, Place::Expression);
        if is_stand_in {
            self.put(format!("<{STAND_IN}{}>", name.text.to_ascii_lowercase()), name, Place::Expression);
        } else {
            self.put_token(name, Place::Expression)?;
        }
        self.parentheses(arguments, context)?;
        self.put(")", name, Place::Expression);
        Ok(())
    }

    fn aggregate(&mut self, name: &Token, arguments: &'a Token, context: Context<'_, 'a>) -> Result<()> {
        if self.is_aggregating {
            return Err(name
                .error("an aggregate cannot hold another")
                .with_help("compute the inner one in a subquery"));
        }
        if !context.allows_aggregates {
            return Err(name
                .error("an aggregate can stand only in SELECT, HAVING and ORDER BY")
                .with_help("to keep some groups, write HAVING(…) after the WHERE clause and any GROUP BY"));
        }
        self.count_part(name)?;
        self.is_aggregating = true;
        if name.kind == Kind::Word {
            self.put_token(name, Place::Expression)?;
            self.parentheses(arguments, Context::ROW)?;
        } else {
            let (argument, parameter) = match extension_name(name) {
                Some("quantile") => split_quantile(name, arguments)?,
                _ => (&arguments.children[..], String::new()),
            };
            self.put("GROUP_CONCAT(", name, Place::Expression);
            self.expression(argument, Context::ROW)?;
            self.put(format!("; SEPARATOR=\"{STAND_IN}{}{parameter}\"", name.text), name, Place::Expression);
            self.put_closer(arguments, Place::Expression);
        }
        self.is_aggregating = false;
        Ok(())
    }
}

fn is_call(name: &Token, arguments: &Token) -> bool {
    arguments.kind == Kind::Parentheses && (name.kind == Kind::Iri || arity(name).is_some())
}

fn ends_operand(token: &Token) -> bool {
    token.kind != Kind::Symbol && !token.is("DISTINCT")
}

/// How many of `tokens` make up the operand of a `!`, if that can nest; else 0.
fn operand_length(tokens: &[Token]) -> usize {
    match tokens {
        [group, ..] if group.kind == Kind::Parentheses => 1,
        [name, group, ..] if is_call(name, group) || name.is("EXISTS") => 2,
        [not, exists, _, ..] if not.is("NOT") && exists.is("EXISTS") => 3,
        _ => 0,
    }
}

fn check_arity(name: &Token, arguments: &Token) -> Result<()> {
    let allowed = match extension_name(name) {
        Some("time" | "stddev" | "variance" | "slope") => Some(1..=1),
        _ => arity(name),
    };
    let commas = arguments.children.iter().filter(|token| token.is(",")).count();
    let count = if arguments.children.is_empty() { 0 } else { commas + 1 };
    let Some(allowed) = allowed.filter(|allowed| !allowed.contains(&count)) else { return Ok(()) };
    let expected = match allowed.into_inner() {
        (1, 1) => "1 argument".to_owned(),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    Err(name.error(format!("{} takes {expected}, not {count}", extension_name(name).unwrap_or(&name.text))))
}

/// The first argument of `fn:quantile`, and the second as [`crate::quantile_of`] reads it.
fn split_quantile<'a>(name: &Token, arguments: &'a Token) -> Result<(&'a [Token], String)> {
    if let [argument @ .., comma, number] = &arguments.children[..]
        && comma.is(",")
        && let Ok(fraction @ 0.0..=1.0) = number.text.parse::<f64>()
    {
        return Ok((argument, format!("({fraction})")));
    }
    Err(name
        .error("the second argument of quantile must be a number from 0 to 1")
        .with_help("for the 95th percentile, write fn:quantile(?v, 0.95)"))
}
