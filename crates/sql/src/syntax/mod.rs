//! From text to statements. This knows no stream, so what it accepts may still name a column that does not exist.

mod extensions;
mod limits;
mod script;
mod select;
mod text;

pub(crate) use self::extensions::{ASOF, EMIT_EMPTY, EMIT_WHEN, SESSION_KEYS, WINDOWS};
pub(crate) use self::limits::{REPEATING, TABLES_MAX};
pub use self::script::{
    AlertDeclaration, Column, Script, Setting, SinkDeclaration, Statement, StreamDeclaration, View, Watched,
    parse,
};
pub use self::select::Select;
pub(crate) use self::select::{argument, parser, window_call};
pub(crate) use self::text::Text;
