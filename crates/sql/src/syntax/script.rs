//! A script: declarations of streams, views and sinks, and queries. What their options mean is up to the caller.

use std::ops::Range;

use arrow::datatypes::DataType;
use bifrons_diagnostic::{QueryError, Result};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::extensions::is;
use super::limits::{self, TEXT_BYTES_MAX};
use super::{Select, Text, parser};
use crate::planning;

/// The statements of a text, in order.
#[derive(Clone, Debug)]
pub struct Script {
    /// At least one.
    pub statements: Vec<Statement>,
}

/// One statement of a [`Script`].
#[derive(Clone, Debug)]
pub enum Statement {
    /// `CREATE STREAM` or `CREATE TABLE`.
    Stream(StreamDeclaration),
    /// `CREATE VIEW`.
    View(View),
    /// `CREATE SINK`.
    Sink(SinkDeclaration),
    /// `CREATE ALERT`.
    Alert(AlertDeclaration),
    /// `SELECT`.
    Query(Select),
}

/// A stream or a static table.
#[derive(Clone, Debug)]
pub struct StreamDeclaration {
    /// Its name.
    pub name: String,
    /// Where the name is.
    pub span: Range<usize>,
    /// Whether it is a static table.
    pub is_static: bool,
    /// The declared columns, if any.
    pub columns: Vec<Column>,
    /// The options. `WATERMARK FOR t AS t - d` gives `time` and `delay`.
    pub options: Vec<Setting>,
}

/// A declared column.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Where the name is.
    pub span: Range<usize>,
    /// Its type.
    pub data_type: DataType,
    /// The word after `METADATA FROM`, or the column's name after `METADATA` alone.
    pub metadata: Option<String>,
}

/// One `key = value` of a `WITH` clause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Without quotes, in the letter case in which it is written.
    pub key: String,
    /// Without quotes. An interval is milliseconds, as in `50ms`.
    pub value: String,
    /// Where the key is.
    pub span: Range<usize>,
    /// Where the value is.
    pub value_span: Range<usize>,
}

/// A named query.
#[derive(Clone, Debug)]
pub struct View {
    /// Its name.
    pub name: String,
    /// Where the name is.
    pub span: Range<usize>,
    /// Whether it is only a name for its text, and does not run by itself.
    pub is_temporary: bool,
    /// The query.
    pub select: Select,
}

/// A place to which results go.
#[derive(Clone, Debug)]
pub struct SinkDeclaration {
    /// Its name.
    pub name: String,
    /// Where the name is.
    pub span: Range<usize>,
    /// The view whose results it gets.
    pub from: String,
    /// Where that name is.
    pub from_span: Range<usize>,
    /// The options.
    pub options: Vec<Setting>,
}

/// A query whose rows mean that something is wrong.
#[derive(Clone, Debug)]
pub struct AlertDeclaration {
    /// Its name.
    pub name: String,
    /// Where the name is.
    pub span: Range<usize>,
    /// The options. `FOR d` gives `for`.
    pub options: Vec<Setting>,
    /// The query.
    pub watched: Watched,
}

/// The query of an alert.
#[derive(Clone, Debug)]
pub enum Watched {
    /// `AS SELECT …`
    Query(Box<Select>),
    /// `ON view`, with the place of that name.
    View(String, Range<usize>),
}

/// Reads the statements of `text`, which semicolons separate.
pub fn parse(text: &str) -> Result<Script> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(QueryError::at(
            "",
            0..0,
            format!("the text is longer than {} MiB", TEXT_BYTES_MAX >> 20),
            None,
        ));
    }
    let script = Text::new(text);
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| script.syntax_error(&error.into(), 0))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_) | Token::Char('\u{feff}')));
    let statements =
        tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty());
    let statements = statements.map(|tokens| statement(tokens, &script)).collect::<Result<Vec<_>>>()?;
    if statements.is_empty() {
        return Err(QueryError::at(text, 0..0, "there is no statement", None));
    }
    Ok(Script { statements })
}

fn statement(tokens: &[TokenWithSpan], script: &Text) -> Result<Statement> {
    if ["insert", "update", "delete", "drop", "alter", "copy", "set"]
        .iter()
        .any(|word| is(&tokens[0].token, word))
    {
        let help = "a script has CREATE STREAM, TABLE, VIEW, SINK and ALERT, and SELECT; a sink sends a view's rows on";
        return Err(script
            .error(tokens[0].span, format!("{} is not supported", tokens[0].token))
            .with_help(help));
    }
    if !is(&tokens[0].token, "create") {
        return Select::new(tokens, script).map(Statement::Query);
    }
    limits::check(tokens, script)?;
    // Flink's name for a struct type.
    let mut respelt = tokens.to_vec();
    for at in
        (1..tokens.len()).filter(|&at| is(&tokens[at - 1].token, "row") && tokens[at].token == Token::Lt)
    {
        respelt[at - 1].token = Token::make_keyword("STRUCT");
    }
    let mut reader = Reader { parser: parser().with_tokens_with_locations(respelt), tokens, script };
    let statement = reader.declaration()?;
    reader.parse(|parser| parser.expect_token(&Token::EOF)).map(|_| statement)
}

/// Reads one `CREATE` statement.
struct Reader<'a> {
    parser: Parser<'static>,
    tokens: &'a [TokenWithSpan],
    script: &'a Text,
}

impl Reader<'_> {
    fn parse<T>(&mut self, parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
        let end = self.script.bytes(self.tokens[self.tokens.len() - 1].span).end;
        parse(&mut self.parser).map_err(|error| self.script.syntax_error(&error, end))
    }

    /// Passes over these words if they come next.
    fn takes(&mut self, words: &[&str]) -> bool {
        let are_next =
            words.iter().enumerate().all(|(ahead, word)| is(&self.parser.peek_nth_token(ahead).token, word));
        words.iter().filter(|_| are_next).for_each(|_| self.parser.advance_token());
        are_next
    }

    fn expected<T>(&mut self, what: &str) -> Result<T> {
        self.parse(|parser| parser.expected(what, parser.peek_token()))
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.takes(&[word]) { Ok(()) } else { self.expected(word) }
    }

    fn name(&mut self) -> Result<(String, Range<usize>)> {
        let span = self.script.bytes(self.parser.peek_token().span);
        Ok((self.parse(|parser| parser.parse_identifier())?.value, span))
    }

    /// Calls `item` for each in a list between brackets, which may end in a comma.
    fn list(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect("(")?;
        while !self.takes(&[")"]) {
            item(self)?;
            if !self.takes(&[","]) {
                return self.expect(")");
            }
        }
        Ok(())
    }

    fn declaration(&mut self) -> Result<Statement> {
        self.expect("CREATE")?;
        self.takes(&["or", "replace"]);
        let is_temporary = self.takes(&["temporary"]) || self.takes(&["temp"]);
        self.takes(&["materialized"]);
        let Some(kind) =
            ["stream", "table", "view", "sink", "alert"].into_iter().find(|kind| self.takes(&[kind]))
        else {
            return self.expected("STREAM, TABLE, VIEW, SINK or ALERT");
        };
        self.takes(&["if", "not", "exists"]);
        let (name, span) = self.name()?;
        Ok(match kind {
            "view" => {
                self.expect("AS")?;
                Statement::View(View { name, span, is_temporary, select: self.select(self.tokens.len())? })
            }
            "alert" => Statement::Alert(self.alert(name, span)?),
            "sink" => {
                self.expect("FROM")?;
                let (from, from_span) = self.name()?;
                Statement::Sink(SinkDeclaration { name, span, from, from_span, options: self.options()? })
            }
            _ => {
                let (mut columns, mut options) = (Vec::new(), Vec::new());
                if self.parser.peek_token().token == Token::LParen {
                    self.list(|reader| match reader.takes(&["watermark", "for"]) {
                        true => reader.watermark().map(|settings| options.extend(settings)),
                        false => reader.column().map(|column| columns.push(column)),
                    })?;
                }
                options.extend(self.options()?);
                Statement::Stream(StreamDeclaration {
                    name,
                    span,
                    is_static: kind == "table",
                    columns,
                    options,
                })
            }
        })
    }

    /// `FOR` and `WITH` may stand before the query, or after it.
    fn alert(&mut self, name: String, span: Range<usize>) -> Result<AlertDeclaration> {
        let mut options = self.alert_options()?;
        let watched = if self.takes(&["on"]) || self.takes(&["from"]) {
            let (view, place) = self.name()?;
            Watched::View(view, place)
        } else {
            self.expect("AS")?;
            Watched::Query(Box::new(self.select(self.end_of_condition())?))
        };
        options.extend(self.alert_options()?);
        Ok(AlertDeclaration { name, span, options, watched })
    }

    fn alert_options(&mut self) -> Result<Vec<Setting>> {
        let mut options = self.options()?;
        let span = self.script.bytes(self.parser.peek_token().span);
        if self.takes(&["for"]) {
            options.push(self.value("for".into(), span)?);
            options.extend(self.options()?);
        }
        Ok(options)
    }

    /// The first `FOR` or `WITH (` outside all brackets that is no part of a query.
    fn end_of_condition(&self) -> usize {
        let (mut depth, word) =
            (0, |at: usize, word| self.tokens.get(at).is_some_and(|it| is(&it.token, word)));
        let is_end = |&at: &usize| {
            depth += i32::from(word(at, "(")) - i32::from(word(at, ")"));
            depth == 0 && (word(at, "for") && !word(at - 1, "empty") || word(at, "with") && word(at + 1, "("))
        };
        (self.parser.index()..self.tokens.len()).find(is_end).unwrap_or(self.tokens.len())
    }

    /// The statement up to the token at `end`.
    fn select(&mut self, end: usize) -> Result<Select> {
        let rest = &self.tokens[self.parser.index().min(end)..end];
        if rest.is_empty() {
            return self.expected("a query");
        }
        rest.iter().for_each(|_| self.parser.advance_token());
        Select::new(rest, self.script)
    }

    fn column(&mut self) -> Result<Column> {
        let (name, span) = self.name()?;
        let place = self.parser.peek_token().span;
        let data_type = planning::data_type(self.parse(|parser| parser.parse_data_type())?);
        let data_type = data_type.map_err(|error| self.script.error(place, planning::message(&error)))?;
        let metadata = match self.takes(&["metadata"]) {
            true if self.takes(&["from"]) => Some(self.name()?.0),
            true => Some(name.clone()),
            false => None,
        };
        self.takes(&["virtual"]);
        Ok(Column { name, span, data_type, metadata })
    }

    fn watermark(&mut self) -> Result<[Setting; 2]> {
        let (time, span) = self.name()?;
        self.expect("AS")?;
        let place = self.parser.peek_token().span;
        let delay = match self.parse(|parser| parser.parse_expr())? {
            Expr::Identifier(_) => Some("0ms".to_owned()),
            Expr::BinaryOp { op: BinaryOperator::Minus, right, .. } => duration(*right),
            _ => None,
        };
        let delay =
            delay.ok_or_else(|| self.script.error(place, "a watermark is the time less an interval"))?;
        let setting = |key: &str, value| Setting {
            key: key.into(),
            value,
            span: span.clone(),
            value_span: span.clone(),
        };
        Ok([setting("time", time), setting("delay", delay)])
    }

    fn options(&mut self) -> Result<Vec<Setting>> {
        let mut options = Vec::<Setting>::new();
        if self.takes(&["with"]) {
            self.list(|reader| {
                let setting = reader.setting()?;
                if options.iter().any(|other| other.key.eq_ignore_ascii_case(&setting.key)) {
                    let message = format!("the option {} is given twice", setting.key);
                    return Err(QueryError::at(&reader.script.whole, setting.span, message, None));
                }
                options.push(setting);
                Ok(())
            })?;
        }
        Ok(options)
    }

    fn setting(&mut self) -> Result<Setting> {
        let (mut key, mut span) = self.name()?;
        while self.parser.consume_token(&Token::Period) {
            let (part, place) = self.name()?;
            (key, span) = (format!("{key}.{part}"), span.start..place.end);
        }
        self.parse(|parser| parser.expect_token(&Token::Eq))?;
        self.value(key, span)
    }

    /// The value of the option `key`, which stands at `span`.
    fn value(&mut self, key: String, span: Range<usize>) -> Result<Setting> {
        let first = self.parser.peek_token().span;
        let value = match self.parse(|parser| parser.parse_expr())? {
            Expr::Identifier(name) => Some(name.value),
            Expr::Value(ast::ValueWithSpan {
                value: plain @ (Value::Number(..) | Value::Boolean(_)),
                ..
            }) => Some(plain.to_string()),
            Expr::Value(text) => text.into_string(),
            other => duration(other),
        };
        let place = first.union(&self.parser.get_current_token().span);
        let value =
            value.ok_or_else(|| self.script.error(place, "put the option's value in single quotes"))?;
        Ok(Setting { key, value, span, value_span: self.script.bytes(place) })
    }
}

fn duration(interval: Expr) -> Option<String> {
    planning::interval_ms(interval).map(|duration_ms| format!("{duration_ms}ms"))
}
