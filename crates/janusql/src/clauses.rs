//! Lifts the clauses that SPARQL lacks out of the tokens: `REGISTER`, `FROM NAMED WINDOW`,
//! `DEFINE BASELINE` and `USING BASELINE`. They may come in any order.

use std::collections::VecDeque;
use std::ops::Range;

use spargebra::term::NamedNode;

use crate::extent::{self, EXTENT_HELP};
use crate::limits::WINDOWS_MAX;
use crate::names::FORMS;
use crate::query::{Extent, Mode, Operator, Window};
use crate::token::{Kind, Token};
use bifrons_diagnostic::{QueryError, Quoted, Result, nearest};

const OPERATORS: [(&str, Operator); 3] =
    [("RSTREAM", Operator::Rstream), ("ISTREAM", Operator::Istream), ("DSTREAM", Operator::Dstream)];

/// `DEFINE BASELINE name ON WINDOW window AS select`.
pub(crate) struct Definition {
    pub name: Token,
    pub window: Token,
    pub select: Vec<Token>,
}

/// `USING BASELINE name mode`.
pub(crate) struct Usage {
    pub name: Token,
    pub mode: Option<Mode>,
}

#[derive(Default)]
pub(crate) struct Clauses<'a> {
    /// The whole query.
    pub text: &'a str,
    pub name: Option<NamedNode>,
    pub operator: Option<Operator>,
    pub windows: Vec<Window>,
    pub definitions: Vec<Definition>,
    pub usages: Vec<Usage>,
    /// Where each window is named in its declaration.
    window_spans: Vec<Range<usize>>,
}

impl<'a> Clauses<'a> {
    /// The clauses, and the tokens that remain.
    pub fn lift(text: &'a str, tokens: Vec<Token>) -> Result<(Self, Vec<Token>)> {
        let mut clauses = Self { text, ..Self::default() };
        let mut rest = VecDeque::from(clauses.lift_usages(tokens)?);
        let mut main: Vec<Token> = Vec::new();
        let mut is_defining = false;
        while let Some(token) = rest.pop_front() {
            if token.is("FROM") && rest.iter().take(2).any(|next| next.is("WINDOW")) {
                clauses.read_window(Reader::after(&token, &mut rest, WINDOW_SHAPE))?;
            } else if token.is("REGISTER") {
                clauses.read_registration(Reader::after(&token, &mut rest, REGISTER_SHAPE))?;
                is_defining = false;
            } else if token.is("DEFINE") {
                clauses.read_definition(Reader::after(&token, &mut rest, DEFINE_SHAPE))?;
                is_defining = true;
            } else if let Some(operator) =
                operator(&token).filter(|_| main.last().is_some_and(|last| last.is_any(&FORMS)))
            {
                clauses.set_operator(operator, &token)?;
            } else {
                is_defining &= !token.is_any(&FORMS);
                let definition = clauses.definitions.last_mut().filter(|_| is_defining);
                definition.map_or(&mut main, |definition| &mut definition.select).push(token);
            }
        }
        Ok((clauses, main))
    }

    /// The index of the window that `name` means.
    pub fn window(&self, name: &Token) -> Result<usize> {
        self.windows.iter().position(|window| window.name.as_str() == name.text).ok_or_else(|| {
            let written = &self.text[name.span.clone()];
            let declared = || self.window_spans.iter().map(|span| &self.text[span.clone()]);
            let help = match nearest(written, declared()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if self.windows.is_empty() => format!("declare it: {WINDOW_SHAPE}"),
                None => format!("the query declares {}", declared().collect::<Vec<_>>().join(", ")),
            };
            name.error(format!("the window {} is not declared", Quoted(written))).with_help(help)
        })
    }

    /// The index of the defined baseline that `name` means.
    pub fn definition(&self, name: &Token) -> Option<usize> {
        self.definitions.iter().position(|definition| definition.name.text == name.text)
    }

    /// A token as the query spells it.
    pub fn quote(&self, token: &Token) -> Quoted<'a> {
        Quoted(&self.text[token.span.clone()])
    }

    fn lift_usages(&mut self, tokens: Vec<Token>) -> Result<Vec<Token>> {
        let mut kept = Vec::with_capacity(tokens.len());
        let mut rest = VecDeque::from(tokens);
        while let Some(mut token) = rest.pop_front() {
            if token.is("USING") {
                let mut reader = Reader::after(&token, &mut rest, USING_SHAPE);
                reader.keyword("BASELINE")?;
                let name = reader.iri("the name of a baseline or a window")?;
                let mode = reader.optional(&["LAST", "AGGREGATE"]);
                let mode = mode.map(|word| if word.is("LAST") { Mode::Last } else { Mode::Aggregate });
                self.usages.push(Usage { name, mode });
            } else {
                token.children = self.lift_usages(token.children)?;
                kept.push(token);
            }
        }
        Ok(kept)
    }

    fn read_window(&mut self, mut reader: Reader) -> Result<()> {
        reader.keyword("NAMED")?;
        reader.keyword("WINDOW")?;
        let name = reader.iri("the window's name")?;
        reader.keyword("ON")?;
        let says_log = reader.optional(&["STREAM", "LOG"]).is_some_and(|word| word.is("LOG"));
        let source =
            reader.expect("the stream's name", |token| matches!(token.kind, Kind::Iri | Kind::BareIri))?;
        let brackets = reader.expect("the window's extent", |token| token.kind == Kind::Brackets);
        let (extent, distinct, empty_ms) =
            extent::read(&brackets.map_err(|error| error.with_help(EXTENT_HELP))?)?;
        self.check_new(&name)?;
        self.window_spans.push(name.span);
        self.windows.push(Window {
            name: NamedNode::new_unchecked(name.text),
            source: NamedNode::new_unchecked(source.text),
            source_span: source.span,
            on_log: says_log || !matches!(extent, Extent::Live { .. }),
            distinct,
            empty_ms,
            extent,
        });
        Ok(())
    }

    fn read_registration(&mut self, mut reader: Reader) -> Result<()> {
        let word = reader.expect("RSTREAM, ISTREAM or DSTREAM", |token| operator(token).is_some())?;
        let name = reader.iri("the query's name")?;
        reader.keyword("AS")?;
        if self.name.replace(NamedNode::new_unchecked(name.text)).is_some() {
            return Err(word.error("the query is registered twice").with_help("one text holds one query"));
        }
        self.set_operator(operator(&word).unwrap_or_default(), &word)
    }

    fn set_operator(&mut self, operator: Operator, word: &Token) -> Result<()> {
        if self.operator.replace(operator).is_some_and(|earlier| earlier != operator) {
            return Err(word.error("the query already has another stream operator").with_help("keep one"));
        }
        Ok(())
    }

    fn read_definition(&mut self, mut reader: Reader) -> Result<()> {
        reader.keyword("BASELINE")?;
        let name = reader.iri("the baseline's name")?;
        reader.keyword("ON")?;
        reader.keyword("WINDOW")?;
        let window = reader.iri("the window's name")?;
        reader.keyword("AS")?;
        let select = vec![reader.keyword("SELECT")?];
        self.check_new(&name)?;
        self.definitions.push(Definition { name, window, select });
        Ok(())
    }

    fn check_new(&self, name: &Token) -> Result<()> {
        if self.definition(name).is_some()
            || self.windows.iter().any(|window| window.name.as_str() == name.text)
        {
            return Err(name
                .error(format!("{} is declared twice", self.quote(name)))
                .with_help("give each window and baseline a name of its own"));
        }
        if self.windows.len() + self.definitions.len() == WINDOWS_MAX {
            return Err(name.error(format!("the query has more than {WINDOWS_MAX} windows and baselines")));
        }
        Ok(())
    }
}

fn operator(word: &Token) -> Option<Operator> {
    OPERATORS.iter().find(|(name, _)| word.is(name)).map(|(_, operator)| *operator)
}

pub(crate) const WINDOW_SHAPE: &str = "FROM NAMED WINDOW ex:name ON STREAM ex:stream [RANGE PT30M STEP PT5M]";
pub(crate) const DEFINE_SHAPE: &str = "DEFINE BASELINE ex:name ON WINDOW ex:window AS SELECT …";
const REGISTER_SHAPE: &str = "REGISTER RSTREAM ex:name AS";
const USING_SHAPE: &str = "USING BASELINE ex:baseline, or USING BASELINE ex:window LAST or AGGREGATE";

/// Takes the tokens of one clause. When one is amiss, the error shows the clause's shape.
struct Reader<'a> {
    rest: &'a mut VecDeque<Token>,
    last_span: Range<usize>,
    shape: &'static str,
}

impl<'a> Reader<'a> {
    fn after(first: &Token, rest: &'a mut VecDeque<Token>, shape: &'static str) -> Self {
        Self { rest, last_span: first.span.clone(), shape }
    }

    fn expect(&mut self, what: &str, accept: impl Fn(&Token) -> bool) -> Result<Token> {
        let token = self.rest.pop_front();
        self.last_span = token.as_ref().map_or(self.last_span.clone(), Token::start);
        token.filter(accept).ok_or_else(|| {
            QueryError::new(&self.last_span, format!("expected {what}"))
                .with_help(format!("write {}", self.shape))
        })
    }

    fn keyword(&mut self, word: &str) -> Result<Token> {
        self.expect(word, |token| token.is(word))
    }

    fn iri(&mut self, what: &str) -> Result<Token> {
        self.expect(what, |token| token.kind == Kind::Iri)
    }

    fn optional(&mut self, words: &[&str]) -> Option<Token> {
        self.rest.pop_front_if(|token| token.is_any(words))
    }
}
