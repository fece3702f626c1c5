//! Any text is a query, or has an error that points into it.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    match bifrons_janusql::parse(text, Some("http://example.org/")) {
        Ok(query) => drop(query.sparql.to_string()),
        Err(error) => {
            assert!(text.get(error.span()).is_some(), "{error} is at {:?}", error.span());
            assert!(error.line_and_column().0 <= text.len() + 1);
        }
    }
});
