//! How large a query can be. Past these, planning would take minutes or overflow a stack.

use bifrons_diagnostic::Result;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Text;

pub(super) const TEXT_BYTES_MAX: usize = 1 << 20;
/// Of brackets.
pub(super) const NESTING_MAX: usize = 40;
/// The tables that a query reads, counting those of a `WITH` query each time that it is used.
pub(super) const TABLES_MAX: usize = 256;
/// The operators that one expression chains together.
const OPERATORS_MAX: usize = 500;

pub(super) fn check(tokens: &[TokenWithSpan], text: &Text) -> Result<()> {
    // For each open bracket, the operators since its latest comma.
    let (mut chains, mut branches) = (vec![0], 0);
    for token in tokens {
        let depth = chains.len() - 1;
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => chains.push(0),
            Token::RParen | Token::RBracket | Token::RBrace => chains.truncate(depth.max(1)),
            Token::Comma => chains[depth] = 0,
            Token::Word(word) => match word.keyword {
                Keyword::WHEN | Keyword::SELECT => chains[depth] = 0,
                Keyword::AND | Keyword::OR | Keyword::XOR | Keyword::IS | Keyword::NOT => chains[depth] += 1,
                Keyword::IN | Keyword::LIKE | Keyword::ILIKE | Keyword::AT => chains[depth] += 1,
                Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT => branches += 1,
                _ => {}
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            _ => chains[depth] += 1,
        }
        let message = if chains.len() > NESTING_MAX {
            format!("brackets are nested more than {NESTING_MAX} deep")
        } else if chains.iter().sum::<usize>() > OPERATORS_MAX {
            format!("an expression chains more than {OPERATORS_MAX} operators; use IN for a long list")
        } else if branches > TABLES_MAX {
            format!("the query has more than {TABLES_MAX} branches")
        } else {
            continue;
        };
        return Err(text.error(token.span, message));
    }
    Ok(())
}
