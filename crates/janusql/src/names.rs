//! Applies `PREFIX` and `BASE`, so that later steps compare whole IRIs, and checks each word.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use oxiri::{Iri, IriRef};

use crate::limits::{EXPANDED_BYTES_MAX, IRI_BYTES_MAX, VARIABLES_MAX};
use crate::token::{Kind, Token};
use crate::vocabulary::{BASELINE_NAMESPACE, FUNCTION_NAMESPACE, STAND_IN, check_word};
use bifrons_diagnostic::{QueryError, Quoted, Result, nearest};

/// The keywords that start a query proper.
pub(crate) const FORMS: [&str; 4] = ["SELECT", "CONSTRUCT", "ASK", "DESCRIBE"];

/// Only suggested, never assumed.
const CUSTOMARY_PREFIXES: [(&str, &str); 9] = [
    ("baseline", BASELINE_NAMESPACE),
    ("fn", FUNCTION_NAMESPACE),
    ("owl", "http://www.w3.org/2002/07/owl#"),
    ("rdf", "http://www.w3.org/1999/02/22-rdf-syntax-ns#"),
    ("rdfs", "http://www.w3.org/2000/01/rdf-schema#"),
    ("saref", "https://saref.etsi.org/core/"),
    ("sosa", "http://www.w3.org/ns/sosa/"),
    ("ssn", "http://www.w3.org/ns/ssn/"),
    ("xsd", "http://www.w3.org/2001/XMLSchema#"),
];

#[derive(Default)]
pub(crate) struct Names {
    pub base: Option<Iri<String>>,
    /// The first place of each IRI.
    pub mentions: HashMap<String, Range<usize>>,
    prefixes: BTreeMap<String, String>,
    variables: HashSet<String>,
    expanded_bytes: usize,
}

impl Names {
    pub fn new(base_iri: Option<&str>) -> Result<Self> {
        let base = base_iri.map(|base| {
            Iri::parse(base.to_owned()).map_err(|error| {
                QueryError::new(&(0..0), format!("the base IRI {} is invalid: {error}", Quoted(base)))
            })
        });
        Ok(Self { base: base.transpose()?, ..Self::default() })
    }

    /// Takes the declarations out of `tokens`, and turns each prefixed name into an IRI.
    pub fn resolve(&mut self, tokens: Vec<Token>) -> Result<Vec<Token>> {
        let mut resolved: Vec<Token> = Vec::new();
        let (mut definitions, mut forms) = (0, 0);
        let mut tokens = tokens.into_iter().peekable();
        while let Some(mut token) = tokens.next() {
            definitions += usize::from(token.is("DEFINE"));
            forms += usize::from(token.is_any(&FORMS));
            if !token.is_any(&["PREFIX", "BASE"]) {
                self.resolve_token(&mut token, tokens.peek())?;
                resolved.push(token);
            } else if forms > definitions {
                return Err(token.error("this declaration comes too late").with_help("move it to the top"));
            } else {
                self.declare(&token, &mut tokens)?;
            }
        }
        Ok(resolved)
    }

    fn declare(&mut self, keyword: &Token, rest: &mut impl Iterator<Item = Token>) -> Result<()> {
        let mut expect = |what: &str, accept: fn(&Token) -> bool| match rest.next() {
            Some(token) if accept(&token) => Ok(token),
            other => Err(other.as_ref().unwrap_or(keyword).error(format!("expected {what}")).with_help(
                if keyword.is("BASE") {
                    "write BASE <https://example.org/>"
                } else {
                    "write PREFIX ex: <https://example.org/>"
                },
            )),
        };
        let is_prefix = |token: &Token| {
            token.kind == Kind::Prefixed && token.text.find(':') == Some(token.text.len() - 1)
        };
        let prefix =
            keyword.is("PREFIX").then(|| expect("a prefix that ends in `:`", is_prefix)).transpose()?;
        let token = expect("an IRI in angle brackets", |token| token.kind == Kind::Iri)?;
        let iri = self.expand(&token)?;
        match prefix {
            Some(prefix) => _ = self.prefixes.insert(prefix.text.trim_end_matches(':').to_owned(), iri),
            None => {
                self.base = Some(Iri::parse(iri).map_err(|_| token.error("the base IRI must be absolute"))?)
            }
        }
        Ok(())
    }

    fn resolve_token(&mut self, token: &mut Token, next: Option<&Token>) -> Result<()> {
        match token.kind {
            Kind::Symbol if token.is("<") && next.is_some_and(|next| self.is_scheme_after(token, next)) => {
                return Err(unclosed_iri(token));
            }
            Kind::Word => check_word(token, next.is_some_and(|next| next.kind == Kind::Parentheses))?,
            Kind::Iri | Kind::Prefixed => {
                token.text = self.expand(token)?;
                token.kind = Kind::Iri;
                self.mentions.entry(token.text.clone()).or_insert(token.span.clone());
            }
            Kind::Variable
                if self.variables.insert(token.text.clone()) && self.variables.len() > VARIABLES_MAX =>
            {
                return Err(token.error(format!("the query has more than {VARIABLES_MAX} variables")));
            }
            _ => {}
        }
        let mut rest = &mut token.children[..];
        while let [child, tail @ ..] = rest {
            self.resolve_token(child, tail.first())?;
            rest = tail;
        }
        Ok(())
    }

    /// Whether `next` touches `bracket`, and starts like an IRI rather than a prefixed name.
    fn is_scheme_after(&self, bracket: &Token, next: &Token) -> bool {
        let prefix = next.text.split(':').next().unwrap_or_default();
        bracket.span.end == next.span.start
            && (next.kind == Kind::BareIri
                || next.kind == Kind::Prefixed && !self.prefixes.contains_key(prefix))
    }

    /// The IRI that a token stands for. Without a base, a relative one stays relative.
    fn expand(&mut self, token: &Token) -> Result<String> {
        let invalid = |error| token.error(format!("{} is not a valid IRI: {error}", Quoted(&token.text)));
        let iri = if let Some((prefix, local)) =
            token.text.split_once(':').filter(|_| token.kind == Kind::Prefixed)
        {
            let namespace = self.prefixes.get(prefix).ok_or_else(|| self.undeclared(token, prefix))?;
            IriRef::parse(format!("{namespace}{}", local.replace('\\', ""))).map_err(invalid)?.into_inner()
        } else {
            let written =
                unescape(&token.text).ok_or_else(|| token.error("this IRI has an invalid `\\` escape"))?;
            match &self.base {
                Some(base) => base.resolve(&written).map_err(invalid)?.into_inner(),
                None => IriRef::parse(written).map_err(invalid)?.into_inner(),
            }
        };
        self.expanded_bytes += iri.len();
        if iri.len() > IRI_BYTES_MAX {
            Err(token.error(format!("this IRI is longer than {IRI_BYTES_MAX} bytes")))
        } else if self.expanded_bytes > EXPANDED_BYTES_MAX {
            Err(token.error(format!("the query's IRIs add up to more than {} MiB", EXPANDED_BYTES_MAX >> 20)))
        } else if iri.starts_with(STAND_IN) {
            Err(token.error(format!("IRIs that start with {STAND_IN} are reserved")))
        } else {
            Ok(iri)
        }
    }

    fn undeclared(&self, token: &Token, prefix: &str) -> QueryError {
        let customary = CUSTOMARY_PREFIXES.iter().find(|(name, _)| *name == prefix);
        let help = match (customary, nearest(prefix, self.prefixes.keys().map(String::as_str))) {
            (Some((_, namespace)), _) => format!("add PREFIX {prefix}: <{namespace}> at the top"),
            (None, Some(declared)) => {
                format!("did you mean `{declared}:`? If not, add PREFIX {prefix}: <…> at the top")
            }
            (None, None) => format!("add PREFIX {prefix}: <…> at the top"),
        };
        token.error(format!("the prefix {} is not declared", Quoted(&format!("{prefix}:")))).with_help(help)
    }
}

pub(crate) fn unclosed_iri(bracket: &Token) -> QueryError {
    bracket
        .error("this IRI is never closed, or holds a character that IRIs cannot")
        .with_help("end it with `>`, and write a space as %20; a comparison belongs in FILTER(…)")
}

/// Decodes `\uXXXX` and `\UXXXXXXXX`.
fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('\\');
    let mut decoded = parts.next()?.to_owned();
    for part in parts {
        let (digits, rest) = match part.strip_prefix('u') {
            Some(short) => short.split_at_checked(4)?,
            None => part.strip_prefix('U')?.split_at_checked(8)?,
        };
        decoded.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?);
        decoded.push_str(rest);
    }
    Some(decoded)
}
